"""A running srun, ssh or kubectl, whose pipes are never waited on.

Ending one may kill the cuda-gdb under it, and with that the target. So it gets a session of its own and no signal,
and closing its stdin is the only way to cancel.
"""

import os
import select
import subprocess
import time
from collections import deque
from contextlib import suppress
from typing import IO

from hangscope._live.launchers import lines
from hangscope._live.launchers.launcher import Route

_LONGEST_LINE = 4096
_READ_BYTES = 2**16
# On SIGPIPE kubectl dies, and srun may kill its tasks. This holds both outputs open, and empties them after hangscope.
_DRAIN = "read -r _ <&1; exec 3<&0 >/dev/null; cat <&3 & exec cat <&2"


class Link:
    def __init__(self, route: Route) -> None:
        self.nodes, self.program = route.nodes, route.command[0]
        self._process = subprocess.Popen(
            route.command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=route.environment,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input: IO[bytes] = self._process.stdin
        os.set_blocking(self._input.fileno(), False)
        self._outputs: list[IO[bytes]] = [self._process.stdout, self._process.stderr]
        self._drain, self._lifeline = _start_drain(*self._outputs)
        self._unread = {output.fileno(): b"" for output in self._outputs}
        self._unsent = bytearray()
        self.pid = self._process.pid
        self.heard_at = time.monotonic()
        self.has_answered = False  # until a task has, none has been told to touch a process
        self.last_remarks: deque[str] = deque(maxlen=2)

    @property
    def descriptors(self) -> list[int]:
        """Those of its outputs that have not ended."""
        return list(self._unread)

    def read(self, descriptor: int) -> list[bytes]:
        """The lines that have become whole. The descriptor must be ready."""
        data = os.read(descriptor, _READ_BYTES)
        *whole, rest = (self._unread.pop(descriptor) + data).split(b"\n")
        if not data or len(rest) > _LONGEST_LINE:
            whole, rest = [*whole, rest[:_LONGEST_LINE]], b""
        if data:
            self._unread[descriptor] = rest
        return whole

    def send(self, line: lines.Line) -> None:
        self._unsent += line.encode()

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            while self._unsent:
                del self._unsent[: os.write(self._input.fileno(), self._unsent)]

    def cancel(self) -> None:
        self._input.close()

    def status(self) -> int | None:
        """Its exit status, once all that it wrote is read. A shared ssh connection can keep its outputs open."""
        status = self._process.poll()
        return None if status is None or ready(self.descriptors, 0) else status

    def close(self) -> None:
        """One that still runs is left to end by itself, unless no task has ever answered through it."""
        self.cancel()
        if not self.has_answered:
            self._process.kill()
            self._process.wait()
        if self._process.poll() is not None:
            self._drain.kill()
            self._drain.wait()
        os.close(self._lifeline)
        for output in self._outputs:
            output.close()


def _start_drain(output: IO[bytes], errors: IO[bytes]) -> tuple[subprocess.Popen[bytes], int]:
    """It starts to read when the descriptor that is returned is closed, as it is when hangscope is killed."""
    waits_on, lifeline = os.pipe()
    command = ["/bin/sh", "-c", _DRAIN]
    drain = subprocess.Popen(command, stdin=output, stdout=waits_on, stderr=errors, start_new_session=True)
    os.close(waits_on)
    return drain, lifeline


def ready(descriptors: list[int], seconds: float) -> list[int]:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(seconds * 1000)]
