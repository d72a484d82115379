"""Reads and writes one instruction's operands in a symbolic register file."""

import re
from collections.abc import Callable
from functools import lru_cache

from hangscope._sass import abi
from hangscope._sass import expression as x
from hangscope._sass.arithmetic import MASK32, MASK64
from hangscope._sass.expression import Expr, constant, make
from hangscope._sass.instruction import Instruction

Location = str | tuple[Expr, int]  # a register, or a stack slot as a base and an offset
State = dict[Location, Expr]

# A deeper value becomes opaque, which bounds every recursive walk.
MAX_DEPTH = 100
_REGISTER = re.compile(r"(U?R|U?P)(\d{1,3})(?!\w)")
_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,16}|\d{1,20})$")
_BANK = re.compile(r"c\[(0x[0-9a-f]{1,2})\]\[([^\]]*)\]")
_SPECIAL_FLAGS = {"TID": x.THREAD, "LANEID": x.THREAD, "CTAID": x.CTA, "CgaCtaId": x.CTA, "CLOCKLO": x.CLOCK}
_SPECIAL_FLAGS |= dict.fromkeys(("CLOCKHI", "GLOBALTIMERLO", "GLOBALTIMERHI"), x.CLOCK)
_SPECIAL_FLAGS |= dict.fromkeys(("LTMASK", "LEMASK", "GTMASK", "GEMASK", "EQMASK"), x.THREAD)


@lru_cache(maxsize=2**14)
def register_name(operand: str, word: int = 0) -> str | None:
    """`R4.64` and word 1 give `R5`; None for a zero register and for anything that is no register."""
    found = _REGISTER.match(operand)
    return f"{found[1]}{int(found[2]) + word}" if found else None


@lru_cache(maxsize=2**12)
def is_predicate(operand: str) -> bool:
    return operand.lstrip("!").startswith(("P", "UP")) and not operand.endswith("R")


def bank_word(bank: int, offset: Expr) -> Expr:
    stack = x.STACK if bank == 0 and x.value_of(offset) in abi.STACK_POINTER_OFFSETS else 0
    return x.atom("bank", bank, x.PARAMETER | stack, (offset,))


def special(name: str) -> Expr:
    return x.atom("special", name, _SPECIAL_FLAGS.get(name.partition(".")[0], 0))


def on_entry(register: str) -> Expr:
    """What the register held when the analysed code began."""
    flags = x.OPAQUE | (x.STACK if register == "R1" else 0)
    return x.atom("entry", register, flags, boolean=is_predicate(register))


@lru_cache(maxsize=2**12)
def _fixed_word(operand: str, word: int) -> Expr | None:
    """The value of an operand that is the same wherever it stands."""
    if operand.startswith(("RZ", "URZ", "SRZ")):
        return x.ZERO
    if _INTEGER.match(operand):
        return constant(int(operand, 16 if "x" in operand else 10) >> 32 * word & MASK32)
    if (found := _BANK.match(operand)) and _INTEGER.match(found[2]) and (offset := _fixed_word(found[2], 0)):
        return bank_word(int(found[1], 16), x.add(offset, constant(4 * word)))
    return None


class Operands:
    """Writes take effect at `commit`, so an instruction never reads its own results."""

    def __init__(self, instruction: Instruction, site: int, state: State, architecture: int | None = None) -> None:
        self.architecture = architecture
        self.instruction, self.site, self.state = instruction, site, state
        self.modifiers, self.operands = instruction.modifiers, instruction.operands
        self.writes: State = {}
        self.definitions: dict[Expr, Expr] = {}  # of the results that were too deep to keep
        self.guard = x.TRUE
        if instruction.guard:
            self.guard = self.predicate(instruction.guard)

    def held(self, name: str) -> Expr:
        value = self.state.get(name) or on_entry(name)
        return value if self.guard is x.TRUE else x.assuming(self.guard, value)

    def predicate(self, operand: str) -> Expr:
        if operand.startswith("!"):
            return x.negate(self.predicate(operand[1:]))
        name = register_name(operand)
        return self.held(name) if name else x.TRUE

    def word(self, operand: str, word: int = 0) -> Expr:
        if name := register_name(operand, word):
            return self.held(name)
        if fixed := _fixed_word(operand, word):
            return fixed
        if operand[0] in "-~" and len(operand) > 1:
            value = self.word(operand[1:], word)
            return make("mul" if operand[0] == "-" else "xor", value, x.ONES)
        if found := _BANK.match(operand):
            return bank_word(int(found[1], 16), x.add(self.address(found[2]), constant(4 * word)))
        if operand.startswith("SR_"):
            value = special(operand[3:])
            return x.atom("clock", (self.site, word), x.CLOCK) if value.flags & x.CLOCK else value
        return x.atom("symbol", (operand, word), x.OPAQUE)

    def pair(self, operand: str) -> Expr:
        if operand[0] in "-~" and not _INTEGER.match(operand):
            inverted = make("pack", *(make("xor", self.word(operand[1:], word), x.ONES) for word in (0, 1)))
            return make("add64", inverted, x.ONE) if operand[0] == "-" else inverted
        return make("pack", self.word(operand), self.word(operand, 1))

    def address(self, text: str, wide: bool = False) -> Expr:
        """The sum inside an address's brackets."""
        total, terms = x.ZERO, [term for term in text.split("+") if term]
        for term in terms:
            name, *kinds = term.split(".")
            if wide and _INTEGER.match(term):
                value = constant(int(term, 16 if "x" in term else 10) & MASK64)
            elif wide and "U32" not in kinds and not (name.startswith("U") and terms[0].endswith(".64") and not kinds):
                value = self.pair(name)
            else:
                value = self.word(name)
            for kind in kinds:
                if kind in ("X4", "X8", "X16"):
                    value = make("mul", value, constant(int(kind[1:])))
            total = make("add64" if wide else "add", total, value)
        return total

    def opaque(self, tag: object, inputs: tuple[Expr, ...] = (), boolean: bool = False) -> Expr:
        """A result whose value is unknown, though what it was computed from may be."""
        return x.atom("opaque", (self.site, tag), x.OPAQUE, inputs, boolean)

    def put(self, operand: str, value: Expr, word: int = 0) -> None:
        if name := register_name(operand, word):
            self.writes[name] = value

    def put_pair(self, operand: str, value: Expr) -> None:
        self.put(operand, make("low", value))
        self.put(operand, make("high", value), 1)

    def commit(self) -> None:
        for location, value in self.writes.items():
            if self.guard is not x.TRUE:
                old = self.state.get(location) or (on_entry(location) if isinstance(location, str) else value)
                value = x.select(self.guard, value, old)
            if value.depth >= MAX_DEPTH:
                name = self.opaque(location, (), value.boolean)
                self.definitions[name], value = value, name
            self.state[location] = value


Handler = Callable[[Operands], None]
