"""Blanks the instructions that no branch, poll or global write depends on. A scan asks about nothing else."""

from hangscope._sass.flow import Block, Flow
from hangscope._sass.instruction import Instruction
from hangscope._sass.results import destinations, is_bulk, registers_read
from hangscope._sass.screen import LONGEST_WEAK_LOOP, possible_polls

# Writes to memory, and instructions with a result that their operands do not show.
_KEPT = frozenset({"ST", "STL", "STG", "RED", "REDG", "ATOM", "ATOMG", "ATOMS", "SYNCS", "BAR", "R2P", "UR2UP"})


def blank_irrelevant(flow: Flow) -> None:
    roots: set[Instruction] = set()
    for loop in flow.loops:
        body = [instruction for block in loop.body for instruction in block.instructions]
        if (polls := possible_polls(loop)) or len(body) <= LONGEST_WEAK_LOOP:
            roots.update(polls, (instruction for instruction in body if instruction.opcode == "STS"))
    wanted_after: dict[Block, set[str]] = {block: set() for block in flow.blocks}
    needed: set[int] = set()
    pending = set(flow.blocks)
    while pending:
        for block in reversed(flow.blocks):
            if block in pending:
                pending.remove(block)
                wanted = _wanted_before(block, set(wanted_after[block]), roots, needed)
                block.wanted = wanted
                for earlier in block.predecessors:
                    if not wanted <= wanted_after[earlier]:
                        wanted_after[earlier] |= wanted
                        pending.add(earlier)
    for block in flow.blocks:
        block.instructions = [
            found if site in needed else _blank(found) for site, found in enumerate(block.instructions, block.start)
        ]
    flow.instructions = [instruction for block in flow.blocks for instruction in block.instructions]


def _wanted_before(block: Block, wanted: set[str], roots: set[Instruction], needed: set[int]) -> set[str]:
    if block.end != "next":
        roots.add(block.instructions[-1])
    for site, instruction in zip(reversed(block.sites), reversed(block.instructions), strict=True):
        results = destinations(instruction)[0]
        if instruction.opcode in _KEPT or instruction in roots or not wanted.isdisjoint(results):
            needed.add(site)
            if instruction.guard:
                wanted.add(instruction.guard.lstrip("!"))
            else:
                wanted.difference_update(results)
            if not is_bulk(instruction.opcode):
                wanted.update(registers_read(instruction))
    return wanted


def _blank(instruction: Instruction) -> Instruction:
    return Instruction(instruction.function, instruction.offset, instruction.text, None, "NOP", (), "")
