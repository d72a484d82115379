"""Gathers the disassembly of a log, in whatever pieces it comes, into functions at their load addresses."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field, replace

from hangscope._sass.instruction import INSTRUCTION_SIZE, parse_instruction
from hangscope._sass.listing import UNNAMED, Function, parse_listing

_LONGEST_INSTRUCTION = 1000
_LARGEST_FUNCTION = 2**24
_SECTION_ALIGNMENT = 128
_INVENTED_BASE = 2**60  # above any real address, so no PC can fall into a function whose place is unknown
_OFFSET_ONLY = re.compile(r"[\s=>*|`]{0,40}(?:\+(?:\d|0x)|<[^>]{0,2000}\+\d{1,9}>:)")
_DUMPED = re.compile(r"\s{0,40}(?:/\*[0-9a-f]{4,16}\*/|\.text\.|Function ?: |\.L\w+:)")
_SASS = re.compile(r"\b(?:U?R\d+|RZ|U?P\d|BRA|BAR|EXIT|YIELD|NOP|MEMBAR)\b")
_PROSE = re.compile(r"\s(?://|#|<-|←).*|\s[A-Za-z][a-z]{2,}(?:[\s:].*|$)")


def is_invented(address: int) -> bool:
    return address >= _INVENTED_BASE


@dataclass
class Code:
    texts: dict[int, dict[int, str]] = field(default_factory=dict)  # by load address, then by offset
    names: dict[int, str] = field(default_factory=dict)
    unplaced: dict[int, str] = field(default_factory=dict)  # by address, where no symbol gives an offset
    offset_only: list[str] = field(default_factory=list)
    dumped: list[str] = field(default_factory=list)  # by nvdisasm or cuobjdump
    heading: str | None = None

    @property
    def has_instructions(self) -> bool:
        return bool(self.texts or self.unplaced or any(map(_SASS.search, self.offset_only)))

    def note_symbol(self, address: int, name: str, offset: int) -> None:
        if name and 0 <= address - offset < _INVENTED_BASE:
            self.names.setdefault(address - offset, name)

    def add(self, address: int, name: str | None, offset: int, text: str) -> None:
        text = _PROSE.sub("", text[:_LONGEST_INSTRUCTION])
        if not offset <= address < _INVENTED_BASE or offset >= _LARGEST_FUNCTION or offset % INSTRUCTION_SIZE:
            return
        if not parse_instruction("", 0, text):
            return
        if name is None:
            self.unplaced[address] = text
        else:
            self.note_symbol(address, name, offset)
            if self.heading and not name:
                self.names[address - offset] = self.heading
            self.texts.setdefault(address - offset, {})[offset] = text

    def add_loose(self, line: str) -> None:
        if _OFFSET_ONLY.match(line):
            if self.heading:
                self.offset_only.append(f"Dump of assembler code for function {self.heading}:")
                self.heading = None
            self.offset_only.append(line[: 3 * _LONGEST_INSTRUCTION])
        elif _DUMPED.match(line):
            self.dumped.append(line[: 3 * _LONGEST_INSTRUCTION])

    def merge(self, other: "Code") -> None:
        for address, texts in other.texts.items():
            self.texts.setdefault(address, {}).update(texts)
        self.names |= other.names
        self.unplaced |= other.unplaced
        self.offset_only += other.offset_only
        self.dumped += other.dumped

    def functions(self) -> list[Function]:
        """In the order of their addresses."""
        placed: dict[int, Function] = {}
        for address, texts in self.texts.items():
            placed[address] = Function(self.names.get(address, UNNAMED), address)
            _fill(placed[address], texts)
        self._place_by_name(placed)
        self._place_by_address(placed)
        return _fold_subroutines([placed[address] for address in sorted(placed)])

    def _place_by_name(self, placed: dict[int, Function]) -> None:
        addresses = {name: address for address, name in self.names.items()}
        for number, function in enumerate([*parse_listing(self.offset_only), *parse_listing(self.dumped)]):
            address = addresses.setdefault(function.name, _INVENTED_BASE + number * _LARGEST_FUNCTION)
            if address not in placed:
                placed[address] = replace(function, address=address)
            elif is_invented(address):
                placed[address].instructions.update(function.instructions)

    def _place_by_address(self, placed: dict[int, Function]) -> None:
        """Only a run of lines that a known function holds, or that no function is near, has a sure place."""
        ends = {address: address + max(function.instructions) for address, function in placed.items()}
        starts, run = sorted(placed), None
        for address, text in sorted(self.unplaced.items()):
            index = bisect_right(starts, address) - 1
            start = starts[index] if index >= 0 and address <= ends[starts[index]] else run
            if start is None or address > ends[start] + INSTRUCTION_SIZE:
                # Its true start is unknown: leave offset 0 empty, so that it never passes for a whole function.
                start = run = max(address - INSTRUCTION_SIZE, 0)
                placed.setdefault(start, Function(UNNAMED, start))
            ends[start] = max(ends.get(start, 0), address)
            if address - start < _LARGEST_FUNCTION:
                _fill(placed[start], {address - start: text})


def _fill(function: Function, texts: dict[int, str]) -> None:
    for offset, text in texts.items():
        if instruction := parse_instruction(function.name, offset, text):
            function.instructions[offset] = instruction


def _fold_subroutines(functions: list[Function]) -> list[Function]:
    """A function that was not inlined lies in its kernel's section, but cuda-gdb counts offsets from its own symbol."""
    folded: list[Function] = []
    end, is_closed = 0, True
    for function in functions:
        address, last = function.address or 0, function.instructions[max(function.instructions)]
        outer = folded[-1] if folded else function
        shift = address - (outer.address or 0)
        follows = address == end + INSTRUCTION_SIZE and (address % _SECTION_ALIGNMENT or not is_closed)
        if 0 < shift < _LARGEST_FUNCTION and (address <= end or follows or function.name.startswith(f"${outer.name}$")):
            if 0 in function.instructions:
                outer.labels[function.name if re.fullmatch(r"\$[$\w]+", function.name) else f"sub_{shift:x}"] = shift
            _fill(outer, {shift + offset: found.text for offset, found in function.instructions.items()})
        else:
            folded.append(function)
        if address + last.offset >= end:
            loops_on_itself = last.text in (f"BRA {last.offset:#x}", f"BRA {address + last.offset:#x}")
            end, is_closed = address + last.offset, last.opcode == "NOP" or loops_on_itself
    return folded
