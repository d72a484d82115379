"""What an instruction reads and writes, as bit masks: slicing visits every instruction several times."""

from collections.abc import Iterable
from functools import lru_cache

from hangscope._sass.instruction import Instruction
from hangscope._sass.operands import register_name
from hangscope._sass.results import PREDICATES, destinations, is_bulk, registers_read

# What these write and read without naming it. Each writes only a part of it.
_HIDDEN_RESULTS = {"R2P": PREDICATES, "UR2UP": PREDICATES, "STL": ("the stack",), "ST": ("the stack",)}
_HIDDEN_SOURCES = {"B2R": ("barrier result",), "LDL": ("the stack",), "LD": ("the stack",)}
_MOST_REMEMBERED = 2**16

_bits: dict[str, int] = {}
_results: dict[str, int] = {}  # by the instruction's text
_sources: dict[str, int] = {}


def results(instruction: Instruction) -> int:
    """What it may write."""
    found = _results.get(instruction.text)
    if found is None:
        found = mask(destinations(instruction)[0])
        if instruction.opcode in _HIDDEN_RESULTS:
            found |= mask(_HIDDEN_RESULTS[instruction.opcode])
        elif instruction.opcode == "BAR" and "RED" in instruction.modifiers:
            found |= mask(["barrier result"])
        _remember(_results, instruction, found)
    return found


def replaced(instruction: Instruction) -> int:
    """What it is sure to write."""
    return 0 if instruction.guard or instruction.opcode in _HIDDEN_RESULTS else results(instruction)


def sources(instruction: Instruction) -> int:
    """What the matcher's value for its results is made from, the guard included."""
    found = _sources.get(instruction.text)
    if found is None:
        found = guard(instruction) | mask(_HIDDEN_SOURCES.get(instruction.opcode, ()))
        if not is_bulk(instruction.opcode):
            found |= mask(_named_sources(instruction))
        _remember(_sources, instruction, found)
    return found


def _named_sources(instruction: Instruction) -> Iterable[str]:
    """The general rule takes every operand of a wide instruction for a pair, which would drag in much else."""
    if instruction.opcode not in ("IMAD", "UIMAD") or "WIDE" not in instruction.modifiers:
        return registers_read(instruction)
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


@lru_cache(maxsize=2**10)
def names_in(registers: int) -> set[str]:
    return {name for name, bit in _bits.items() if registers & bit}


def _remember(memory: dict[str, int], instruction: Instruction, registers: int) -> None:
    if len(memory) > _MOST_REMEMBERED:
        memory.clear()
    memory[instruction.text] = registers
