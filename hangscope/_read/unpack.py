"""Unpacks gzip, xz, bzip2 and zstd to a private temporary file, a block at a time."""

import bz2
import gzip
import lzma
import os
import tempfile
import zlib
from collections.abc import Callable
from typing import IO, Any, BinaryIO, cast

import zstandard

from hangscope import _elf
from hangscope._errors import HangscopeError

_BLOCK = 2**20
_ZEROS = bytes(_BLOCK)
# gzip cannot pass 1,032 to 1, so every gzip file is within the limit.
_MAX_RATIO, _ALWAYS_ALLOWED = 1100, 2 * 2**30
_MAX_OTHER_THAN_A_CORE = 2**30
_OPENERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh91AY&SY": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
}


def is_compressed(start: bytes) -> bool:
    return start.startswith(tuple(_OPENERS))


def unpacked(file: BinaryIO, warn: Callable[[str], None]) -> BinaryIO:
    """The file itself, if it is not compressed."""
    start = file.read(16)
    file.seek(0)
    opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
    if not opener:
        return file
    limit = max(_ALWAYS_ALLOWED, _MAX_RATIO * os.fstat(file.fileno()).st_size)
    spool = tempfile.TemporaryFile(prefix="hangscope-")  # noqa: SIM115 - the Snapshot reads it lazily
    with file:
        try:
            _copy(opener(file), spool, limit, warn)
        except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstandard.ZstdError) as error:
            if not spool.tell():
                raise HangscopeError(f"it cannot be unpacked: {error}") from error
            warn(f"The compressed file is cut short or damaged; {spool.tell():,} bytes of it could be read.")
        except OSError as error:
            raise HangscopeError(
                f"it cannot be unpacked: {error.strerror}", "Set TMPDIR to a folder with more room."
            ) from error
    spool.truncate()
    spool.seek(0)
    return cast(BinaryIO, spool)


def _copy(stream: Any, spool: IO[bytes], limit: int, warn: Callable[[str], None]) -> None:
    block = stream.read(_elf.HEADER_SIZE)
    header = _elf.parse_header(block)
    limit = limit if header else _MAX_OTHER_THAN_A_CORE
    too_large = HangscopeError(
        f"it unpacks to more than {limit >> 20:,} MiB, the limit for this file", "Unpack it first."
    )
    if header and header.table_offset > limit:
        raise too_large
    while block:
        if block == _ZEROS[: len(block)]:
            spool.seek(len(block), os.SEEK_CUR)  # most of a GPU's memory can be zeros: leave a hole
        else:
            spool.write(block)
        if spool.tell() > limit:
            if not header:
                raise too_large
            return warn(
                f"Only the first {limit >> 20:,} MiB of the core were unpacked. Unpack it first to read the rest."
            )
        block = stream.read1(_BLOCK)
