"""Parses one line of SASS."""

import re
from dataclasses import dataclass
from functools import cache

SIZE = 16
ZERO_REGISTER = 255
TRUE_PREDICATE = 7


@dataclass(frozen=True)
class Operand:
    kind: str  # R, UR, P, UP, B, immediate, constant, address or name
    text: str
    number: int = 0  # a register's index, an immediate's value or a constant bank
    prefix: str = ""  # "-", "~" or "!"
    suffix: str = ""  # as in R2.64 and R2.X4
    terms: tuple["Operand", ...] = ()  # summed, they give an address

    @property
    def is_predicate(self):
        return self.kind in ("P", "UP")


@dataclass(frozen=True)
class Instruction:
    guard: Operand | None
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]

    def has(self, *modifiers):
        return any(modifier in self.modifiers for modifier in modifiers)


@cache
def parse_operand(text):
    prefix, body = re.fullmatch(r"([-~!]?)(.*)", text).groups()
    if re.fullmatch(r"0x[0-9a-f]+|\d+", body):
        return Operand("immediate", text, int(text, 0))
    if match := re.fullmatch(r"(U?R|U?P|B)(\d+|Z|T)(?:\.(\w+))?", body):
        kind, index, suffix = match.groups("")
        number = {"Z": ZERO_REGISTER, "T": TRUE_PREDICATE}.get(index) or int(index)
        return Operand(kind, text, number, prefix, suffix)
    if match := re.fullmatch(r"(?:c\[(\w+)\]|desc\[\w+\])?\[(.*)\]", body):
        terms = tuple(map(parse_operand, match[2].split("+")))
        if match[1]:
            return Operand("constant", text, int(match[1], 16), prefix, terms=terms)
        return Operand("address", text, terms=terms)
    return Operand("name", text)


@cache
def parse(text):
    words = text.replace(".reuse", "").replace(",", " ").rstrip("; ").split()
    guard = parse_operand(words.pop(0)[1:]) if words[0].startswith("@") else None
    opcode, *modifiers = words[0].split(".")
    return Instruction(guard, opcode, tuple(modifiers), tuple(map(parse_operand, words[1:])))
