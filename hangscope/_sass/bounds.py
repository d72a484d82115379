"""Finds the way out that a polling loop has of its own: a count of turns, or a deadline."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from hangscope._sass import expression as x
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Block
from hangscope._sass.logic import NEVER, Logic, tests_in
from hangscope._sass.steady import SteadyState

_BLOCKS_TO_AN_END = 12


@dataclass(frozen=True)
class Bound:
    """A loop's own way out, after so many turns or clock ticks."""

    unit: str  # turns or ticks
    limit: Expr | None
    traps: bool


def find_bound(steady: SteadyState, logic: Logic, stays: Expr, pendings: list[Expr]) -> Bound | None:
    """A test that ends the loop, though every poll would keep it going, and that the loop itself moves on."""
    waiting = {test: x.constant(int(wanted)) for test, wanted in tests_in(stays).items() if steady.polls_in(test)}
    waits = logic.for_some(reduce(logic.both, map(logic.of, pendings), logic.of(stays)), waiting)
    for test in logic.tests(waits):
        ticks = steady.reads_the_clock(test)
        decides = NEVER in (logic.given(waits, test, True), logic.given(waits, test, False))
        if ticks or (decides and (steady.draws_a_ticket(test) or _is_stepped(steady, test, waiting))):
            limits = [side for side in test.args if not side.flags & (x.CLOCK | x.CARRIED) and side is not x.ZERO]
            traps = any(test in tests_in(steady.settle(way)) for way in _ways_to_trap(steady))
            return Bound("ticks" if ticks else "turns", limits[0] if limits else None, traps)
    return None


def ends_soon(block: Block, ends: tuple[str, ...]) -> bool:
    """It ends with no choice on the way, and before any store: perhaps after a printf."""
    for _ in range(_BLOCKS_TO_AN_END):
        stores = any(instruction.opcode in ("STG", "BAR") for instruction in block.instructions)
        # Unoptimised functions begin with a check of the stack, which may trap.
        ways = [way for way in block.successors if way.end != "trap" or way.successors] or block.successors[:1]
        if len(ways) != 1 or stores:
            return block.end in ends and not block.successors and (block.end == "trap" or not stores)
        block = ways[0]
    return False


def _ways_to_trap(steady: SteadyState) -> Iterator[Expr]:
    program, body = steady.program, steady.loop.body
    for block in filter(program.is_live, body):
        yield from (
            test for target, test in program.edges(block) if target not in body and ends_soon(target, ("trap",))
        )
        if block.end == "trap":
            yield program.conditions[block]


def _is_stepped(steady: SteadyState, test: Expr, waiting: dict[Expr, Expr]) -> bool:
    for carried in steady.carried_in(test):
        step = x.substitute(steady.program.next_value(carried, steady.loop), waiting)
        arms = x.arms(step)
        moves = carried not in arms and x.substitute(test, {carried: step}) is not test
        if moves and all(carried in steady.carried_in(arm) for arm in arms):
            return True
    return False
