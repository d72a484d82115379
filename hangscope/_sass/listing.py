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
    function, architecture = Function(UNNAMED), None
    labels: list[str] = []
    source: tuple[SourceLine, ...] = ()
    after_instruction = True
    for line in lines:
        # Nearly every line of a disassembler's output is the next instruction, with no label before it.
        if after_instruction and not labels and (found := _PLAIN_LINE.match(line)):
            offset = int(found[1], 16)
            if instruction := parse_instruction(function.name, offset, found[2], source):
                function.instructions[offset] = instruction
            continue
        line = _COLOUR.sub("", line[:_LONGEST_LINE]).lstrip(_MARGIN).rstrip(" \t\r\n`")
        located = _locate(line)
        header = None if located else _HEADER.match(line)
        name = located[0] if located else header and next(filter(None, header.groups()))
        if name and (header or name != function.name):
            if function.instructions:
                yield function
            function, labels, source = Function(name, architecture=architecture), [], ()
        if located:
            _, address, offset, text = located
            if offset >= _LOWEST_ADDRESS:  # for a loaded image, nvdisasm prints addresses
                address, offset = offset, offset - (function.address or offset)
            if instruction := parse_instruction(function.name, offset, text, source):
                function.instructions[offset] = instruction
                function.labels.update(dict.fromkeys(labels, offset))
                labels, after_instruction = [], True
                if address is not None:
                    function.address = address - offset
                if len(function.instructions) > MAX_INSTRUCTIONS:
                    raise HangscopeError(f"{function.name} has more than {MAX_INSTRUCTIONS:,} instructions")
        elif found := _SOURCE.match(line):
            source = (*(() if after_instruction else source[:63]), SourceLine(found[1], int(found[2])))
            after_instruction = False
        elif not header and (found := _LABEL.match(line)):
            labels.append(found[1])
            if not function.instructions and original_name(found[1]) == original_name(function.name):
                function.name = found[
                    1
                ]  # a copy's section and symbol are numbered differently, and calls name the symbol
        elif found := _ARCHITECTURE.match(line):
            architecture = int(found[1])
    if function.instructions:
        yield function


def _locate(line: str) -> tuple[str, int | None, int, str] | None:
    """The function, address, offset and text of a line that places an instruction."""
    if found := _DUMPED.match(line):
        return "", None, int(found[1], 16), found[2]
    if (found := _DEBUGGER.match(line)) and (found[1] or found[3]) and parse_instruction("", 0, found[4]):
        return found[2], int(found[1], 16) if found[1] else None, int(found[3] or 0), found[4]
    if found := _BY_HAND.match(line):
        return "", None, int(found[1], 16 if "x" in found[1] else 10), found[2]
    return None
