"""The functions and resource needs of a cubin, read without disassembling it."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hangscope import _elf
from hangscope._errors import HangscopeError

MAX_SECTIONS = 50_000
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
)
_SYMBOL_TABLE, _FUNCTION, _ENTRY_POINT = 2, 2, 0x10
_SIZED_ATTRIBUTE, _REGISTER_COUNT, _ACCELERATED_TARGET = 4, 0x2F, 9
# DWARF's "set address" holds a load address, which differs between ranks that share a module.
_SET_ADDRESS = re.compile(rb"\x00\x09\x02.{8}", re.DOTALL)


@dataclass(frozen=True)
class CodeSection:
    """One kernel or device function, with the private subroutines that share its section."""

    name: str
    symbol: int
    address: int
    offset: int
    size: int
    is_kernel: bool


class Cubin:
    def __init__(self, image: bytes) -> None:
        header = _elf.parse_header(image)
        if not header or header.machine != _elf.MACHINE_CUDA:
            raise HangscopeError("it is not a CUDA ELF image")
        self.image = image
        self._header = header
        self._rows, claimed = _elf.read_sections(header, self._read)
        if len(self._rows) > MAX_SECTIONS:
            raise HangscopeError(f"it has {len(self._rows):,} sections, and the limit for a cubin is {MAX_SECTIONS:,}")
        names = _elf.section_names(header, self._rows, self._read)
        self._names = [_elf.string_at(names, at) for at in self._rows["name"].tolist()]
        self._index = {name: index for index, name in reversed(list(enumerate(self._names)))}
        self.every_section = list(self._code_sections())  # a linked module can hold several of one name
        self.sections: dict[str, CodeSection] = {}
        for section in self.every_section:
            self.sections.setdefault(section.name, section)
        self._by_address = sorted(self.every_section, key=lambda section: section.address)
        unread = sum(name.startswith(".text.") for name in self._names) - len(self.every_section)
        is_whole = len(self._rows) == claimed and ".symtab" in self._index and not unread
        self.damage = None if is_whole else "it is cut short or corrupt, so functions may have been missed"

    @property
    def architecture(self) -> int:
        return self._header.flags >> (8 if self._header.abi_version >= 8 else 0) & 0xFF

    @property
    def target(self) -> str:
        if self._header.abi_version >= 8:
            specific = any(kind == _ACCELERATED_TARGET and value[0] for kind, value in self._attributes(".nv.compat"))
            specific = specific or bool(self._header.flags & 0x8)
        else:
            specific = bool(self._header.flags & 0x800)
        return f"sm_{self.architecture}{'a' if specific else ''}"

    @property
    def has_line_table(self) -> bool:
        return ".debug_line" in self._index

    def section_at(self, address: int) -> CodeSection | None:
        index = bisect_right(self._by_address, address, key=lambda section: section.address) - 1
        found = self._by_address[index] if index >= 0 else None
        return found if found and address < found.address + found.size else None

    def code(self, section: CodeSection) -> bytes:
        return self._read(section.offset, section.size)

    def referred_to_by(self, section: CodeSection) -> list[CodeSection]:
        """The functions that its relocations name, which include all that it calls directly."""
        numbers: set[int] = set()
        for prefix, words in ((".rel", 4), (".rela", 6)):
            data = self._section_bytes(f"{prefix}.text.{section.name}")
            numbers.update(np.frombuffer(data, "<u4", len(data) // 4)[3::words].tolist())
        return [self._by_symbol[number] for number in sorted(numbers) if number in self._by_symbol]

    @cached_property
    def _by_symbol(self) -> dict[int, CodeSection]:
        return {section.symbol: section for section in self.every_section}

    def registers(self, section: CodeSection) -> int | None:
        for kind, value in self._attributes(".nv.info"):
            if kind == _REGISTER_COUNT and value[:4] == section.symbol.to_bytes(4, "little"):
                return int.from_bytes(value[4:8], "little")
        return None

    def static_shared_bytes(self, section: CodeSection) -> int:
        index = self._index.get(f".nv.shared.{section.name}")
        return 0 if index is None else int(self._rows["size"][index])

    def constant_bank_size(self, section: CodeSection) -> int | None:
        index = self._index.get(f".nv.constant0.{section.name}")
        return None if index is None else int(self._rows["size"][index])

    def fingerprint(self, sections: list[CodeSection]) -> str:
        """Equal for two images whose disassembly of `sections` is, wherever they were loaded."""
        digest = hashlib.sha256(self._line_table_digest + self.target.encode())
        for section in sections:
            digest.update(section.name.encode() + b"\0" + self.code(section))
            for prefix in (".rel", ".rela"):
                digest.update(self._section_bytes(f"{prefix}.text.{section.name}"))
        return digest.hexdigest()

    @cached_property
    def _line_table_digest(self) -> bytes:
        return hashlib.sha256(_SET_ADDRESS.sub(b"", self._section_bytes(".debug_line"))).digest()

    def _read(self, offset: int, size: int) -> bytes:
        return self.image[offset : offset + size]

    def _row_bytes(self, index: int) -> bytes:
        return self._read(int(self._rows["offset"][index]), int(self._rows["size"][index]))

    def _section_bytes(self, name: str) -> bytes:
        return self._row_bytes(self._index[name]) if name in self._index else b""

    def _attributes(self, name: str) -> Iterator[tuple[int, bytes]]:
        data, at = self._section_bytes(name), 0
        while at + 4 <= len(data):
            size = int.from_bytes(data[at + 2 : at + 4], "little") if data[at] == _SIZED_ATTRIBUTE else 0
            yield data[at + 1], data[at + 4 : at + 4 + size] or data[at + 2 : at + 4]
            at += 4 + size

    def _code_sections(self) -> Iterator[CodeSection]:
        tables = np.flatnonzero(self._rows["type"] == _SYMBOL_TABLE)
        data = self._row_bytes(int(tables[0])) if len(tables) else b""
        symbols = np.frombuffer(data, _SYMBOL, len(data) // _SYMBOL.itemsize)
        first_function: dict[int, tuple[int, int, int]] = {}
        for number in np.flatnonzero(symbols["info"] & 15 == _FUNCTION).tolist():
            _, _, other, section, value, _ = symbols[number].tolist()
            first_function[section] = min(first_function.get(section, (2**64, 0, 0)), (value, number, other))
        room = len(self.image)  # sections that overlap would multiply the work
        for index, name in enumerate(self._names):
            if name.startswith(".text.") and index in first_function:
                address, number, other = first_function[index]
                offset, size = int(self._rows["offset"][index]), int(self._rows["size"][index])
                if offset + size <= len(self.image) and size <= room:
                    room -= size
                    yield CodeSection(name[6:], number, address, offset, size, bool(other & _ENTRY_POINT))
