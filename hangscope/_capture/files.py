"""Opens a file as whatever its content says it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hangscope import _elf
from hangscope._capture.core import read_core
from hangscope._capture.unpack import unpacked
from hangscope._errors import HangscopeError
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import read_snapshot


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Errors within say which file they are about."""
    try:
        yield
    except HangscopeError as error:
        raise HangscopeError(f"{path}: {error}", error.remedy) from error
    except OSError as error:
        raise HangscopeError(f"{path}: {error.strerror or error}") from error


def open_unpacked(path: Path, warnings: list[str]) -> BinaryIO:
    if path.exists() and not path.is_file():
        raise HangscopeError("it is not a regular file")
    return unpacked(path.open("rb"), warnings.append)


def kind_of(file: BinaryIO) -> str:
    """One of core, snapshot, archive and text."""
    start = file.read(512)
    file.seek(0)
    header = _elf.parse_header(start)
    if not start:
        raise HangscopeError("it is empty")
    if header and header.machine == _elf.MACHINE_CUDA and header.type == _elf.TYPE_CORE:
        return "core"
    if header and header.type == _elf.TYPE_CORE:
        raise HangscopeError("it is a host core file, which holds no GPU state; a GPU core usually ends in .nvcudmp")
    if header:
        raise HangscopeError("it is compiled code, not a dump; `hangscope scan` lists its spin loops")
    if start.startswith(_elf.MAGIC):
        raise HangscopeError("it is an ELF file that is cut short, corrupt or not 64-bit")
    return "snapshot" if start.startswith(b"PK") else "archive" if start[257:262] == b"ustar" else "text"


def open_snapshot(path: Path) -> Snapshot:
    warnings: list[str] = []
    with naming(path):
        file = open_unpacked(path, warnings)
        kind = kind_of(file)
        if kind == "core":
            snapshot = read_core(file)
        elif kind == "snapshot":
            with file:
                snapshot = read_snapshot(file)
        else:
            raise HangscopeError("it is not a GPU core or a hangscope snapshot")
    snapshot.warnings[:0] = warnings
    return snapshot
