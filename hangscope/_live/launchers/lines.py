"""The text lines in which a node's captures travel through a launcher: `hangscope NODE KIND PID TEXT`.

Binary output from several nodes interleaves, and Slurm splits lines at 1,024 bytes, so every line is short and whole.
"""

import base64
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

NOTE, FOUND, FAILED, DATA, END, DONE = "note", "found", "failed", "data", "end", "done"
# A node touches no process before it has said READY, with a mark of the processes that it sees and the pid of one
# that holds a RAS socket, if any. It hears GO; or ASK, to ask RAS first; or TWIN, if they are another node's too.
READY, ASKED = "ready", "asked"
GO, TWIN, ASK = "go", "twin", "ask"
# The answers to DONE: whether the node may delete its own copies.
RELEASE, KEEP = "release", "keep"
_CHUNK_BYTES = 600
_LONGEST_TEXT = 800
_LINE = re.compile(r"hangscope (\S{1,512}) ([a-z]+) (\d{1,10}) (.*)")


class Line(NamedTuple):
    node: str
    kind: str
    pid: int = 0
    text: str = ""

    def encode(self) -> bytes:
        text = " ".join(self.text.split()).encode(errors="replace")[:_LONGEST_TEXT]
        return f"hangscope {self.node} {self.kind} {self.pid} ".encode() + text + b"\n"


def parse_line(data: bytes) -> Line | None:
    found = _LINE.fullmatch(data.decode(errors="replace").removesuffix("\n"))
    return Line(found[1], found[2], int(found[3]), found[4]) if found else None


def file_lines(node: str, pid: int, path: Path) -> Iterator[Line]:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
            yield Line(node, DATA, pid, base64.b64encode(chunk).decode())
    yield Line(node, END, pid, digest.hexdigest())
