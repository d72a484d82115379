"""Threads that go nowhere by themselves: at a trap, or in a loop that cannot end rather than one that is long."""

from functools import lru_cache

from hangscope._diagnose.party import Party
from hangscope._sass import expression as x
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Loop, loops_around
from hangscope._sass.kernel import Kernel

_MAX_BLOCKS = 200


def is_trapped(party: Party) -> bool:
    """At a trap, or parked in a handler that the compiler added and named for one."""
    if not party.position:
        return False
    kernel, site = party.position.kernel, party.position.site
    block, instruction = kernel.flow.block_of[site], kernel.instruction(site)
    if instruction.opcode == "BPT" and block.end == "trap" and not instruction.guard:
        return True
    if not block.calls and instruction.function == party.launch.grid.name:
        return False
    name = party.launch.library.functions[instruction.function].subroutine_at(instruction.offset)
    return name.startswith("__cuda") and "_trap" in name


def endless_loop(party: Party) -> Loop | None:
    """The loop whose exit, for the party's first thread, depends on nothing that changes."""
    assert party.position
    kernel = party.position.kernel
    for loop in loops_around(kernel.flow.block_of[party.position.site]):
        steps = _steps(kernel, loop)
        if steps is None:
            continue
        lane = party.lane()
        if all(lane.integer(step) == 0 for step in steps) and lane.integer(kernel.continues(loop)) == 1:
            return loop
    return None


@lru_cache(maxsize=1024)
def _steps(kernel: Kernel, loop: Loop) -> list[Expr] | None:
    """By how much a turn moves each value that the exit depends on; None if the loop surely can end, or serves."""
    if len(loop.body) > _MAX_BLOCKS or any(block.end == "call" for block in loop.body):
        return None
    continues = kernel.continues(loop)
    if continues is x.TRUE and any(
        a.strong and kernel.flow.block_of[a.site] in loop.body for a in kernel.program.accesses if a.results
    ):
        return None  # a persistent kernel that takes work as it comes
    steps, seen, pending = [], set(), [continues]
    while pending:
        for node in x.walk(pending.pop()):
            site = (
                node.detail
                if node.op == "phase"
                else node.detail[0]
                if node.op in ("load", "opaque", "clock", "collective", "carried")
                else None
            )
            if node in seen or site is None or kernel.flow.block_of[site] not in loop.body:
                continue
            seen.add(node)
            if node.op != "carried" or site != loop.header.start:
                return None
            following = kernel.program.next_value(node, loop)
            terms, offset = x.linear_form(x.subtract(following, node))
            if offset and not terms:
                return None
            steps.append(x.linear_sum(terms, offset))
            pending.append(following)
    return steps
