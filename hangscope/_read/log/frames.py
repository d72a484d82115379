"""A line of a backtrace."""

import re
from typing import NamedTuple

from hangscope._read.log.records import INDEX, indices
from hangscope._snapshot.model import Dim3, HostFrame

_LONGEST = 8192
_START = re.compile(r"(?:#(\d+) +)?(?:0x([0-9a-f]{1,16}) in )?")
_LAUNCH = re.compile(rf"<<< ?{INDEX}, ?{INDEX} ?>>>")


class Frame(NamedTuple):
    level: int
    place: HostFrame
    launch: list[Dim3]  # the grid and block sizes, on a kernel's own frame


def parse_frame(text: str) -> Frame | None:
    text = text[:_LONGEST]
    start = _START.match(text)
    assert start
    rest, launch = text[start.end() :], _LAUNCH.search(text)
    name = (text[start.end() : launch.start()] if launch else rest.partition(" (")[0]).strip()
    if not (start[2] or launch or re.search(r" \(.*\) +at \S+:\d", rest[:1000])):
        return None
    tail = rest.rpartition(")")[2].split()
    library, source = (tail[1] if tail[:1] == [word] and tail[1:] else None for word in ("from", "at"))
    place = HostFrame(int(start[2], 16) if start[2] else None, None if name == "??" else name, library, source)
    return Frame(int(start[1] or 0), place, indices(launch[0]) if launch else [])
