"""What would end one poll's wait."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from hangscope._diagnose.threads.lane import Lane
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.evaluate import Value
from hangscope._sass.expression import Expr
from hangscope._sass.spin import Poll


class Goal:
    """A poll's exit condition, with all but the polled value filled in. Threads that agree on those share one."""

    def __init__(self, poll: Poll, lane: Lane) -> None:
        self.poll, self._lane = poll, lane
        self.bits = 8 * poll.access.size
        self._ends: dict[int, bool | None] = {}

    def _with(self, value: Any) -> Lane:
        if self.poll.access.kind == "try-wait":
            parity = self._lane.value(self.poll.awaited.target or x.ZERO)
            return self._lane.supposing(
                {self.poll.access.results[0]: Value((value >> 63 ^ parity.number) & 1, parity.known)}
            )
        return self._lane.supposing(as_results(self.poll.access, value))

    def is_met_by(self, value: int) -> bool | None:
        if value not in self._ends:
            pending = self._with(value).integer(self.poll.pending)
            self._ends[value] = None if pending is None else not pending
        return self._ends[value]

    def may_be_met_by(self, values: Any) -> Any:
        return self._with(values).value(self.poll.pending).may_be(False)

    @cached_property
    def parity(self) -> int | None:
        return self._lane.integer(self.poll.awaited.target or x.ZERO)

    @cached_property
    def _solution(self) -> tuple[int | None, str | None]:
        """Tries the value at which the comparison's sides meet, and its neighbours."""
        gap, modulus = self.poll.awaited.gap, 1 << min(self.bits, 64)
        at_zero, at_one = (self._with(value).integer(gap) for value in (0, 1)) if gap else (None, None)
        if at_zero is None or at_one is None:
            return None, None
        meeting = (-at_zero if (at_one - at_zero) % 2**32 == 1 else at_zero) % modulus
        below, at, above = (self.is_met_by((meeting + step) % modulus) for step in (-1, 0, 1))
        relation = self.poll.awaited.relation
        if relation == "==":
            return (meeting, "==") if at else (None, None)
        if relation in (">=", ">") and (at or above):
            return (meeting + (not at)) % modulus, ">="
        if relation in ("<=", "<") and (at or below):
            return (meeting - (not at)) % modulus, "<="
        return None, None

    @property
    def expected(self) -> int | None:
        """The first value that would end the wait, unsigned."""
        return self._solution[0]

    @property
    def relation(self) -> str | None:
        return self._solution[1] or self.poll.awaited.relation

    def shown(self, value: int | None) -> int | None:
        return x.signed(value, self.bits) if value is not None and self.poll.awaited.is_signed else value


def as_results(access: Access, value: Any) -> dict[Expr, Value]:
    return {result: Value(value >> 32 * word & 0xFFFFFFFF, True) for word, result in enumerate(access.results)}


@lru_cache(maxsize=4096)
def fixed_parts(poll: Poll) -> list[Expr]:
    """The largest parts of the exit condition that do not hold the polled value."""
    results = set(poll.access.results)

    def holds_result(node: Expr) -> bool:
        return bool(node.flags & x.LOAD) and not results.isdisjoint(x.walk(node))

    roots = [poll.pending, *([poll.awaited.target] if poll.access.kind == "try-wait" and poll.awaited.target else [])]
    parts = x.walk(*roots, into=lambda node: node not in results and holds_result(node))
    return [node for node in parts if node.op != "constant" and not holds_result(node)]


def may_meet_any(goals: list[Goal], values: Any) -> Any:
    distinct, where = np.unique(values, return_inverse=True)
    met = np.zeros(len(distinct), bool)
    exact = [goal.expected for goal in goals if goal.relation == "==" and goal.expected is not None]
    met |= np.isin(distinct, np.array(exact, np.uint64))
    for goal in goals:
        if goal.relation != "==" or goal.expected is None:
            met |= True if goal.bits > 64 else goal.may_be_met_by(distinct)
    return met[where]
