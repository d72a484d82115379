"""One SASS instruction, as nvdisasm, cuobjdump or cuda-gdb prints it."""

import re
import sys
from dataclasses import dataclass, field
from functools import lru_cache

INSTRUCTION_SIZE = 16

# Operands are found by their shape, because some cuda-gdb versions drop the commas between them.
_OPERAND = re.compile(
    r"""`\(.*\)                                   # a label or symbol
      | \d+@\w+\(.*?\)+                           # a relocation
      | [-~!|]*(?:[a-z]+(?:\[[^\]]*\])+ | \[[^\]]*\])[|\w.]*
      | [-+~!|]*\d[\d.]*e[-+]\d+
      | [-+~!|]*[\w.$|]+""",
    re.VERBOSE,
)
_STATEMENT = re.compile(r"(?:@(!?U?P[T\d])\s+)?([A-Z][A-Z\d_]+)((?:\.\w+)*)(?:\s+(.*))?$")


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int


@dataclass(slots=True, eq=False)
class Instruction:
    function: str  # the name of its section
    offset: int
    text: str
    guard: str | None
    opcode: str
    modifiers: tuple[str, ...]
    operand_text: str
    source: tuple[SourceLine, ...] = ()  # innermost first
    _operands: list[str] | None = field(default=None, repr=False)

    @property
    def operands(self) -> list[str]:
        if self._operands is None:
            self._operands = split_operands(self.operand_text)
        return self._operands

    @property
    def memory_operand(self) -> str | None:
        """What stands between the brackets of the first address."""
        for operand in self.operands:
            if operand.startswith(("[", "desc[")) and operand.endswith("]"):
                return operand[operand.rindex("[") + 1 : -1]
        return None


@lru_cache(maxsize=2**15)
def split_operands(text: str) -> list[str]:
    return _OPERAND.findall(text.partition("(*")[0].replace(".reuse", ""))


def parse_instruction(function: str, offset: int, text: str, source: tuple[SourceLine, ...] = ()) -> Instruction | None:
    parts = _parts(text)
    return Instruction(function, offset, *parts, source) if parts else None


@lru_cache(maxsize=2**15)
def _parts(text: str) -> tuple[str, str | None, str, tuple[str, ...], str] | None:
    text = " ".join(text.partition(";")[0].split())
    found = _STATEMENT.match(text)
    if not found:
        return None
    guard, opcode, modifiers, operands = found.groups()
    guard = None if guard in ("PT", "UPT") else guard
    return text, guard, sys.intern(opcode), _split_modifiers(modifiers), operands or ""


@lru_cache(maxsize=2**12)
def _split_modifiers(text: str) -> tuple[str, ...]:
    return tuple(text.split(".")[1:])
