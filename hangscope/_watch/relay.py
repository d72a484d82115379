"""The script that copies one of a job's streams from stdin to stdout: relay.py MARKER_FD CONTROL_FD.

It is a process of its own, so that the job's output keeps flowing while hangscope is busy, and after it is killed.
It touches the marker as it copies. When the control socket ends, it copies what is waiting and closes its side.
"""

import os
import select
import sys

_BLOCK = 2**20  # no pipe holds more, so one read drains it


def _copy(marker: int) -> bool:
    rest = memoryview(os.read(0, _BLOCK))
    if not rest:
        return False
    os.utime(marker)
    while rest:
        try:
            rest = rest[os.write(1, rest) :]
        except BlockingIOError:
            select.select([], [1], [])
    return True


def _relay(marker: int, control: int) -> None:
    sources = [0, control]
    while True:
        ready = select.select(sources, [], [])[0]
        if select.select([0], [], [], 0)[0] and not _copy(marker):
            return
        if control in ready:
            os.close(sources.pop())


if __name__ == "__main__":
    try:
        _relay(int(sys.argv[1]), int(sys.argv[2]))
    except OSError:
        sys.exit(1)  # The reader has gone. The job now meets a broken pipe, as it would have without the relay.
