"""Executes votes, shuffles and reductions, whose results depend on the other lanes."""

import operator
from collections.abc import Callable
from functools import reduce

from hangscope._diagnose.forward.lanes import LANE_NUMBERS, Lanes, Varying, gathered, listed, numbers_of, where_true
from hangscope._diagnose.forward.plan import Step
from hangscope._diagnose.forward.strand import Strand
from hangscope._sass import expression as x
from hangscope._sass.arithmetic import MASK32
from hangscope._sass.evaluate import UNKNOWN
from hangscope._sass.expression import Expr
from hangscope._sass.operands import special

_REDUCTIONS: dict[str, Callable[[int, int], int]] = {"SUM": operator.add, "MIN": min, "MAX": max}
_REDUCTIONS |= {"OR": operator.or_, "XOR": operator.xor}


def shared_values(strand: Strand, step: Step, lanes: Lanes) -> dict[Expr, Varying]:
    if step.instruction.opcode == "ELECT":  # the lowest of the lanes that are here
        return {special("LANEID"): LANE_NUMBERS ^ numbers_of(lanes)[0]}
    atoms = (value for value in step.effect.results.values() if value.op == "collective")
    return {atom: _KINDS.get(atom.detail[1], _vote)(strand, step, lanes, atom) for atom in atoms}


def _vote(strand: Strand, step: Step, lanes: Lanes, atom: Expr) -> Varying:
    votes = where_true(strand.evaluate(atom.args[0]), lanes)
    if votes is None:
        return UNKNOWN
    results = {"ballot": votes, "any": votes != 0, "all": votes == lanes, "eq": votes in (0, lanes)}
    return int(results[atom.detail[1]]) if atom.detail[1] in results else UNKNOWN


def _shuffle(strand: Strand, step: Step, lanes: Lanes, atom: Expr) -> Varying:
    values, operands, limits = (listed(strand.evaluate(argument), lanes) for argument in atom.args[:3])
    by_lane = dict(zip(numbers_of(lanes), values, strict=True))
    sources = (
        None if operand is None or limit is None else _source(step.instruction.modifiers[0], lane, operand & 31, limit)
        for lane, operand, limit in zip(by_lane, operands, limits, strict=True)
    )
    return gathered([None if source is None else by_lane.get(source) for source in sources], lanes)


def _source(mode: str, lane: int, operand: int, limit: int) -> int:
    """As PTX defines shfl: the limit holds a segment mask above the last lane."""
    segment = limit >> 8 & 31
    first = lane & segment
    last = first | limit & 31 & ~segment
    source = {"UP": lane - operand, "DOWN": lane + operand, "BFLY": lane ^ operand}.get(
        mode, first | operand & ~segment
    )
    return source if (source >= last if mode == "UP" else source <= last) else lane


def _reduction(strand: Strand, step: Step, lanes: Lanes, atom: Expr) -> Varying:
    modifiers, values = step.instruction.modifiers, listed(strand.evaluate(atom.args[0]), lanes)
    if None in values:
        return UNKNOWN
    combine = next((_REDUCTIONS[name] for name in modifiers if name in _REDUCTIONS), operator.and_)
    return reduce(combine, (x.signed(value or 0) if "S32" in modifiers else value or 0 for value in values)) & MASK32


_KINDS: dict[str, Callable[[Strand, Step, Lanes, Expr], Varying]] = {
    "shuffle": _shuffle,
    "broadcast": _shuffle,
    "sum": _reduction,
    "reduce": _reduction,
    "count": lambda strand, step, lanes, atom: strand.evaluate(atom.args[0]),
}
COLLECTIVES = frozenset({"VOTE", "VOTEU", "SHFL", "REDUX", "ELECT", "B2R"})
