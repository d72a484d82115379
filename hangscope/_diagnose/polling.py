"""What each thread in a spin loop polls, what it finds there, and what would let it go."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from hangscope._diagnose.lane import Lane
from hangscope._diagnose.party import Party, warp_mask
from hangscope._sass import expression as x
from hangscope._sass.access import SHARED_OFFSET_MASK
from hangscope._sass.evaluate import Value, turns
from hangscope._sass.expression import Expr
from hangscope._sass.spin import Poll, SpinLoop
from hangscope._snapshot.model import Space, set_bits

_MAX_SWEPT = 256
_ENOUGH_STAYING = 64
_BY_CTA = x.PARAMETER | x.CTA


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
        return self._lane.supposing(as_results(self.poll, value))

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


def as_results(poll: Poll, value: Any) -> dict[Expr, Value]:
    return {result: Value(value >> 32 * word & 0xFFFFFFFF, True) for word, result in enumerate(poll.access.results)}


@dataclass(eq=False)
class Polling:
    """One unsatisfied poll, by threads of one CTA."""

    party: Party
    threads: int
    lane: Lane
    spin: SpinLoop
    poll: Poll
    goal: Goal
    space: Space
    address: int | None
    observed: int | None
    observed_from: str | None  # memory, register, or earlier-register for one that may not have been polled into yet


@cache
def _fixed_parts(poll: Poll) -> list[Expr]:
    """The largest parts of the exit condition that do not hold the polled value."""
    results = set(poll.access.results)

    def holds_result(node: Expr) -> bool:
        return bool(node.flags & x.LOAD) and not results.isdisjoint(x.walk(node))

    roots = [poll.pending, *([poll.awaited.target] if poll.access.kind == "try-wait" and poll.awaited.target else [])]
    parts = x.walk(*roots, into=lambda node: node not in results and holds_result(node))
    return [node for node in parts if node.op != "constant" and not holds_result(node)]


class PollReader:
    def __init__(self) -> None:
        self._staying: Counter[SpinLoop] = Counter()
        self._goals: dict[tuple[object, ...], Goal] = {}

    def learn_constants(self, party: Party, spin: SpinLoop) -> None:
        lane = party.lane(fresh_in=spin.loop)
        for poll in spin.polls:
            lane.infer_constants(poll.address, _fixed_parts(poll))

    def is_leaving(self, party: Party, spin: SpinLoop) -> bool:
        """Its last poll has succeeded, or it was told to abort."""
        lane, fresh = party.lane(), party.lane(fresh_in=spin.loop)
        # Each look costs a live read. Where so many in a row stay, only a lock can still have one that has won.
        if self._staying[spin] < _ENOUGH_STAYING or any(map(lane.kernel.is_lock, spin.polls)):
            is_done = lane.integer(lane.kernel.continues(spin.loop)) == 0
            self._staying[spin] = 0 if is_done else self._staying[spin] + 1
            if is_done:
                return True
        return any(fresh.integer(check.pending) == 0 for check in spin.abort_checks)

    def unsatisfied(self, party: Party, spin: SpinLoop, poll: Poll, pollers: int) -> list[Polling]:
        return [
            polling
            for threads, lane in self._alike(party, spin, poll, pollers)
            for turn in self._turns(lane, poll)
            if (polling := self._read(party, threads, turn, spin, poll))
        ]

    @staticmethod
    def _turns(lane: Lane, poll: Poll) -> Iterator[Lane]:
        if not poll.sweep:
            yield lane
            return
        lane.holders = {node: at for node, at in lane.holders.items() if not node.flags & x.CARRIED}
        for turn, _ in turns(lane.kernel.program, poll.sweep, lane, [poll.address], _MAX_SWEPT):
            yield turn

    def _alike(self, party: Party, spin: SpinLoop, poll: Poll, pollers: int) -> Iterator[tuple[int, Lane]]:
        """Threads that wait for the same, with one of them. A warp whose first and last lane agree is taken as one."""

        def lane_of(thread: int) -> Lane:
            return party.lane(thread, spin.loop)

        roots = [poll.address, *_fixed_parts(poll)]
        if not any(root.flags & ~_BY_CTA for root in roots) or not pollers & pollers - 1:
            yield pollers, lane_of(next(set_bits(pollers)))
            return
        for threads in filter(None, (pollers & warp_mask(warp) for warp in party.warps)):
            first, last = lane_of(next(set_bits(threads))), lane_of(threads.bit_length() - 1)
            if all(first.integer(root) == last.integer(root) or last.integer(root) is None for root in roots):
                yield threads, first
            else:
                yield from ((1 << thread, lane_of(thread)) for thread in set_bits(threads))

    def _read(self, party: Party, threads: int, lane: Lane, spin: SpinLoop, poll: Poll) -> Polling | None:
        key = (poll, party.launch, *map(lane.integer, _fixed_parts(poll)))
        goal = self._goals.get(key) or self._goals.setdefault(key, Goal(poll, lane))
        kind, address = poll.access.space, lane.integer(poll.address)
        address = address & SHARED_OFFSET_MASK if kind == "shared" and address is not None else address
        observed, origin = None if address is None else lane.read(kind, address, poll.access.size), "memory"
        if observed is None and poll.access.kind != "try-wait":
            observed, origin = _last_polled(party.lane(lane.thread.number), spin, poll)
        if observed is not None and goal.is_met_by(observed):
            if origin != "earlier-register":
                return None
            observed = None  # what the register held before the first poll
        return Polling(
            party,
            threads,
            lane,
            spin,
            poll,
            goal,
            lane.space(kind),
            address,
            observed,
            None if observed is None else origin,
        )


def _last_polled(lane: Lane, spin: SpinLoop, poll: Poll) -> tuple[int | None, str]:
    """The poll's own register, unless something has overwritten it since."""
    program, words, origin = lane.kernel.program, [], "register"
    for word in range(len(poll.access.results)):
        results = [twin.results[word] for twin in poll.twins]

        def is_result(node: Expr, results: list[Expr] = results) -> bool:
            return node in results or (node.op == "select" and any(arm in results for arm in node.args[1:]))

        held = next((node for node in lane.holders if is_result(node)), None)
        if held is None:
            carried = (
                node for node in lane.holders if node.op == "carried" and node.detail[0] == spin.loop.header.start
            )
            held, origin = (
                next((node for node in carried if is_result(program.next_value(node, spin.loop))), None),
                "earlier-register",
            )
        words.append(None if held is None else lane.held(held))
    known = [word for word in words if word is not None]
    return (sum(word << 32 * at for at, word in enumerate(known)) if len(known) == len(words) else None), origin


def may_meet_any(goals: list[Goal], values: Any) -> Any:
    distinct, where = np.unique(values, return_inverse=True)
    met = np.zeros(len(distinct), bool)
    exact = [goal.expected for goal in goals if goal.relation == "==" and goal.expected is not None]
    met |= np.isin(distinct, np.array(exact, np.uint64))
    for goal in goals:
        if goal.relation != "==" or goal.expected is None:
            met |= True if goal.bits > 64 else goal.may_be_met_by(distinct)
    return met[where]
