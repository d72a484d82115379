"""One target, one hangscope, and what must be true of the target afterwards."""

import json
import os
import resource
import select
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import stage
from attach.targets import code_of, wait_for
from live.model import open_to_all
from toolchain import HANGSCOPE

# These two mirror state.h.
PHASES = ["untouched", "refused", "starting", "collecting", "attach-ready", "attached", "cleaning"]
STATE = struct.Struct("3i")
PATIENCE_SECONDS = 90


def read_file(path):
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def is_running(pid):
    return read_file(f"/proc/{pid}/stat").rpartition(") ")[2][:1] not in "ZX"


class Trial:
    def __init__(self, built, **variables):
        self.built, self.folder = built, Path(tempfile.mkdtemp(prefix="trial-", dir=built))
        (self.folder / "tmp").mkdir()
        open_to_all(self.folder, self.folder / "tmp")
        self.snapshot = self.folder / "snapshot.hangscope"
        self.variables = os.environ | {"TMPDIR": str(self.folder / "tmp"), "STAND_IN_STATES": str(self.folder)}
        self.variables |= {"STAGED_CORES": str(stage.core("reset-race", 90)), **variables}
        self.pid, self._children = None, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for child in self._children:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
        for pid in self.debuggers():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for child in self._children:
            with suppress(OSError), child:
                pass
        shutil.rmtree(self.folder, ignore_errors=True)

    def _spawn(self, command, variables=None, **options):
        def prepare():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        environment = self.variables | (variables or {})
        options |= {"env": environment, "start_new_session": True, "bufsize": 0, "preexec_fn": prepare}
        self._children.append(subprocess.Popen(list(map(str, command)), cwd=self.folder, **options))
        return self._children[-1]

    def start_target(self, trait="", launcher=(), user=None, **variables):
        with open(self.folder / "target-errors", "w") as errors:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.job = self._spawn([*launcher, self.built / "target", trait], variables, user=user, **streams)
        line = self.read_line(PATIENCE_SECONDS)
        assert line.isdigit(), f"the target did not start: {self.text('target-errors')}"
        self.pid = int(line)
        self._code = code_of(self.pid)

    def start_hangscope(self, *words, **options):
        command = [*HANGSCOPE, *words, "--cuda-gdb", self.built / "cuda-gdb"]
        with open(self.folder / "output", "w") as output, open(self.folder / "errors", "w") as errors:
            return self._spawn(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, **options)

    def start_attach(self, *words, **options):
        return self.start_hangscope("attach", self.pid, "-o", self.snapshot, "--json", *words, **options)

    def attach(self, *words, stays_stopped=False, **options):
        """Returns hangscope's exit status. The target must be free by the time that it exits."""
        status = self.start_attach(*words, **options).wait(PATIENCE_SECONDS)
        assert self.thread_values("TracerPid") == {"0"}, self.text("errors")
        self.require_unharmed(stays_stopped)
        assert "Traceback" not in self.text("errors")
        return status

    def causes(self):
        return [finding["cause"] for finding in json.loads(self.text("output"))["findings"]]

    def read_line(self, seconds):
        is_ready = select.select([self.job.stdout], [], [], seconds)[0]
        return self.job.stdout.readline().decode().strip() if is_ready else ""

    def text(self, name):
        return read_file(self.folder / name)

    def _file_of_target(self, kind):
        return self.folder / f"{kind}.{os.stat('/proc/self/ns/pid').st_ino}.{self.pid}"

    def _state(self):
        return STATE.unpack(self._file_of_target("state").read_bytes())

    def has_reached(self, moment):
        if moment == "traced":
            return bool(self.thread_values("TracerPid") - {"0"})
        return self._state()[0] >= PHASES.index(moment)

    def thread_values(self, field):
        statuses = [read_file(task / "status") for task in Path(f"/proc/{self.pid}/task").glob("*")]
        return {status.split(f"\n{field}:")[1].split()[0] for status in statuses if status}

    def stop_target(self):
        os.kill(self.pid, signal.SIGSTOP)
        wait_for(lambda: self.thread_values("State") == {"T"})

    def started_debuggers(self):
        return [int(pid) for pid in read_file(self._file_of_target("debuggers")).split()]

    def debuggers(self):
        """Those that still run."""
        return [pid for pid in self.started_debuggers() if f"attach {self.pid}" in read_file(f"/proc/{pid}/cmdline")]

    def _has_warden(self):
        """One that has yet to start its cuda-gdb will still attach, though hangscope is gone."""
        return any(
            f'"attach {self.pid}"' in read_file(process / "cmdline")
            and str(self.folder) in read_file(process / "environ")
            for process in Path("/proc").glob("[0-9]*")
        )

    def _damage(self, stays_stopped):
        has_warden = self._has_warden()  # first, since nothing changes the target once it has ended
        assert is_running(self.pid), f"the target died (status {self.job.wait(5)})"
        states = self.thread_values("State")
        complaints = {
            "the target is still traced": self.thread_values("TracerPid") != {"0"},
            "the target is left stopped": not stays_stopped and states & {"T", "t"},
            "the target is no longer stopped": stays_stopped and states != {"T"},
            "the GPU is left suspended": self._state()[1],
            "a cuda-gdb is left": self.debuggers(),
            "a warden is left": has_warden,
            "a breakpoint is left in the target": code_of(self.pid) != self._code,
        }
        return [complaint for complaint, applies in complaints.items() if applies]

    def require_unharmed(self, stays_stopped=False):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while damage := self._damage(stays_stopped):
            assert time.monotonic() < deadline, damage
            time.sleep(0.05)
        if stays_stopped:
            os.kill(self.pid, signal.SIGCONT)
        time.sleep(0.2)  # a thread left in a call of cuda-gdb's crashes only when it runs again
        with suppress(BrokenPipeError):
            self.job.stdin.write(b"\n")
        wait_for(lambda: self.read_line(0.1) == "alive" or not is_running(self.pid))
        assert not (damage := self._damage(stays_stopped=False)), f"once it had been free: {damage}"
