"""Starts a job, and passes signals on to it."""

import ctypes
import errno
import os
import resource
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from hangscope._errors import HangscopeError
from hangscope._watch.inheritance import ignored_signals
from hangscope._watch.streams import Streams

# All that would end hangscope, but for those that report a fault of its own.
_PASSED_ON = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
    *(signal.SIGVTALRM, signal.SIGPROF, signal.SIGXCPU, signal.SIGIO, signal.SIGPWR),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)
_CHILDREN_OF_THIS_THREAD = 0x20000000  # __WNOTHREAD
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
        self._ignored = ignored_signals()  # what nohup ignores stays ignored, for the job too
        for number in set(_PASSED_ON) - self._ignored:
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # while it is ignored, the kernel discards exit statuses
        self._has_started, has_witness = threading.Event(), threading.Event()
        threading.Thread(target=self._pass_signals_on, args=[has_witness], daemon=True).start()
        has_witness.wait()
        try:
            self._process = self._start(command, variables)
        except OSError as error:
            raise HangscopeError(f"cannot run {command[0]}: {error.strerror}") from error
        finally:
            streams.handed_over()
        self.pid = self._process.pid
        self._has_started.set()
        # The job has its own count of CPU time, and must not get a SIGXCPU for hangscope's.
        resource.setrlimit(resource.RLIMIT_CPU, (resource.getrlimit(resource.RLIMIT_CPU)[1],) * 2)

    def _start(self, command: Sequence[str], variables: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        prctl, watcher = ctypes.CDLL(None).prctl, ctypes.c_ulong(os.getpid())

        def prepare() -> None:
            prctl(_PR_SET_PTRACER, watcher, 0, 0, 0)  # Yama would refuse cuda-gdb, which is not the job's ancestor
            for number in self._ignored:
                signal.signal(number, signal.SIG_IGN)

        def start(words: Sequence[str]) -> "subprocess.Popen[bytes]":
            stdout, stderr = self._streams.for_job
            # Launchers hand their ranks open descriptors.
            return subprocess.Popen(
                words, env=variables, stdout=stdout, stderr=stderr, close_fds=False, preexec_fn=prepare
            )

        try:
            return start(command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        return start(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])  # a script with no #!

    def _pass_signals_on(self, has_witness: threading.Event) -> None:
        witness = _Witness()  # a child of this thread, which `wait` does not reap
        has_witness.set()
        self._has_started.wait()
        while True:
            [number] = os.read(self._received, 1)
            with suppress(ProcessLookupError):
                if not (witness.was_sent(number) and os.getpgid(self.pid) == os.getpgrp()):
                    with self._undisturbed:
                        if self._process.returncode is None:
                            os.kill(self.pid, number)

    @contextmanager
    def signals_held(self) -> Iterator[None]:
        """A debugger can swallow a signal, and one that comes during an attach or a dump can be fatal."""
        with self._undisturbed:
            yield

    def wait(self) -> int:
        """The exit status, or minus the signal that ended it."""
        pid = 0
        while pid != self.pid:  # as pid 1, hangscope inherits every orphan
            pid, status = os.waitpid(-1, _CHILDREN_OF_THIS_THREAD)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        self._streams.drain()
        return self._process.returncode
