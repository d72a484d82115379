"""SASS text to functions. Lines that are no instruction are passed over, so prose may surround the code."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hangscope._errors import HangscopeError
from hangscope._sass.instruction import INSTRUCTION_SIZE, Instruction, SourceLine, parse_instruction

UNNAMED = "(unnamed)"
MAX_INSTRUCTIONS = 1_000_000
_LONGEST_LINE = 20_000
_LOWEST_ADDRESS = 2**24
_INDIRECT_BRANCHES = frozenset({"BRX", "BRXU", "JMX", "JMXU"})

_DUMPED = re.compile(r"/\*([0-9a-fA-F]{4,16})\*/\s+(.*)")
_PLAIN_LINE = re.compile(r" +/\*([0-9a-f]{4,5})\*/ +([^;]{1,200});")
_DEBUGGER = re.compile(r"(?:0[xX]([0-9a-fA-F]{1,16})\s*)?<(.*?)(?:\+(\d{1,9}))?>:\s*(.*)")
_BY_HAND = re.compile(r"\+(\d{1,9}|0x[0-9a-fA-F]{1,8}):?\s+(.*)")
_HEADER = re.compile(r"\.text\.(\S+):$|Function ?: (\S+)$|Dump of assembler code for function (.+):$")
_LABEL = re.compile(r"([.$\w]+):$")
_SOURCE = re.compile(r'//## File "(.*?)", line (\d{1,9})')
_ARCHITECTURE = re.compile(r"(?:\.target|code for|arch =)\s+sm_(\d{2,3})")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_MARGIN = " \t=>*|`\ufeff"


@dataclass(eq=False)
class Function:
    """One code section. `labels` holds its branch targets and the subroutines inside it."""

    name: str
    address: int | None = None
    architecture: int | None = None
    instructions: dict[int, Instruction] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return bool(self.instructions) and max(self.instructions) == (len(self.instructions) - 1) * INSTRUCTION_SIZE

    @property
    def blind_jumps(self) -> list[int]:
        """The offsets of indirect branches with no list of targets, which only nvdisasm prints. They hide code."""
        return [
            offset
            for offset, instruction in self.instructions.items()
            if instruction.opcode in _INDIRECT_BRANCHES and "BRANCH_TARGETS" not in instruction.operand_text
        ]

    def subroutine_at(self, offset: int) -> str:
        starts = [(at, name) for name, at in self.labels.items() if at <= offset and not name.startswith(".")]
        return max(starts)[1].rpartition("$")[2] if starts else self.name

    def as_text(self, *, with_source: bool = True) -> str:
        """Text that `parse_listing` reads back."""
        labels: dict[int, list[str]] = {}
        for name, at in self.labels.items():
            labels.setdefault(at, []).append(name)
        lines = [f".target sm_{self.architecture}"] if self.architecture else []
        lines.append(
            f".text.{self.name}:" if " " not in self.name else f"Dump of assembler code for function {self.name}:"
        )
        source: tuple[SourceLine, ...] = ()
        for offset, instruction in sorted(self.instructions.items()):
            lines += [f"{name}:" for name in labels.get(offset, ())]
            if with_source and instruction.source != source:
                source = instruction.source
                lines += [f'//## File "{place.file}", line {place.line}' for place in source]
            lines.append(f"/*{offset:04x}*/ {instruction.text} ;")
        return "\n".join(lines) + "\n"


def original_name(printed: str) -> str:
    """A linked module can hold several copies of a function, which nvdisasm numbers."""
    return re.sub(r"__\d+$", "", printed)


def parse_listing(lines: Iterable[str]) -> Iterator[Function]:
    """Yields each function when it ends, so a long listing is never held whole."""
    parser = _Parser()
    for line in lines:
        if not parser.take_plain(line) and (ended := parser.take(line)):
            yield ended
    if parser.function.instructions:
        yield parser.function


class _Parser:
    def __init__(self) -> None:
        self.function = Function(UNNAMED)
        self._architecture: int | None = None
        self._labels: list[str] = []  # for the next instruction
        self._source: tuple[SourceLine, ...] = ()
        self._after_instruction = True

    def take_plain(self, line: str) -> bool:
        """Nearly every line of a disassembler's output is the next instruction, with no label before it."""
        found = _PLAIN_LINE.match(line) if self._after_instruction and not self._labels else None
        if not found:
            return False
        offset = int(found[1], 16)
        if instruction := parse_instruction(self.function.name, offset, found[2], self._source):
            self.function.instructions[offset] = instruction
        return True

    def take(self, line: str) -> Function | None:
        """Returns the function that this line ends, if any."""
        line = _COLOUR.sub("", line[:_LONGEST_LINE]).lstrip(_MARGIN).rstrip(" \t\r\n`")
        if located := _locate(line):
            name, address, offset, text = located
            ended = self._begin(name) if name and name != self.function.name else None
            self._add_instruction(address, offset, text)
            return ended
        if header := _HEADER.match(line):
            return self._begin(next(filter(None, header.groups())))
        if found := _SOURCE.match(line):
            inner = () if self._after_instruction else self._source[:63]
            self._source, self._after_instruction = (*inner, SourceLine(found[1], int(found[2]))), False
        elif found := _LABEL.match(line):
            self._add_label(found[1])
        elif found := _ARCHITECTURE.match(line):
            self._architecture = int(found[1])
        return None

    def _begin(self, name: str) -> Function | None:
        ended = self.function
        self.function, self._labels, self._source = Function(name, architecture=self._architecture), [], ()
        return ended if ended.instructions else None

    def _add_instruction(self, address: int | None, offset: int, text: str) -> None:
        function = self.function
        if offset >= _LOWEST_ADDRESS:  # for a loaded image, nvdisasm prints addresses
            address, offset = offset, offset - (function.address or offset)
        instruction = parse_instruction(function.name, offset, text, self._source)
        if not instruction:
            return
        function.instructions[offset] = instruction
        function.labels.update(dict.fromkeys(self._labels, offset))
        self._labels, self._after_instruction = [], True
        if address is not None:
            function.address = address - offset
        if len(function.instructions) > MAX_INSTRUCTIONS:
            raise HangscopeError(f"{function.name} has more than {MAX_INSTRUCTIONS:,} instructions")

    def _add_label(self, label: str) -> None:
        self._labels.append(label)
        # A copy's section and symbol are numbered differently, and calls name the symbol.
        if not self.function.instructions and original_name(label) == original_name(self.function.name):
            self.function.name = label


def _locate(line: str) -> tuple[str, int | None, int, str] | None:
    """The function, address, offset and text of a line that places an instruction."""
    if found := _DUMPED.match(line):
        return "", None, int(found[1], 16), found[2]
    if (found := _DEBUGGER.match(line)) and (found[1] or found[3]) and parse_instruction("", 0, found[4]):
        return found[2], int(found[1], 16) if found[1] else None, int(found[3] or 0), found[4]
    if found := _BY_HAND.match(line):
        return "", None, int(found[1], 16 if "x" in found[1] else 10), found[2]
    return None
