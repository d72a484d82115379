"""The sections, symbols and relocations of a CUDA ELF image. Any of them may be damaged, so none is trusted."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hangscope import _elf
from hangscope._errors import HangscopeError

MAX_SECTIONS = 50_000
SYMBOL_TABLE, STRING_TABLE, _WITH_ADDENDS, NO_CONTENT, _WITHOUT_ADDENDS = 2, 3, 4, 8, 9
EXECUTABLE = 4
FUNCTION = 2
SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
)
_RELOCATION = [("offset", "<u8"), ("kind", "<u4"), ("symbol", "<u4")]
_RELOCATION_ROWS = {_WITHOUT_ADDENDS: np.dtype(_RELOCATION), _WITH_ADDENDS: np.dtype([*_RELOCATION, ("addend", "<i8")])}


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int | None = None  # None where the compiler left it in the place itself


class Image:
    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data
        header = _elf.parse_header(self.read(0, _elf.HEADER_SIZE))
        if not header or header.machine != _elf.MACHINE_CUDA:
            raise HangscopeError("it is not a CUDA ELF image")
        self.header = header
        self.rows, claimed = _elf.read_sections(header, self.read)
        if len(self.rows) > MAX_SECTIONS:
            raise HangscopeError(f"it has {len(self.rows):,} sections, and the limit for a cubin is {MAX_SECTIONS:,}")
        self.has_every_row = len(self.rows) == claimed
        names = _elf.section_names(header, self.rows, self.read)
        self.names = [_elf.string_at(names, at) for at in self.rows["name"].tolist()]
        self.index = {name: index for index, name in reversed(list(enumerate(self.names)))}
        tables = np.flatnonzero(self.rows["type"] == SYMBOL_TABLE).tolist()
        self.symbol_table: int | None = tables[0] if tables else None
        self.symbols = self._table(self.symbol_table, SYMBOL)

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self.data[offset : offset + size])

    def content(self, index: int | None) -> bytes:
        return b"" if index is None else self.read(int(self.rows["offset"][index]), int(self.rows["size"][index]))

    def size_of(self, name: str) -> int | None:
        return int(self.rows["size"][self.index[name]]) if name in self.index else None

    def relocations(self, index: int) -> list[Relocation]:
        """Those that patch this section."""
        tables = self.relocation_tables.get(index, [])[:2]  # one of each kind
        rows = (self._table(table, _RELOCATION_ROWS[int(self.rows["type"][table])]) for table in tables)
        return [Relocation(*row) for table in rows for row in table.tolist() if row[2] < len(self.symbols)]

    @cached_property
    def relocation_tables(self) -> dict[int, list[int]]:
        """By the section that they patch."""
        found = defaultdict(list)
        for index in np.flatnonzero(np.isin(self.rows["type"], list(_RELOCATION_ROWS))).tolist():
            found[int(self.rows["info"][index])].append(index)
        return dict(found)

    @cached_property
    def symbol_bases(self) -> _elf.Rows:
        """What loading has added to each symbol's value: 0 for the functions that a lazy load has not reached."""
        placed = self.symbols["section"] < len(self.rows)
        sections, values = self.symbols["section"] * placed, self.symbols["value"]
        bases = self.rows["address"].copy()
        # Where only the symbols were moved, the lowest of them marks the section's start.
        moved = (sections > 0) & (bases[sections] == 0) & (values >= 2**32)
        lowest = np.full(len(bases), 2**64 - 1, np.uint64)
        np.minimum.at(lowest, sections[moved], values[moved])
        bases[sections[moved]] = lowest[sections[moved]]
        return np.where(values >= bases[sections], bases[sections], 0)

    @cached_property
    def is_loaded(self) -> bool:
        return bool(self.symbol_bases.any())

    def _table(self, index: int | None, row: np.dtype[np.generic]) -> _elf.Rows:
        data = self.content(index)
        return np.frombuffer(data, row, len(data) // row.itemsize)
