"""Walks fat binaries. cuobjdump is not used: it can stop part of the way through a library from another release."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import lz4.block
import zstandard

from hangscope._elf import Reader
from hangscope._errors import HangscopeError

MAGIC = b"\x50\xed\x55\xba"
MAX_IMAGE_BYTES = 400 * 2**20
_HEADER_SIZE, _ENTRY_SIZE = 16, 64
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


@cache
def _header_layout() -> Any:
    from construct import Bytes, Int16ul, Int64ul, Struct

    return Struct("magic" / Bytes(4), "version" / Int16ul, "header_size" / Int16ul, "size" / Int64ul)


@cache
def _entry_layout() -> Any:
    from construct import Int16ul, Int32ul, Int64ul, Padding, Struct

    return Struct(
        "kind" / Int16ul,
        Padding(2),
        "header_size" / Int32ul,
        "padded_size" / Int64ul,
        "packed_size" / Int32ul,
        Padding(8),
        "architecture" / Int32ul,
        Padding(8),
        "flags" / Int64ul,
        Padding(8),
        "unpacked_size" / Int64ul,
    )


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
        header = _header_layout().parse(ahead.ljust(_HEADER_SIZE))
        if header.magic != MAGIC or header.header_size < _HEADER_SIZE:
            raise _broken(at)
        first = at + header.header_size
        yield from _members(read, at, first, first + header.size, end)
        at = first + header.size


def _members(read: Reader, container: int, at: int, end: int, limit: int) -> Iterator[Entry]:
    while at < end:
        data = read(at, _ENTRY_SIZE)
        if len(data) < _ENTRY_SIZE:
            raise _broken(at)
        header = _entry_layout().parse(data)
        start = at + header.header_size
        if header.header_size < _ENTRY_SIZE or start + header.padded_size > min(end, limit):
            raise _broken(at)
        sizes = header.padded_size, header.padded_size
        if header.flags & (_LZ4 | _ZSTD):
            sizes = min(header.packed_size, header.padded_size), header.unpacked_size
        kind = _KINDS.get(header.kind, f"kind{header.kind}")
        yield Entry(container, kind, header.architecture, start, *sizes, header.flags)
        at = start + header.padded_size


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
