"""The files that the paths on a command line stand for: those in a folder, and what comes down a pipe."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from hangscope import _elf
from hangscope._errors import HangscopeError
from hangscope._read.files import open_unpacked
from hangscope._read.unpack import is_compressed, unpacked

STANDARD_INPUT = Path("-")
_BLOCK = 2**20
_MAX_PIPED_BYTES = 2**30  # a core, or what may unpack to one, has no limit but the disk
_OWN_REPORTS = ("report.txt", "report.json")
_CAPTURE_SUFFIXES = (".hangscope", ".nvcudmp")


class Source:
    """One file. A pipe can be read only once, so it is kept in a private temporary file."""

    def __init__(self, path: Path, *, is_named: bool) -> None:
        self.path, self.is_named = path, is_named
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self._spool: IO[bytes] | None = None

    def open(self, warnings: list[str]) -> BinaryIO:
        if not self.is_named or not (self.path == STANDARD_INPUT or self.path.is_fifo() or self.path.is_socket()):
            return open_unpacked(self.path, warnings)
        self._spool = self._spool or self._drain()
        file = os.fdopen(os.dup(self._spool.fileno()), "rb")
        file.seek(0)
        return unpacked(file, warnings.append)

    def _drain(self) -> IO[bytes]:
        if self.path != STANDARD_INPUT:
            with self.path.open("rb") as pipe:
                return _spooled(pipe)
        if sys.stdin is None:
            raise HangscopeError("it is closed")
        return _spooled(sys.stdin.buffer)


def _spooled(pipe: BinaryIO) -> IO[bytes]:
    spool = tempfile.TemporaryFile(prefix="hangscope-")  # noqa: SIM115 - the Source keeps it
    block = pipe.read(_BLOCK)
    may_be_core = block.startswith(_elf.MAGIC) or is_compressed(block)
    while block:
        spool.write(block)
        if spool.tell() > _MAX_PIPED_BYTES and not may_be_core:
            raise HangscopeError(f"it is past the limit of {_MAX_PIPED_BYTES >> 20:,} MiB for a pipe")
        block = pipe.read(_BLOCK)
    spool.flush()
    return spool


def sources_in(path: Path) -> list[Source]:
    if path == STANDARD_INPUT or not path.is_dir():
        return [Source(path, is_named=True)]
    files = sorted(_files_in(path), key=lambda file: (len(str(file)), str(file)))  # rank9 before rank10
    if not files:
        raise HangscopeError(f"{path}: the folder is empty")
    return [Source(file, is_named=False) for file in files]


def _files_in(path: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        # `run` and `watch` leave their report beside the captures.
        skipped = _OWN_REPORTS if any(name.endswith(_CAPTURE_SUFFIXES) for name in names) else ()
        files = (Path(folder, name) for name in names if not name.startswith(".") and name not in skipped)
        yield from filter(Path.is_file, files)
