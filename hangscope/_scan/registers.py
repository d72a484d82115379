"""What an instruction reads and writes, as bit masks: slicing visits every instruction several times."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from hangscope._sass.instruction import Instruction
from hangscope._sass.operands import register_name
from hangscope._sass.results import PREDICATES, destinations, is_bulk, registers_read

_PACKS_PREDICATES, _UNPACKS_PREDICATES = frozenset({"P2R", "UP2UR"}), frozenset({"R2P", "UR2UP"})
_NARROW_ADDRESS = frozenset({"LDS", "STS", "ATOMS", "SYNCS", "LDL", "STL"})
_REGISTER = re.compile(r"\bU?R\d{1,3}\b")
# An opcode and a register, with no predicate after it.
_ONE_RESULT = re.compile(r"(?:@\S+ )?([\w.]+ U?R\d+,) (?!U?P)")
_MOST_REMEMBERED = 2**17

_bits: dict[str, int] = {}
_results: dict[str, int] = {}  # by the instruction's text
_sources: dict[str, int] = {}


@dataclass(frozen=True)
class Registers:
    """A mask that can be asked for a name."""

    bits: int

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self.bits & _bits.get(name, 0))


def results(instruction: Instruction) -> int:
    """What it may write."""
    found = _results.get(instruction.text)
    if found is None:
        # Most texts are new, but few begin in a new way.
        start = _ONE_RESULT.match(instruction.text)
        found = _results.get(start[1]) if start else None
        if found is None:
            found = _work_out_results(instruction)
            _remember(_results, start[1] if start else instruction.text, found)
        _remember(_results, instruction.text, found)
    return found


def _work_out_results(instruction: Instruction) -> int:
    found = mask(destinations(instruction)[0])
    if instruction.opcode in _UNPACKS_PREDICATES:
        return found | mask(_chosen_predicates(instruction) or PREDICATES)
    if instruction.opcode == "BAR" and "RED" in instruction.modifiers:
        return found | mask(["barrier result"])
    return found


def replaced(instruction: Instruction) -> int:
    """What it is sure to write."""
    return results(instruction) if is_sure_to_write(instruction) else 0


def is_sure_to_write(instruction: Instruction) -> bool:
    return not instruction.guard and (
        instruction.opcode not in _UNPACKS_PREDICATES or bool(_chosen_predicates(instruction))
    )


def sources(instruction: Instruction) -> int:
    """What the matcher's value for its results is made from, the guard included."""
    found = _sources.get(instruction.text)
    if found is None:
        found = guard(instruction)
        if not is_bulk(instruction.opcode):
            found |= mask(_registers_used(instruction))
        _remember(_sources, instruction.text, found)
    return found


def _registers_used(instruction: Instruction) -> Iterable[str]:
    """The general rule errs towards too many, and each register too many drags in all that it was made from."""
    opcode = instruction.opcode
    if opcode == "B2R":
        return registers_read(instruction) | {"barrier result"}
    if opcode in _PACKS_PREDICATES and (chosen := _chosen_predicates(instruction)):
        return registers_read(instruction).difference(PREDICATES).union(chosen)
    if opcode in _NARROW_ADDRESS:
        return _with_narrow_address(instruction)
    if opcode in ("IMAD", "UIMAD") and "WIDE" in instruction.modifiers:
        return _of_wide_product(instruction)
    return registers_read(instruction)


def _chosen_predicates(instruction: Instruction) -> list[str]:
    """Those that are moved to or from a register, if a constant chooses them."""
    last = instruction.operands[-1] if instruction.operands else ""
    if not re.fullmatch(r"0x[0-9a-f]{1,8}", last):
        return []
    kind = "UP" if instruction.opcode.startswith("U") else "P"
    return [f"{kind}{bit}" for bit in range(7) if int(last, 16) >> bit & 1]


def _with_narrow_address(instruction: Instruction) -> Iterable[str]:
    address = instruction.memory_operand
    if not address or "E" in instruction.modifiers:
        return registers_read(instruction)
    without = replace(instruction, operand_text=instruction.operand_text.replace(f"[{address}]", "[RZ]"))
    return registers_read(without).union(_REGISTER.findall(address))


def _of_wide_product(instruction: Instruction) -> Iterable[str]:
    """Only the addend is a pair."""
    operands = [operand.lstrip("-~!") for operand in destinations(instruction)[1]]
    if any("[" in operand and "R" in operand for operand in operands):
        return registers_read(instruction)
    addend = [register_name(operand, 1) for operand in operands[2:3]]
    return filter(None, [*map(register_name, operands), *addend])


def guard(instruction: Instruction) -> int:
    return mask([instruction.guard.lstrip("!")]) if instruction.guard else 0


def mask(names: Iterable[str]) -> int:
    found = 0
    for name in names:
        found |= _bits.get(name) or _bits.setdefault(name, 1 << len(_bits))
    return found


def _remember(memory: dict[str, int], text: str, registers: int) -> None:
    if len(memory) > _MOST_REMEMBERED:
        memory.clear()
    memory[text] = registers
