"""Finds a poll that the compiler has moved out of its loop, which leaves a branch to itself."""

import re
from collections.abc import Iterator
from functools import reduce
from operator import or_

from hangscope._sass import expression as x
from hangscope._sass.awaited import awaited_by
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Flow, Loop
from hangscope._sass.kernel import Kernel
from hangscope._sass.logic import tests_in
from hangscope._sass.spin import Poll, SpinLoop
from hangscope._scan.registers import replaced, results, sources

_LONGEST_IDLE_LOOP = 24
# Waiting, the integer work of backing off, and a heartbeat.
_IDLE = re.compile(
    r"BRA|BSSY|BSYNC|NOP|YIELD|NANOSLEEP|ST[GS]?|REDG?|U?([IF]SETP|P?LOP3|MOV|IMAD|IADD3?|VIADD|V?IMNMX|SHF|SEL|LDCU?)"
)


def idle_loops(flow: Flow) -> list[Loop]:
    """The loops that read no memory, and whose exit, if there is one, depends on nothing that a turn changes."""
    return [loop for loop in flow.loops if _is_idle(loop)]


def _is_idle(loop: Loop) -> bool:
    blocks = sorted(loop.body, key=lambda block: block.start)
    if sum(len(block.instructions) for block in blocks) > _LONGEST_IDLE_LOOP:
        return False
    body = [instruction for block in blocks for instruction in block.instructions]
    # What slicing has blanked no longer has the opcode that its text names.
    if not all(_IDLE.fullmatch(found.opcode) and found.opcode in found.text for found in body):
        return False
    changing = reduce(or_, map(results, body))
    for block in blocks:
        for instruction in block.instructions:
            if sources(instruction) & changing:
                changing |= results(instruction)
            else:
                changing &= ~replaced(instruction)
        if not loop.body.issuperset(block.successors) and sources(block.instructions[-1]) & changing:
            return False
    return True


def hoisted_polls(kernel: Kernel) -> Iterator[SpinLoop]:
    """Each idle loop that a plain load, made once, sends a thread into or keeps it in."""
    loops = [loop for loop in idle_loops(kernel.flow) if kernel.program.is_live(loop.header)]
    if not loops:
        return
    loads = {
        access.results[0]: access
        for access in kernel.program.accesses
        if access.kind == "load" and access.results and not access.strong and access.space != "local"
    }
    for loop in loops:
        tests = tests_in(_condition(kernel, loop)).items()
        found = [
            (loads[node], test if holds else x.negate(test))
            for test, holds in tests
            for node in x.walk(test, into=lambda node: node.op != "load")
            if node in loads
        ]
        if found:
            load, pending = max(found, key=lambda pair: pair[0].site)
            assert load.address
            poll = Poll(load, load.address, pending, load.guard, awaited_by(load, pending), True, [load])
            yield SpinLoop(loop, [poll], collective=False)


def _condition(kernel: Kernel, loop: Loop) -> Expr:
    """What keeps a thread in the loop or, where it has no exit, the last choice that led to it."""
    stays = kernel.program.continues(loop)
    block = loop.header
    while stays is x.TRUE and block.dominator:
        edges = kernel.program.edges(block.dominator)
        stays = next((test for target, test in edges if target is block), x.FALSE)
        block = block.dominator
    return stays
