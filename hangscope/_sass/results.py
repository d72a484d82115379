"""Which registers an instruction writes, told from its shape, so that an unknown opcode spoils only those."""

import re
from functools import cache, lru_cache

from hangscope._sass.expression import Expr
from hangscope._sass.instruction import Instruction, split_operands
from hangscope._sass.opcodes import COMPUTES, OPCODES
from hangscope._sass.operands import Operands, is_predicate, register_name

# Floating-point work: nothing is gained by remembering what it was computed from.
_BULK = re.compile(r"[DF](FMA|MUL|ADD)|H(FMA|MUL|ADD)2|\w+MMA$|F2FP|LDSM")
_ANY_REGISTER = re.compile(r"\b(U?[RP])(\d{1,3})\b")
_PAIRED = frozenset({"64", "U64", "S64", "F64", "WIDE", "HI"})
PREDICATES = tuple(f"{kind}{number}" for kind in ("P", "UP") for number in range(7))


def unknown(step: Operands) -> None:
    names, sources = destinations(step.instruction)
    inputs: tuple[Expr, ...] = ()
    if names and not is_bulk(step.instruction.opcode):
        held = (register_name(operand.lstrip("-~!|")) for operand in sources)
        inputs = tuple(step.held(name) for name in held if name)
    for name in names:
        step.writes[name] = step.opaque(name, inputs, is_predicate(name))


def destinations(instruction: Instruction) -> tuple[list[str], list[str]]:
    """The registers written, and the other operands. Results come first: predicates, a register, predicates."""
    return _destinations(instruction.opcode, instruction.modifiers, instruction.operand_text)


@lru_cache(maxsize=2**15)
def _destinations(opcode: str, modifiers: tuple[str, ...], operand_text: str) -> tuple[list[str], list[str]]:
    operands = split_operands(operand_text)
    if not OPCODES.get(opcode, COMPUTES).has_result:
        return [], operands
    count = 0
    last = len(operands) - (opcode != "B2R" and len(operands) > 1)  # the last operand is nearly always a source
    while count < min(2, last) and is_predicate(operands[count]) and operands[count][0] != "!":
        count += 1
    names = [register_name(operand) for operand in operands[:count]]
    only_predicates = count and (opcode.endswith(("SETP", "SETP2", "PLOP3")) or opcode in ("FCHK", "SYNCS"))
    if not only_predicates and count < len(operands) and operands[count].startswith(("R", "UR")):
        names += [register_name(operands[count], word) for word in range(result_words(opcode, modifiers))]
        count += 1
        while count < last and is_predicate(operands[count]) and operands[count][0] != "!":
            names.append(register_name(operands[count]))
            count += 1
    return [name for name in names if name], operands[count:]


def registers_read(instruction: Instruction) -> frozenset[str]:
    """It errs towards too many."""
    return _registers_read(instruction.opcode, instruction.modifiers, instruction.operand_text)


@lru_cache(maxsize=2**15)
def _registers_read(opcode: str, modifiers: tuple[str, ...], operand_text: str) -> frozenset[str]:
    if opcode in ("P2R", "UP2UR"):
        return _registers_read("", (), operand_text).union(PREDICATES)
    words = 4 if "128" in modifiers else 1 if _PAIRED.isdisjoint(modifiers) else 2
    words = 1 if opcode in ("LEA", "ULEA", "SHF", "USHF") else words
    return frozenset(
        f"{kind}{int(number) + word}"
        for operand in _destinations(opcode, modifiers, operand_text)[1]
        for kind, number in _ANY_REGISTER.findall(operand)
        for word in range(1 if "P" in kind else 2 if "[" in operand else words)
    )


@cache
def is_bulk(opcode: str) -> bool:
    return bool(_BULK.match(opcode))


@cache
def result_words(opcode: str, modifiers: tuple[str, ...]) -> int:
    last = modifiers[-1] if modifiers else ""
    if opcode.endswith("MMA"):
        return _accumulator_words(opcode, modifiers)
    if opcode in ("LDSM", "LDTM"):
        return min(int(last.lstrip("x")), 128) if re.fullmatch(r"x?\d{1,3}", last) else 1
    if opcode in ("SHF", "USHF"):
        return 1
    if opcode in ("CS2R", "CS2UR", "MOV64IUR"):
        return 1 if "32" in modifiers else 2
    if opcode in ("F2F", "I2F", "FRND"):
        return 2 if "F64" in modifiers[:1] else 1
    if opcode.startswith(("TEX", "TLD", "SULD")) or "128" in modifiers or "256" in modifiers:
        return 4
    wide = {"64", "WIDE", "U64", "S64", "TRANS64"} | ({"F64"} if opcode.startswith("ATOM") else set())
    return 2 if wide & set(modifiers) or opcode in ("DADD", "DMUL", "DFMA", "LEPC") else 1


def _accumulator_words(opcode: str, modifiers: tuple[str, ...]) -> int:
    if opcode.endswith("GMMA") and (shape := re.match(r"\d+x(\d{1,3})x", modifiers[0] if modifiers else "")):
        return int(shape[1]) // (4 if modifiers[1:2] == ("F16",) else 2)
    return 2 if "F16" in modifiers[1:2] or "8816" in modifiers else 4
