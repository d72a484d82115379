"""The variables that a process has now, read from its memory without stopping it.

setproctitle copies them to the heap before it overwrites what /proc shows, and `environ` follows them there.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from hangscope import _elf
from hangscope._errors import HangscopeError
from hangscope._live.evidence.environment import read_environment
from hangscope._live.evidence.procfs import ancestors, read_text

_FIRST_MAPPING = re.compile(r"^(\w+)-\w+ \S+ 0+ \S+ \d+ +(/.*)$", re.MULTILINE)
_C_LIBRARY = re.compile(r"/(?:libc\.so\.6|libc-[\d.]+\.so|ld-musl-\w+\.so\.1)$")
_SYMBOL = np.dtype([("name", "<u4"), ("kind", "<u2"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")])
_DYNAMIC_SYMBOLS, _FIXED_ADDRESSES = 11, 2  # SHT_DYNSYM and ET_EXEC
_LARGEST_TABLE = 64 * 2**20
_POINTER_BYTES = 8
_MOST_VARIABLES = 65536
_LONGEST_ENTRY = 4096


def current_environment(pid: int) -> dict[str, str] | None:
    """Where the memory cannot be read, the variables that it started with. None if those are unknown too."""
    with suppress(OSError, HangscopeError, LookupError, ValueError, OverflowError):
        if (address := _address_of_environ(pid)) and (variables := _read_variables(pid, address)):
            return variables
    return read_environment(pid)


def job_environment(pid: int) -> dict[str, str]:
    """For the settings that a whole job shares: where a worker's own are unknown, its nearest ancestor's."""
    environments = map(current_environment, [pid, *ancestors(pid)])
    return next((variables for variables in environments if variables is not None), {})


def _address_of_environ(pid: int) -> int | None:
    starts = {path: int(start, 16) for start, path in reversed(_FIRST_MAPPING.findall(read_text(f"/proc/{pid}/maps")))}
    # A program that uses the variable itself may hold the one copy that counts.
    files = [(f"/proc/{pid}/exe", starts[os.readlink(f"/proc/{pid}/exe")])]
    files += [(f"/proc/{pid}/root{path}", start) for path, start in starts.items() if _C_LIBRARY.search(path)]
    return next((address for path, start in files if (address := _look_up_environ(path, start))), None)


def _look_up_environ(path: str, start: int) -> int | None:
    with open(path, "rb") as file:
        read = partial(_read_at, file.fileno())
        header = _elf.parse_header(read(0, _elf.HEADER_SIZE))
        if header is None:
            return None
        sections, _ = _elf.read_sections(header, read)
        for table in sections[sections["type"] == _DYNAMIC_SYMBOLS]:
            strings = sections[table["link"]]
            names = read(int(strings["offset"]), int(strings["size"]))
            symbols = np.frombuffer(read(int(table["offset"]), int(table["size"])), _SYMBOL)
            offsets = [found.start() for found in re.finditer(b"__environ\0", names)]
            for symbol in symbols[np.isin(symbols["name"], offsets) & (symbols["section"] != 0)]:
                return int(symbol["value"]) + (0 if header.type == _FIXED_ADDRESSES else start)
    return None


def _read_at(descriptor: int, offset: int, size: int) -> bytes:
    return os.pread(descriptor, min(size, _LARGEST_TABLE), offset)


def _read_variables(pid: int, environ: int) -> dict[str, str] | None:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        entries = [entry.partition("=") for entry in _entries(partial(_read_at, memory.fileno()), environ)]
    # A program that wipes its variables and keeps no copy leaves only a part of them, or none.
    if not all(equals for _, equals, _ in entries):
        return None
    return {name: value for name, _, value in reversed(entries)}


def _entries(read: _elf.Reader, environ: int) -> Iterator[str]:
    def pointer_at(address: int) -> int:
        return int.from_bytes(read(address, _POINTER_BYTES), "little")

    array = pointer_at(environ)
    for number in range(_MOST_VARIABLES):
        if not (entry := pointer_at(array + number * _POINTER_BYTES)):
            return
        yield os.fsdecode(read(entry, _LONGEST_ENTRY).partition(b"\0")[0])
