"""Hands stdout and stderr to a job in a way that shows when it writes."""

import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_RELAY = Path(__file__).with_name("relay.py")


def shows_writes(status: os.stat_result) -> bool:
    """Files and pseudo-terminals keep the time of the last write. Pipes, sockets and /dev/null do not."""
    is_terminal = stat.S_ISCHR(status.st_mode) and 136 <= os.major(status.st_rdev) <= 143
    return stat.S_ISREG(status.st_mode) or is_terminal


def own_writes_show() -> bool:
    with suppress(OSError):
        return any(shows_writes(os.fstat(descriptor)) for descriptor in (2, 1))
    return True


class _Relay:
    def __init__(self, destination: int, routine: str | None) -> None:
        self.marker = os.memfd_create("hangscope-output")
        source, self.inlet = os.pipe()
        self.control, theirs = socket.socketpair()
        # The relay inherits the mask. Schedulers signal every process of a job, and the job's last words must pass.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", _RELAY, str(self.marker), str(theirs.fileno()), *filter(None, [routine])],
                stdin=source,
                stdout=destination,
                stderr=subprocess.DEVNULL,
                pass_fds=(self.marker, theirs.fileno()),
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(source)
            theirs.close()


class Streams:
    """`for_job` has the job's stdout and stderr, and each of `markers` changes when the job writes."""

    def __init__(self, *, observe: bool, routine: str | None = None) -> None:
        """A line that the regular expression `routine` matches changes no marker."""
        self._routine = routine
        self.for_job: list[int | None] = []
        self.markers: list[Path] = []
        self._relays: dict[tuple[int, int], _Relay] = {}
        for descriptor in (1, 2):
            self.for_job.append(self._observe(descriptor) if observe else None)

    def _observe(self, descriptor: int) -> int | None:
        if not os.get_inheritable(descriptor):  # it was closed, and is only reserved
            return None
        status = os.fstat(descriptor)
        if shows_writes(status) and not self._routine:
            self.markers.append(Path(f"/proc/self/fd/{descriptor}"))
            return None
        # After 2>&1 both share a relay, which keeps their lines in order.
        key = status.st_dev, status.st_ino
        if key not in self._relays:
            self._relays[key] = _Relay(descriptor, self._routine)
            self.markers.append(Path(f"/proc/self/fd/{self._relays[key].marker}"))
        return self._relays[key].inlet

    def handed_over(self) -> None:
        for relay in self._relays.values():
            os.close(relay.inlet)

    def drain(self) -> None:
        """Returns when all that was written so far is passed on. A relay stays for as long as it has a writer."""
        for relay in self._relays.values():
            with relay.control, suppress(OSError):
                relay.control.shutdown(socket.SHUT_WR)
                relay.control.recv(1)
