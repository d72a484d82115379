"""Blanks the instructions that no wait or race depends on, so that the symbolic run is spent on the rest.

Most of a kernel that waits is arithmetic on data, stores of its results, and the branches around those.
"""

from hangscope._sass.flow import Block, Flow, is_conditional
from hangscope._sass.instruction import Instruction
from hangscope._scan.registers import Registers, is_sure_to_write, results, sources
from hangscope._scan.roots import root_sites, wanted_after
from hangscope._scan.stack import StackUse, stack_uses

# No instruction sets this, so a branch on it may go either way.
_UNKNOWN_PREDICATE = "P99"
_NOP = Instruction("", 0, "", None, "NOP", (), "")
# Sets of blocks are masks of their numbers. With no path to the exit, every block lies on all such paths.
_EVERY_BLOCK = -1


def blank_irrelevant(flow: Flow) -> bool:
    """Returns whether anything is left."""
    written = list(map(results, flow.instructions))
    needed = root_sites(flow, written)
    if not needed:
        return False
    deciding = _follow_dependences(flow, written, needed)
    for block in flow.blocks:
        block.instructions = _blanked(block, needed, block in deciding)
    flow.instructions = [instruction for block in flow.blocks for instruction in block.instructions]
    return True


def _follow_dependences(flow: Flow, written: list[int], needed: set[int]) -> set[Block]:
    """Adds to `needed` what its instructions depend on. Returns the blocks whose branches decide whether they run."""
    controlled, stack = _controlled_blocks(flow), stack_uses(flow)
    written = written.copy()
    for site, use in stack.items():
        written[site] |= use.writes
    backwards = list(enumerate(flow.blocks))[::-1]
    deciding: set[Block] = set()
    wanted_before = dict.fromkeys(flow.blocks, 0)
    pending = set(flow.blocks)
    in_use = 0
    while pending:
        for number, block in backwards:
            if block not in deciding and controlled.get(block, 0) & in_use:
                deciding.add(block)
                needed.add(block.sites[-1])
            elif block not in pending:
                continue
            pending.discard(block)
            wanted = _wanted_before(block, wanted_after(block, wanted_before), written, stack, needed)
            if wanted != wanted_before[block]:
                wanted_before[block] = wanted
                pending.update(block.predecessors)
            if not needed.isdisjoint(block.sites):
                in_use |= 1 << number
        pending.update(block for block, blocks in controlled.items() if blocks & in_use and block not in deciding)
    for block, wanted in wanted_before.items():
        block.wanted = Registers(wanted)
    return deciding


def _wanted_before(block: Block, wanted: int, written: list[int], stack: dict[int, StackUse], needed: set[int]) -> int:
    for site in reversed(block.sites):
        if written[site] & wanted or site in needed:
            needed.add(site)
            instruction = block.instructions[site - block.start]
            if is_sure_to_write(instruction):
                wanted &= ~written[site]
            wanted |= sources(instruction)
            if site in stack:
                wanted |= stack[site].reads
    return wanted


def _controlled_blocks(flow: Flow) -> dict[Block, int]:
    """For each block that ends in a choice, the blocks that run or not by that choice."""
    passed = _postdominators(flow)
    controlled = {}
    for number, block in enumerate(flow.blocks):
        if len(block.successors) + _may_end(block) > 1:
            either_way = 0
            for later in block.successors:
                either_way |= passed[later]
            anyway = 0 if passed[block] == _EVERY_BLOCK else passed[block] ^ 1 << number
            controlled[block] = either_way & ~anyway
    return controlled


def _postdominators(flow: Flow) -> dict[Block, int]:
    """The blocks that every path from a block to the exit passes, itself included."""
    passed = dict.fromkeys(flow.blocks, _EVERY_BLOCK)
    backwards = [(1 << number, block, _may_end(block)) for number, block in enumerate(flow.blocks)][::-1]
    is_settled = False
    while not is_settled:
        is_settled = True
        for itself, block, may_end in backwards:
            common = 0 if may_end else _EVERY_BLOCK
            for later in block.successors:
                common &= passed[later]
            is_settled &= passed[block] == common | itself
            passed[block] = common | itself
    return passed


def _may_end(block: Block) -> bool:
    if block.end == "branch":  # either way of it may lie outside an excerpt
        return not block.taken or (not block.following and is_conditional(block.instructions[-1]))
    return block.end in ("exit", "trap", "return") or not block.successors


def _blanked(block: Block, needed: set[int], is_deciding: bool) -> list[Instruction]:
    """The matcher also asks whether a block stores or syncs, and names it by its first offset."""
    original = block.instructions
    kept = [
        found if site in needed or found.opcode == "BAR" else _NOP for site, found in enumerate(original, block.start)
    ]
    for at, found in enumerate(kept):
        # An atomic access may test first for a pointer to the thread's own stack, where nothing is waited for.
        if found.opcode == "QSPC" and "L" in found.modifiers and found.operands:
            kept[at] = _stand_in(found, "PLOP3", f"{found.operands[0]}, PT, PT, PT, PT, 0x0, 0x0", found.guard)
    store = next((at for at, found in enumerate(original) if found.opcode == "STG"), None)
    if store is not None and kept[store] is _NOP:
        kept[store] = _stand_in(original[store], "STG", "[RZ], RZ")
    last = original[-1]
    if block.end != "next":
        is_blind = is_conditional(last) and block.end != "call" and not is_deciding
        kept[-1] = _stand_in(last, last.opcode, guard=_UNKNOWN_PREDICATE) if is_blind else last
    if kept[0] is _NOP:
        kept[0] = _stand_in(original[0], "NOP")
    return kept


def _stand_in(original: Instruction, opcode: str, operands: str = "", guard: str | None = None) -> Instruction:
    return Instruction(original.function, original.offset, original.text, guard, opcode, (), operands)
