"""The functions and resource needs of a cubin, read without disassembling it."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from hangscope._sass.image import FUNCTION, Image
from hangscope._sass.unload import as_compiled, excerpt, loaded_immediates

_ENTRY_POINT = 0x10
_SIZED_ATTRIBUTE, _REGISTER_COUNT, _ACCELERATED_TARGET = 4, 0x2F, 9
_BRANCH_TARGETS, _ANNOTATIONS = 0x34, 0x55
_MOST_ATTRIBUTE_BYTES = 2**22


@dataclass(frozen=True)
class CodeSection:
    """One kernel or device function, with the private subroutines that share its section."""

    name: str
    symbol: int
    address: int
    offset: int
    size: int
    is_kernel: bool
    index: int  # in the section table


@cache
def _attributes_layout() -> Any:
    """A section such as .nv.info. Each attribute has two bytes of value, or a length and then its value."""
    from construct import Bytes, GreedyBytes, GreedyRange, IfThenElse, Int8ul, Int16ul, Prefixed, Struct, this

    value = IfThenElse(this.format == _SIZED_ATTRIBUTE, Prefixed(Int16ul, GreedyBytes), Bytes(2))
    return GreedyRange(Struct("format" / Int8ul, "kind" / Int8ul, "value" / value))


class Cubin:
    def __init__(self, image: bytes | memoryview) -> None:
        self.image = image
        self._elf = elf = Image(image)
        self.every_section = list(self._code_sections())  # a linked module can hold several of one name
        self.sections: dict[str, CodeSection] = {}
        for section in self.every_section:
            self.sections.setdefault(section.name, section)
        # The driver loads a function when it is first needed. Until then it has no address.
        placed = [section for section in self.every_section if section.address or not elf.is_loaded]
        self._by_address = sorted(placed, key=lambda section: section.address)
        unread = sum(name.startswith(".text.") for name in elf.names) - len(self.every_section)
        is_whole = elf.has_every_row and ".symtab" in elf.index and not unread
        self.damage = None if is_whole else "it is cut short or corrupt, so functions may have been missed"

    @property
    def architecture(self) -> int:
        header = self._elf.header
        return header.flags >> (8 if header.abi_version >= 8 else 0) & 0xFF

    @cached_property
    def target(self) -> str:
        header = self._elf.header
        if header.abi_version >= 8:
            specific = header.flags & 0x8 or any(
                any(value[:1]) for value in self._attributes(".nv.compat", _ACCELERATED_TARGET)
            )
        else:
            specific = header.flags & 0x800
        return f"sm_{self.architecture}{'a' if specific else ''}"

    @property
    def has_line_table(self) -> bool:
        return ".debug_line" in self._elf.index

    def is_annotated(self, section: CodeSection) -> bool:
        """Whether the compiler left remarks on its instructions, such as a jump table's targets or a spill's mark."""
        return bool(self._attributes(f".nv.info.{section.name}", _BRANCH_TARGETS, _ANNOTATIONS))

    def is_told_by_its_code(self, section: CodeSection) -> bool:
        """Whether nvdisasm takes nothing but labels for its text from the rest of the image."""
        has_namesakes = len(self.sections) < len(self.every_section)
        if has_namesakes or self.has_line_table or self._elf.is_loaded or self._elf.relocations(section.index):
            return False
        return not self.is_annotated(section)

    def function_starts(self, section: CodeSection) -> list[int]:
        """The values of its own symbol and of its subroutines' symbols."""
        return self._function_starts.get(section.index, [])

    @cached_property
    def _function_starts(self) -> dict[int, list[int]]:
        starts: dict[int, list[int]] = {}
        functions = self._elf.symbols[self._elf.symbols["info"] & 15 == FUNCTION]
        for index, value in functions[["section", "value"]].tolist():
            starts.setdefault(index, []).append(value)
        return starts

    def section_at(self, address: int) -> CodeSection | None:
        index = bisect_right(self._by_address, address, key=lambda section: section.address) - 1
        found = self._by_address[index] if index >= 0 else None
        return found if found and address < found.address + found.size else None

    def code(self, section: CodeSection) -> bytes:
        return self._elf.content(section.index)

    def excerpt(self, sections: list[CodeSection]) -> bytearray:
        """An image that nvdisasm can read, with no other code than this."""
        return excerpt(self._elf, [section.index for section in sections])

    def loaded_immediates(self, section: CodeSection) -> dict[int, int]:
        return loaded_immediates(self._elf, section.index)

    def referred_to_by(self, section: CodeSection) -> list[CodeSection]:
        """The functions that its relocations name, which include all that it calls directly."""
        numbers = {relocation.symbol for relocation in self._elf.relocations(section.index)}
        return [self._by_symbol[number] for number in sorted(numbers) if number in self._by_symbol]

    @cached_property
    def _by_symbol(self) -> dict[int, CodeSection]:
        return {section.symbol: section for section in self.every_section}

    def registers(self, section: CodeSection) -> int | None:
        return self._registers_by_symbol.get(section.symbol)

    @cached_property
    def _registers_by_symbol(self) -> dict[int, int]:
        counts = self._attributes(".nv.info", _REGISTER_COUNT)
        return {int.from_bytes(value[:4], "little"): int.from_bytes(value[4:8], "little") for value in counts}

    def static_shared_bytes(self, section: CodeSection) -> int:
        return self._elf.size_of(f".nv.shared.{section.name}") or 0

    def constant_bank_size(self, section: CodeSection) -> int | None:
        return self._elf.size_of(f".nv.constant0.{section.name}")

    def fingerprint(self, sections: list[CodeSection]) -> str:
        """Equal for two images whose disassembly of `sections` is, wherever they were loaded."""
        digest = hashlib.sha256(self._shared_digest)
        for section in sections:
            digest.update(section.name.encode() + b"\0" + as_compiled(self._elf, section.index))
            digest.update(repr(self._elf.relocations(section.index)).encode())
            digest.update(self._elf.content(self._elf.index.get(f".nv.info.{section.name}")))  # its branch targets
        return digest.hexdigest()

    @cached_property
    def _shared_digest(self) -> bytes:
        """Of what every function's text depends on: the names that relocations stand for, and the source lines."""
        digest = hashlib.sha256(self.target.encode())
        for name in (".strtab", ".debug_line"):
            digest.update(as_compiled(self._elf, self._elf.index[name]) if name in self._elf.index else b"")
        return digest.digest()

    def _attributes(self, name: str, *kinds: int) -> list[bytes]:
        data = self._elf.content(self._elf.index.get(name))[:_MOST_ATTRIBUTE_BYTES]
        return [attribute.value for attribute in _attributes_layout().parse(data) if attribute.kind in kinds]

    def _code_sections(self) -> Iterator[CodeSection]:
        elf = self._elf
        first_function: dict[int, tuple[int, int, int]] = {}
        for number in np.flatnonzero(elf.symbols["info"] & 15 == FUNCTION).tolist():
            _, _, other, section, value, _ = elf.symbols[number].tolist()
            first_function[section] = min(first_function.get(section, (2**64, 0, 0)), (value, number, other))
        room = len(self.image)  # sections that overlap would multiply the work
        for index, name in enumerate(elf.names):
            if name.startswith(".text.") and index in first_function:
                address, number, other = first_function[index]
                offset, size = int(elf.rows["offset"][index]), int(elf.rows["size"][index])
                if offset + size <= len(self.image) and size <= room:
                    room -= size
                    yield CodeSection(name[6:], number, address, offset, size, bool(other & _ENTRY_POINT), index)
