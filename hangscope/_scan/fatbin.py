"""Walks fat binaries. cuobjdump is not used: it can stop part of the way through a library from another release."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import lz4.block
import zstandard

from hangscope._elf import Reader
from hangscope._errors import HangscopeError

MAGIC = b"\x50\xed\x55\xba"
MAX_IMAGE_BYTES = 400 * 2**20
_HEADER = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_KINDS = {1: "ptx", 2: "cubin", 8: "ltoir"}
_LZ4, _ZSTD, _ARCHITECTURE_SPECIFIC, _FAMILY_SPECIFIC = 0x2000, 0x8000, 0x100000, 0x200000
_MAX_RATIO = 260  # lz4 cannot pass 255 to 1
_LONGEST_PADDING = 4096


class Entry(NamedTuple):
    container: int  # where its fat binary starts
    kind: str
    architecture: int
    offset: int
    stored_size: int
    size: int
    flags: int

    @property
    def target(self) -> str:
        suffix = "a" if self.flags & _ARCHITECTURE_SPECIFIC else "f" if self.flags & _FAMILY_SPECIFIC else ""
        return f"sm_{self.architecture}{suffix}"


def refusal(entry: Entry) -> str | None:
    if (size := max(entry.size, entry.stored_size)) > MAX_IMAGE_BYTES:
        return f"it claims {size >> 20:,} MiB, and the limit for an image is {MAX_IMAGE_BYTES >> 20} MiB"
    if entry.size > _MAX_RATIO * entry.stored_size:
        return f"it claims to unpack to more than {_MAX_RATIO} times its size, the limit"
    return None


def entries(read: Reader, start: int, end: int) -> Iterator[Entry]:
    """The images of the fat binaries that follow each other in a range. Raises where the chain breaks."""
    at = start
    while at < end:
        ahead = read(at, min(_LONGEST_PADDING, end - at))
        if padding := len(ahead) - len(ahead.lstrip(b"\0")):
            at += padding
            continue
        magic, header_size, size = _HEADER.unpack_from(ahead.ljust(_HEADER.size))
        if magic != MAGIC or header_size < _HEADER.size:
            raise _broken(at)
        yield from _members(read, at, at + header_size, at + header_size + size, end)
        at += header_size + size


def _members(read: Reader, container: int, at: int, end: int, limit: int) -> Iterator[Entry]:
    while at < end:
        header = read(at, _ENTRY.size)
        if len(header) < _ENTRY.size:
            raise _broken(at)
        kind, header_size, padded_size, packed_size, architecture, flags, size = _ENTRY.unpack(header)
        following = at + header_size + padded_size
        if header_size < _ENTRY.size or following > min(end, limit):
            raise _broken(at)
        sizes = (min(packed_size, padded_size), size) if flags & (_LZ4 | _ZSTD) else (padded_size, padded_size)
        yield Entry(container, _KINDS.get(kind, f"kind{kind}"), architecture, at + header_size, *sizes, flags)
        at = following


def unpack(read: Reader, entry: Entry) -> bytes:
    if reason := refusal(entry):
        raise HangscopeError(reason)
    data = read(entry.offset, entry.stored_size)
    try:
        if entry.flags & _LZ4:
            data = lz4.block.decompress(data, uncompressed_size=entry.size)
        elif entry.flags & _ZSTD:
            data = zstandard.ZstdDecompressor().stream_reader(data).read(entry.size + 1)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
        raise HangscopeError("its compressed data is damaged") from error
    if len(data) != entry.size:
        raise HangscopeError(f"it does not hold the {entry.size:,} bytes that it claims")
    return data


def _broken(offset: int) -> HangscopeError:
    return HangscopeError(f"its fat binary is cut short or corrupt at byte {offset:,}; later images were not found")
