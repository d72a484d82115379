"""Reads the files under /proc/PID."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Stat(NamedTuple):
    name: str
    state: str
    cpu_ticks: int
    start_ticks: int


def read_text(path: str | Path) -> str:
    return Path(path).read_bytes().decode(errors="replace")


def read_stat(directory: str | Path) -> Stat:
    # The name may hold spaces and parentheses of its own.
    head, _, tail = read_text(f"{directory}/stat").rpartition(")")
    fields = tail.split()
    return Stat(head.partition("(")[2], fields[0], int(fields[11]) + int(fields[12]), int(fields[19]))


def read_status(pid: int) -> dict[str, list[str]]:
    rows = (line.partition(":") for line in read_text(f"/proc/{pid}/status").split("\n"))
    return {name: values.split() for name, _, values in rows}


def mapped_files(pid: int) -> list[str]:
    rows = (line.split(maxsplit=5) for line in read_text(f"/proc/{pid}/maps").split("\n"))
    return list(dict.fromkeys(row[5] for row in rows if len(row) == 6 and row[5].startswith("/")))


def parent_of(pid: int) -> int | None:
    with suppress(OSError, IndexError):
        return int(read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()[1]) or None
    return None


def ancestors(pid: int) -> Iterator[int]:
    """The parent first."""
    while parent := parent_of(pid):
        yield (pid := parent)


def open_files(pid: int) -> dict[Path, str]:
    """What each of /proc/PID/fd points at. Empty where the process is gone or is another user's."""
    found = {}
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                found[link] = os.readlink(link)
    return found
