"""Joins a report such as a blocked task's to the first frame of NVIDIA's driver in its call trace."""

import re
from dataclasses import dataclass, replace

from hangscope._xid.message import Message
from hangscope._xid.stamps import read_host
from hangscope._xid.system import DRIVER_FRAME

_MOST_LINES = 400  # for a report's list of modules, its registers and its frames, with other nodes' lines between
_MOST_OPEN = 256
_END = re.compile(r"</TASK>|-\[ (?:end trace|cut here)|WARNING: |NMI backtrace|invoked oom-killer", re.IGNORECASE)
_BEGINNING = "call trace:"


@dataclass
class _Report:
    heading: Message
    pid: int | None
    has_begun: bool = False


class Traces:
    """Each node has at most one open report, since a parallel shell mixes their lines."""

    def __init__(self) -> None:
        self._open: dict[str | None, _Report] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def open(self, heading: Message, pid: int | None) -> None:
        host = read_host(heading.prefix)
        earlier = self._open.get(host)
        is_same = earlier is not None and pid is not None and earlier.pid == pid and not earlier.has_begun
        if not is_same and len(self._open) < _MOST_OPEN:
            self._open[host] = _Report(heading, pid)

    def feed(self, number: int, line: str) -> Message | None:
        """The heading with its frame, on one line that reads back the same."""
        self._open = {host: report for host, report in self._open.items() if number - report.heading.line < _MOST_LINES}
        host = read_host(line)
        report = self._open.get(host)
        if report is None:
            return None
        begins = _BEGINNING in line.lower()
        frame = DRIVER_FRAME.search(line)
        # The kernel marks with "?" what is only left over on the stack.
        if frame and not frame["guess"]:
            del self._open[host]
            return replace(report.heading, text=f"{report.heading.text} ... {frame[0]}")
        if _END.search(line) or (begins and report.has_begun):
            del self._open[host]
        report.has_begun |= begins
        return None
