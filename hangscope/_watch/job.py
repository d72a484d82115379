"""Starts a job, and passes signals on to it."""

import ctypes
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from hangscope._errors import HangscopeError
from hangscope._watch.streams import Streams

_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PTRACER = 0x59616D61
_WITNESS_SECONDS = 0.1


class _Witness:
    """An idle process beside the job. A signal that ends it went to the whole group, so the job has it already."""

    def __init__(self) -> None:
        self._process = self._start()
        self._seen: set[int] = set()  # signals that come together reach hangscope in any order

    @staticmethod
    def _start() -> "subprocess.Popen[bytes] | None":
        with suppress(OSError):
            command = ["/bin/sh", "-c", "ulimit -c 0; exec /bin/cat"]
            quiet = subprocess.DEVNULL
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        return None

    def was_sent(self, number: int) -> bool:
        if self._process and number not in self._seen:
            with suppress(subprocess.TimeoutExpired):
                self._seen.add(-self._process.wait(_WITNESS_SECONDS))
                self._process.communicate()
                self._process = self._start()
        was_seen = number in self._seen
        self._seen.discard(number)
        return was_seen


class Job:
    """Must be made in the main thread, before any other starts."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str], streams: Streams) -> None:
        # A Python handler would not run for a signal that another thread took while this one waits for the job.
        self._received, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self._undisturbed = threading.Lock()
        self._streams = streams
        for number in _PASSED_ON:
            # What nohup ignores stays ignored, for the job too.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        self._witness = _Witness()
        prctl, watcher = ctypes.CDLL(None).prctl, ctypes.c_ulong(os.getpid())
        try:
            self._process = subprocess.Popen(
                command,
                env=variables,
                stdout=streams.for_job[0],
                stderr=streams.for_job[1],
                close_fds=False,  # launchers hand their ranks open descriptors
                # Yama would refuse cuda-gdb, which is the job's sibling.
                preexec_fn=lambda: prctl(_PR_SET_PTRACER, watcher, 0, 0, 0),
            )
        except OSError as error:
            raise HangscopeError(f"cannot run {command[0]}: {error.strerror}") from error
        finally:
            streams.handed_over()
        self.pid = self._process.pid
        threading.Thread(target=self._pass_signals_on, daemon=True).start()

    def _pass_signals_on(self) -> None:
        while True:
            [number] = os.read(self._received, 1)
            with suppress(ProcessLookupError):
                if not (self._witness.was_sent(number) and os.getpgid(self.pid) == os.getpgrp()):
                    with self._undisturbed:
                        self._process.send_signal(number)

    @contextmanager
    def signals_held(self) -> Iterator[None]:
        """A debugger can swallow a signal, and one that comes during an attach or a dump can be fatal."""
        with self._undisturbed:
            yield

    def wait(self) -> int:
        """The exit status, or minus the signal that ended it."""
        status = self._process.wait()
        self._streams.drain()
        return status
