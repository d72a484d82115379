"""The script that copies one of a job's streams from stdin to stdout: relay.py MARKER_FD CONTROL_FD [ROUTINE].

It is a process of its own, so that the job's output keeps flowing while hangscope is busy, and after it is killed.
It touches the marker as it copies, unless every line matches the regular expression ROUTINE. When the control socket
ends, it copies what is waiting and closes its side.
"""

import os
import re
import select
import sys

_BLOCK = 2**20  # no pipe holds more, so one read drains it
_LONGEST_LINE = 2**16


class _Marker:
    def __init__(self, descriptor: int, routine: str | None = None) -> None:
        self._descriptor = descriptor
        self._routine = re.compile(routine) if routine else None
        self._unfinished = b""

    def note(self, data: bytes) -> None:
        if self._routine:
            *lines, unfinished = re.split(rb"[\r\n]", self._unfinished + data)
            self._unfinished = unfinished[:_LONGEST_LINE]
            if all(self._routine.search(line.decode(errors="replace")) for line in lines if line.strip()):
                return
        os.utime(self._descriptor)


def _copy(marker: _Marker) -> bool:
    data = os.read(0, _BLOCK)
    if not data:
        return False
    marker.note(data)
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(1, rest) :]
        except BlockingIOError:
            select.select([], [1], [])
    return True


def _relay(marker: _Marker, control: int) -> None:
    sources = [0, control]
    while True:
        ready = select.select(sources, [], [])[0]
        if select.select([0], [], [], 0)[0] and not _copy(marker):
            return
        if control in ready:
            os.close(sources.pop())


if __name__ == "__main__":
    try:
        _relay(_Marker(int(sys.argv[1]), *sys.argv[3:]), int(sys.argv[2]))
    except OSError:
        sys.exit(1)  # The reader has gone. The job now meets a broken pipe, as it would have without the relay.
