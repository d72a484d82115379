"""A line of a backtrace."""

import re
from typing import NamedTuple

from hangscope._read.log.records import INDEX, indices
from hangscope._snapshot.model import Dim3, HostFrame

_LONGEST = 8192
_START = re.compile(r"(?:#(\d+) +)?(?:0x([0-9a-f]{1,16}) in )?")
_NESTING = dict.fromkeys(">)]}", 1) | dict.fromkeys("<([{", -1)  # read from the right
_LAUNCH = re.compile(rf"<<< ?{INDEX}, ?{INDEX} ?>>>")


class Frame(NamedTuple):
    level: int
    place: HostFrame
    launch: list[Dim3]  # the grid and block sizes, on a kernel's own frame


def _last_name(text: str) -> str:
    """The C++ name that ends the text, after a sentence such as "Thread 1 hit Breakpoint 2, "."""
    depth = 0
    for at in range(len(text) - 1, -1, -1):
        depth += _NESTING.get(text[at], 0)
        if depth < 0 or (not depth and text[at] in " \t," and not text.startswith(" [clone", at)):
            return text[at + 1 :]
    return text


def parse_frame(text: str) -> Frame | None:
    text = text[:_LONGEST]
    start = _START.match(text)
    assert start
    rest, launch = text[start.end() :], _LAUNCH.search(text)
    name = (text[start.end() : launch.start()] if launch else rest.partition(" (")[0]).strip()
    if launch and not start[0]:
        name = _last_name(name)
    if not (start[2] or launch or re.search(r" \(.*\) +at \S+:\d", rest[:1000])):
        return None
    tail = rest.rpartition(")")[2].split()
    library, source = (tail[1] if tail[:1] == [word] and tail[1:] else None for word in ("from", "at"))
    place = HostFrame(int(start[2], 16) if start[2] else None, None if name == "??" else name, library, source)
    return Frame(int(start[1] or 0), place, indices(launch[0]) if launch else [])
