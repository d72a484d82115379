"""A quick test that spares most kernels their symbolic run. It errs towards yes."""

import re

from hangscope._sass.flow import Flow, Loop, is_conditional
from hangscope._sass.instruction import Instruction
from hangscope._sass.operands import register_name
from hangscope._sass.results import destinations

# Volatile leaves no mark on a shared load, so a plain load can poll too, but only in a short loop.
LONGEST_WEAK_LOOP = 200
_PATIENCE = frozenset({"MEMBAR", "CCTL", "NANOSLEEP", "YIELD"})
_READS = frozenset({"LD", "LDG", "LDGMC", "LDS", "ATOM", "ATOMG", "ATOMS", "SYNCS"})
_STRONG = frozenset({"STRONG", "MMIO", "PHASECHK"})
_WORK = re.compile(r".*(MMA|FMA|MUL)|[FD]ADD|STS|STG")
# These carry a value to a branch by other means than a register.
_RELAYS = frozenset({"ST", "STL", "STS", "B2R", "R2P", "CALL"})


def may_spin(flow: Flow) -> bool:
    return any(map(_may_spin, flow.loops))


def _may_spin(loop: Loop) -> bool:
    instructions = [instruction for block in loop.body for instruction in block.instructions]
    reads = [instruction for instruction in instructions if instruction.opcode in _READS]
    if any(read.opcode.startswith("ATOM") or not _STRONG.isdisjoint(read.modifiers) for read in reads):
        return True
    if not reads or len(instructions) > LONGEST_WEAK_LOOP:
        return False
    opcodes = {instruction.opcode for instruction in instructions}
    reads = [read for read in reads if read.opcode != "LDG" or opcodes & _PATIENCE]
    if not reads or any(map(_WORK.fullmatch, opcodes)):
        return False
    return bool(opcodes & _RELAYS) or _decides_a_branch(loop, instructions, reads)


def _decides_a_branch(loop: Loop, instructions: list[Instruction], reads: list[Instruction]) -> bool:
    steps = [(set(destinations(instruction)[0]), _registers_read(instruction)) for instruction in instructions]
    loaded = {name for read in reads for name in destinations(read)[0]}
    while fresh := {name for results, sources in steps if sources & loaded for name in results} - loaded:
        loaded |= fresh
    branches = (block.instructions[-1] for block in loop.body if block.end != "next")
    return any(is_conditional(branch) and _registers_read(branch) & loaded for branch in branches)


def _registers_read(instruction: Instruction) -> set[str | None]:
    operands = [*destinations(instruction)[1], instruction.guard or ""]
    words = range(2 if {"64", "U64", "S64"} & set(instruction.modifiers) else 1)
    return {register_name(operand.lstrip("-~!|"), word) for operand in operands for word in words}
