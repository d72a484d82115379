"""Opens a file as whatever its content says it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from hangscope import _elf
from hangscope._errors import HangscopeError
from hangscope._read.core import read_core
from hangscope._read.unpack import unpacked
from hangscope._snapshot.model import Snapshot

if TYPE_CHECKING:
    from hangscope._read.bundle import BundledJob


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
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


def open_snapshots(path: Path) -> Iterator[tuple[str, Snapshot]]:
    """Each capture in the file, with its name. Only a bundle can hold several."""
    warnings: list[str] = []
    with naming(path):
        yield from read_snapshots(open_unpacked(path, warnings), str(path), warnings)


def read_snapshots(
    file: BinaryIO, name: str, warnings: list[str], job: "BundledJob | None" = None
) -> Iterator[tuple[str, Snapshot]]:
    for member, snapshot in _read(file, kind_of(file), job):
        snapshot.warnings[:0] = warnings
        yield f"{name}:{member}" if member else name, snapshot


def open_snapshot(path: Path) -> Snapshot:
    for _, snapshot in open_snapshots(path):
        return snapshot
    raise HangscopeError(f"{path}: it holds no GPU capture")


def _read(file: BinaryIO, kind: str, job: "BundledJob | None") -> Iterator[tuple[str | None, Snapshot]]:
    if kind == "core":
        yield None, read_core(file)  # the file stays open for its lazy reads
        return
    with file:
        if kind == "snapshot":
            from hangscope._snapshot.store import read_snapshot

            yield None, read_snapshot(file)
            return
        if kind == "archive":
            from hangscope._read.bundle import is_bundle, read_bundle

            if is_bundle(file):
                yield from read_bundle(file, job)
                return
        from hangscope._read.log import read_log, read_log_archive

        yield None, read_log_archive(file) if kind == "archive" else read_log([file])
