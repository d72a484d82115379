"""A quick test that spares most kernels their symbolic run: can a read in a loop reach a branch in a loop?"""

import re

from hangscope._sass.flow import Block, Flow, Loop, is_conditional
from hangscope._sass.instruction import Instruction
from hangscope._sass.results import PREDICATES, destinations, is_bulk, registers_read

# Volatile leaves no mark on a shared load, so a plain load can poll too, but only in a short loop.
LONGEST_WEAK_LOOP = 200
_PATIENCE = frozenset({"MEMBAR", "CCTL", "NANOSLEEP", "YIELD"})
_READS = frozenset({"LD", "LDG", "LDGMC", "LDS", "ATOM", "ATOMG", "ATOMS", "SYNCS"})
_STRONG = frozenset({"STRONG", "MMIO", "PHASECHK"})
_WORK = re.compile(r".*(MMA|FMA|MUL)|[FD]ADD|STS|STG")
# What these write and read without naming it.
_HIDDEN_RESULTS: dict[str, tuple[str, ...]] = {"BAR": ("barrier",), "R2P": PREDICATES, "UR2UP": PREDICATES}
_HIDDEN_RESULTS |= dict.fromkeys(("ST", "STL", "STS"), ("memory",))
_HIDDEN_SOURCES: dict[str, tuple[str, ...]] = {"B2R": ("barrier",)}
_HIDDEN_SOURCES |= dict.fromkeys(("LD", "LDL", "LDS"), ("memory",))


def may_spin(flow: Flow) -> bool:
    reads = {read for loop in flow.loops for read in possible_polls(loop)}
    pending = {block for block in flow.blocks if block.loop and not reads.isdisjoint(block.instructions)}
    arriving: dict[Block, set[str]] = {}  # the registers that may hold something of a read
    while pending:
        block = min(pending, key=lambda block: block.start)
        pending.remove(block)
        marked = _follow(block, set(arriving.get(block, ())), reads)
        last = block.instructions[-1]
        if marked and block.end != "next" and (is_conditional(last) or block.end == "switch") and _reads(last, marked):
            return True
        for target in block.successors:
            if target.loop and not marked <= arriving.setdefault(target, set()):
                arriving[target] |= marked
                pending.add(target)
    return False


def possible_polls(loop: Loop) -> list[Instruction]:
    instructions = [instruction for block in loop.body for instruction in block.instructions]
    reads = [instruction for instruction in instructions if instruction.opcode in _READS]
    strong = [read for read in reads if read.opcode.startswith("ATOM") or not _STRONG.isdisjoint(read.modifiers)]
    if len(instructions) > LONGEST_WEAK_LOOP:
        return strong
    opcodes = {instruction.opcode for instruction in instructions}
    if any(map(_WORK.fullmatch, opcodes)):
        return strong
    return strong + [read for read in reads if read.opcode != "LDG" or opcodes & _PATIENCE]


def _follow(block: Block, marked: set[str], reads: set[Instruction]) -> set[str]:
    for instruction in block.instructions:
        if instruction in reads or (marked and not is_bulk(instruction.opcode) and _reads(instruction, marked)):
            marked.update(destinations(instruction)[0], _HIDDEN_RESULTS.get(instruction.opcode, ()))
        elif marked and not instruction.guard:
            marked.difference_update(destinations(instruction)[0])
    return marked


def _reads(instruction: Instruction, marked: set[str]) -> bool:
    others = (*_HIDDEN_SOURCES.get(instruction.opcode, ()), (instruction.guard or "PT").lstrip("!"))
    return not (marked.isdisjoint(registers_read(instruction)) and marked.isdisjoint(others))
