"""Finds and reads the sections of a GPU core. A section hangs from one row of its parent's table."""

import os
from array import array
from bisect import bisect_left
from typing import BinaryIO

import numpy as np

from hangscope import _elf
from hangscope._elf import Rows
from hangscope._errors import HangscopeError
from hangscope._read.core_layout import LONGEST_ROW, SHORTEST_ROW, Kind, parse_rows

_UNUSED, _STRING_TABLE = 0, 3
_LARGEST_TABLE = 16 * 2**20
# No honest file has sections that overlap, so a reader that passes this has met tables that repeat each other.
_TABLE_BYTES_IN_ALL = 400 * 2**20


class CoreFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size
        header = _elf.parse_header(self.read(0, _elf.HEADER_SIZE))
        if not header:
            raise HangscopeError("it is cut short within its header")
        self.sections, claimed = _elf.read_sections(header, self.read)
        offsets, sizes = self.sections["offset"].copy(), self.sections["size"].copy()
        whole = (offsets <= self.size) & (sizes <= self.size - np.minimum(offsets, self.size))
        self.missing = claimed - len(self.sections) + int((~whole[1:]).sum())
        self._kinds = self.sections["type"].copy()  # searched often, and far quicker apart from its rows
        self.lost_kinds = set(self._kinds[~whole].tolist()) | (set(Kind) if claimed > len(self.sections) else set())
        self._kinds[~whole] = _UNUSED
        self._by_parent: dict[Kind, tuple[array[int], Rows]] = {}
        self._table_budget = min(self.size, _TABLE_BYTES_IN_ALL)
        tables = np.flatnonzero(self._kinds == _STRING_TABLE).tolist()[:4]
        strings = [index for index in tables if index != header.names_section] or tables
        strings.sort(key=lambda index: int(sizes[index]))  # the other string table names every section
        self._strings = (
            self.data(strings[0])[:_LARGEST_TABLE] if strings and sizes[strings[0]] <= _LARGEST_TABLE else b""
        )

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), min(size, self.size - offset), offset) if offset < self.size else b""

    def string(self, offset: int) -> str | None:
        return _elf.string_at(self._strings, offset, 256) or None

    def all_of(self, kind: Kind) -> Rows:
        return np.flatnonzero(self._kinds == int(kind))

    def child(self, kind: Kind, table: int, row: int) -> int | None:
        if kind not in self._by_parent:
            found = self.all_of(kind)
            keys = self.sections["link"][found].astype(np.uint64) << 32 | self.sections["info"][found]
            order = np.argsort(keys, kind="stable")
            self._by_parent[kind] = array("Q", keys[order].tobytes()), found[order]
        sorted_keys, sections = self._by_parent[kind]
        key = table << 32 | row
        at = bisect_left(sorted_keys, key)
        return int(sections[at]) if at < len(sorted_keys) and sorted_keys[at] == key else None

    def span(self, section: int) -> tuple[int, int, int]:
        """Its address on the GPU, its offset in the file and its size."""
        _, _, _, address, offset, size, *_ = self.sections.item(section)
        return address, offset, size

    def data(self, section: int, limit: int = 2**31) -> bytes:
        _, offset, size = self.span(section)
        return self.read(offset, min(size, limit))

    def table_bytes(self, kind: Kind, section: int) -> tuple[bytes, int]:
        *_, offset, size, _, _, _, row_size = self.sections.item(section)
        if not size:
            return b"", LONGEST_ROW
        self._table_budget -= size
        row_size = size if kind is Kind.METADATA else row_size  # the driver states none for this one
        if not SHORTEST_ROW.get(kind, 4) <= row_size <= LONGEST_ROW or size > _LARGEST_TABLE or self._table_budget < 0:
            raise HangscopeError(
                f"it is corrupt: a {kind.name.lower()} table of {size:,} bytes has rows of {row_size:,}"
            )
        return self.read(offset, size - size % row_size), row_size

    def table(self, kind: Kind, section: int | None) -> Rows:
        return parse_rows(kind, *((b"", LONGEST_ROW) if section is None else self.table_bytes(kind, section)))
