"""ELF64 section tables as numpy rows: a GPU core can have 560,000 sections, too many for an object each."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hangscope._errors import HangscopeError

MAGIC = b"\x7fELF"
HEADER_SIZE = 64
MACHINE_CUDA = 0xBE
TYPE_CORE = 4
MAX_SECTIONS = 4_000_000

Rows = NDArray[Any]
Reader = Callable[[int, int], bytes]  # (offset, size); short at the end of the file

SECTION = np.dtype(
    {
        "names": ["name", "type", "flags", "address", "offset", "size", "link", "info", "align", "row_size"],
        "formats": ["<u4", "<u4", "<u8", "<u8", "<u8", "<u8", "<u4", "<u4", "<u8", "<u8"],
    }
)


class Header(NamedTuple):
    abi_version: int
    type: int
    machine: int
    table_offset: int
    flags: int
    section_count: int
    names_section: int


@cache
def _header_layout() -> Any:
    from construct import Bytes, Int8ul, Int16ul, Int32ul, Int64ul, Struct

    return Struct(
        "identity" / Bytes(8),
        "abi_version" / Int8ul,
        "padding" / Bytes(7),
        "type" / Int16ul,
        "machine" / Int16ul,
        "version" / Int32ul,
        "entry" / Int64ul,
        "segments_offset" / Int64ul,
        "table_offset" / Int64ul,
        "flags" / Int32ul,
        "header_size" / Int16ul,
        "segment_size" / Int16ul,
        "segment_count" / Int16ul,
        "section_size" / Int16ul,
        "section_count" / Int16ul,
        "names_section" / Int16ul,
    )


def parse_header(data: bytes) -> Header | None:
    """None unless `data` starts with the header of a little-endian ELF64 file."""
    if len(data) < HEADER_SIZE or data[:6] != MAGIC + b"\2\1":
        return None
    fields = _header_layout().parse(data[:HEADER_SIZE])
    return Header(*(fields[name] for name in Header._fields))


def with_sections_at(header: bytes, offset: int) -> bytes:
    """The header of a file that has its section table at `offset`, and no segments."""
    fields = _header_layout().parse(header)
    fields.update({"table_offset": offset, "segments_offset": 0, "segment_count": 0})
    return _header_layout().build(fields)


def read_sections(header: Header, read: Reader) -> tuple[Rows, int]:
    """The rows that the file still has, and how many it claims."""
    first = read(header.table_offset, SECTION.itemsize) if header.table_offset else b""
    if len(first) < SECTION.itemsize:
        raise HangscopeError("its section table is missing: the file is cut short or corrupt")
    claimed = header.section_count or int(np.frombuffer(first, SECTION)["size"][0])
    if not 0 < claimed <= MAX_SECTIONS:
        raise HangscopeError(f"it is corrupt: it claims {claimed:,} sections, and the limit is {MAX_SECTIONS:,}")
    data = read(header.table_offset, claimed * SECTION.itemsize)
    return np.frombuffer(data, SECTION, len(data) // SECTION.itemsize), claimed


def section_names(header: Header, sections: Rows, read: Reader) -> bytes:
    index = int(sections["link"][0]) if header.names_section == 0xFFFF else header.names_section
    return read(int(sections["offset"][index]), int(sections["size"][index])) if index < len(sections) else b""


def string_at(table: bytes, offset: int, longest: int = 16384) -> str:
    end = table.find(b"\0", offset, offset + longest) if offset < len(table) else offset
    return table[offset : end if end >= 0 else offset + longest].decode(errors="replace")
