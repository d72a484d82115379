"""The warden's cuda-gdb process."""

import os
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hangscope._live.thread_states import STOPPED, ThreadState, read_thread
from hangscope._live.warden.pipes import LineReader, Writer

_FREEZE_SECONDS = 2.0
QUIT_SIGNAL = signal.SIGHUP  # at this it detaches and exits; at SIGTERM it can also send the target SIGINT
# What schedulers send to every process of a job.
STRAY_SIGNALS = frozenset(
    {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU}
)


def _shield_from_signals() -> None:
    """Blocked, since it sets handlers for some; and ignored, should a script around it clear the mask."""
    for number in STRAY_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, STRAY_SIGNALS)


def _keeping_mask(command: Sequence[str]) -> Sequence[str]:
    """A toolkit's cuda-gdb can be a script. dash unblocks every signal once it has run a command, and bash does not."""
    with suppress(OSError), open(command[0], "rb") as program:
        if program.readline(100).split() == [b"#!/bin/sh"] and (bash := shutil.which("bash")):
            return [bash, "--posix", *command]
    return command


def working_folder(environment: Mapping[str, str], pid: int) -> Path:
    """Where the cuda-gdb with this id meets the driver, and keeps the modules."""
    return Path(environment.get("TMPDIR") or "/tmp", "cuda-dbg", str(pid))


class Debugger:
    def __init__(self, command: Sequence[str]) -> None:
        its_input, commands = os.pipe()
        output, its_output = os.pipe()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self.process = subprocess.Popen(
            _keeping_mask(command),
            stdin=its_input,
            stdout=its_output,
            stderr=its_output,
            pass_fds=[output],  # at a broken pipe it would exit without detaching, should the warden be killed
            start_new_session=True,
            preexec_fn=_shield_from_signals,
            umask=0o022,  # the target, which may be another user's, must get into its folder
        )
        os.close(its_input)
        os.close(its_output)
        self.input, self.output = Writer(commands), LineReader(output)
        self.pid = self.process.pid

    def traced_among(self, threads: list[ThreadState]) -> list[ThreadState]:
        """cuda-gdb may be the child of a script, so this also learns its real id."""
        for tracer in {thread.tracer for thread in threads} - {0, self.pid}:
            with suppress(OSError):
                if os.getsid(tracer) == self.process.pid:
                    self.pid = tracer
        return [thread for thread in threads if thread.tracer == self.pid]

    @property
    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def _state(self) -> str | None:
        main_thread = read_thread(self.pid, self.pid)
        return main_thread.state if main_thread else None

    def is_working(self) -> bool:
        return self._state() in ("R", "D")

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if not self.has_ended:
                os.kill(self.pid, number)

    def freeze(self) -> None:
        """Holds it in its phase, until SIGCONT or SIGKILL."""
        self.send_signal(signal.SIGSTOP)
        until = time.monotonic() + _FREEZE_SECONDS
        while self._state() not in (STOPPED, None) and time.monotonic() < until:
            time.sleep(0.005)

    def remove_folder(self) -> None:
        shutil.rmtree(working_folder(os.environ, self.pid), ignore_errors=True)
