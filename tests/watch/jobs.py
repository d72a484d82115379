"""Starts stand-in jobs and hangscope, and ends only what it started."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import stage
from live import model
from toolchain import HANGSCOPE

HERE = Path(__file__).parent
JOB = [sys.executable, str(HERE / "gpu_job.py")]
LIFE_SECONDS = 180
ARMED = {"CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1", "CUDA_COREDUMP_GENERATION_FLAGS": "skip_abort"}


def build_stand_ins(folder):
    """The model's driver and cuda-gdb, and NVML in nvml/."""
    (folder / "nvml").mkdir()
    model.compile_c(folder / "nvml/libnvidia-ml.so.1", "-shared", HERE / "nvml_stand_in.c")
    model.build_driver(folder, "old")
    model.build_debugger(folder, "12.9")
    return folder


def cores(*cases):
    return ":".join(str(stage.core(case, 90)) for case in cases)


def job_variables(stand_ins, folder):
    """NVML answers only once a test has written the file `nvml`, whatever this machine has."""
    return {
        "STAND_IN_DRIVER": str(stand_ins / "libcuda.so.1"),
        "STAGED_CORES": cores("tensorrt"),
        "STAND_IN_STATES": str(folder),
        "LD_LIBRARY_PATH": str(stand_ins / "nvml"),
        "NVML_STATE": str(folder / "nvml"),
        "PATH": f"{stand_ins}:{os.environ['PATH']}",
    }


def until(condition):
    ends_at = time.monotonic() + LIFE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < ends_at, "it never happened"
        time.sleep(0.02)
    return result


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    return False


def causes(document):
    document = json.loads(document) if isinstance(document, str) else document
    return [finding["cause"] for finding in document["findings"]]


class Started(subprocess.Popen):
    said = ""

    def ask(self, line):
        self.tell(line)
        return self.stdout.readline().strip()

    def tell(self, line):
        self.stdin.write(f"{line}\n")
        self.stdin.flush()

    def end(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def ready(self):
        word, pid = self.stdout.readline().split()
        assert word == "ready"
        return int(pid)

    def expect(self, text):
        """The next line on stderr that holds the text."""
        for line in self.stderr:
            self.said += line
            if text in line:
                return line
        raise AssertionError(f"no {text!r} in:\n{self.said}")

    def finish(self):
        output = self.stdout.read()
        self.said += self.stderr.read()
        self.wait()
        return output


class Bench:
    def __init__(self, stand_ins, folder):
        self.folder = folder
        self.variables = os.environ | job_variables(stand_ins, folder)
        self._started = []

    def start(self, *command, streams=None, **variables):
        def prepare():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        process = Started(
            list(map(str, command)),
            cwd=self.folder,
            env=self.variables | variables,
            text=True,
            start_new_session=True,
            preexec_fn=prepare,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | (streams or {}),
        )
        # A test that waits for a line which never comes must fail, not hang.
        process.limit = threading.Timer(LIFE_SECONDS, process.end)
        process.limit.daemon = True
        process.limit.start()
        self._started.append(process)
        return process

    def job(self, *options, **variables):
        process = self.start(*JOB, *options, **variables)
        process.ready()
        return process

    def hangscope(self, *words, **variables):
        return self.start(*HANGSCOPE, *words, **variables)

    def nvml(self, utilization, memory_utilization, used_bytes=2**20):
        (self.folder / "nvml.new").write_text(f"{utilization} {memory_utilization} {used_bytes}")
        (self.folder / "nvml.new").rename(self.folder / "nvml")

    def stalls(self):
        return sorted(self.folder.glob("hangscope-captures/stall-*"))

    def close(self):
        for process in reversed(self._started):  # a debugger must go before its target can be reaped
            process.limit.cancel()
            process.end()
            with suppress(OSError), process:
                pass
