"""Signs of life: each function returns a value that changes when the job does something."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from hangscope._live.evidence.procfs import read_text
from hangscope._live.processes import family
from hangscope._watch.streams import shows_writes

Sign = Callable[[], object]


def file_marks(paths: Iterable[Path]) -> list[tuple[int, int] | None]:
    marks: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            status = path.stat()
            marks.append((status.st_mtime_ns, status.st_size))
        except OSError:
            marks.append(None)
    return marks


def output_marks(root: int) -> list[object]:
    """For a job that is already running. Where a stream hides its writes, every write by that process counts."""
    marks: list[object] = []
    for process in family(root):
        streams = [Path(f"/proc/{process.pid}/fd/{descriptor}") for descriptor in (1, 2)]
        with suppress(OSError):
            if all(shows_writes(os.stat(stream)) for stream in streams):
                marks += [mark for mark in file_marks(streams) if mark not in marks]
            else:
                # A process that has written nothing, such as a shell's `sleep`, is no sign by coming and going.
                marks += re.findall(r"wchar: ([1-9]\d*)", read_text(f"/proc/{process.pid}/io"))
    return marks
