"""A word of memory that threads wait on, and the threads that could still end their wait."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.threads.party import Party
from hangscope._diagnose.threads.roster import Roster
from hangscope._diagnose.waits.goal import Goal, as_results, may_meet_any
from hangscope._diagnose.waits.polling import Polling
from hangscope._diagnose.waits.writers import Writers, Writing
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.arithmetic import MASK32
from hangscope._sass.awaited import awaited_by
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import Poll, tests_in
from hangscope._snapshot.model import Dim3

_TRUST = ("memory", "register", "earlier-register", None)


@dataclass(frozen=True)
class Gate:
    """A counter whose last arrival writes the polled flag, as in a sense-reversing barrier."""

    increment: Access
    address: int | None
    before_the_last: int | None  # what that arrival finds there


def gate_of(polling: Polling) -> Gate | None:
    lane = polling.lane
    found = lane.kernel.gate_of(polling.poll)
    if not found:
        return None
    increment, condition = found
    tests = (x.negate(test) if wanted else test for test, wanted in tests_in(condition).items())
    awaited = [awaited_by(increment, test) for test in tests if increment.results[0] in x.walk(test)]
    if all(test.relation in ("<", "<=", "!=") for test in awaited):  # many pass, as when tickets are indices
        return None
    last = None
    for test in (test for test in awaited if test.whole):
        if test.target and (value := lane.integer(test.target)) is not None:
            last = value + (test.relation == ">")
    return Gate(increment, lane.integer(increment.address) if increment.address else None, last)


@dataclass(frozen=True, eq=False)
class Word:
    """One polled address, with all that poll it."""

    roster: Roster  # of the first of them
    pollings: list[Polling]
    writers: Writers
    gate: Gate | None
    gate_writers: Writers

    @property
    def first(self) -> Polling:
        return self.pollings[0]

    @property
    def kernel(self) -> Kernel:
        return self.first.lane.kernel

    @property
    def poll(self) -> Poll:
        return self.first.poll

    @property
    def address(self) -> int | None:
        return self.first.address

    @cached_property
    def reading(self) -> Polling:
        """The most trustworthy reading; of registers, the highest, which is the latest for a counter."""
        return min(self.pollings, key=lambda polling: (_TRUST.index(polling.observed_from), -(polling.observed or 0)))

    @cached_property
    def goals(self) -> list[Goal]:
        return list(dict.fromkeys(polling.goal for polling in self.pollings))

    @cached_property
    def waiting_ctas(self) -> set[tuple[int, Dim3]]:
        return {(polling.lane.launch.number, polling.cta) for polling in self.pollings}

    @cached_property
    def counts_at_gate(self) -> bool:
        """The write that would end the wait is the gate's to make, and there is one gate for each such word."""
        if not self.gate or not self.gate_writers.writings:
            return False
        increment = self.gate.increment
        if (increment.address or x.ZERO).flags & ~self.poll.address.flags & x.CTA:
            return False
        own = (writing for writing in self.writers.writings if writing.kernel is self.kernel)
        gated = (
            writing for writing in own if increment.results[0] in x.walk(*self.kernel.conditions_for(writing.access))
        )
        return any(self.helpful(writing).any() for writing in gated)

    @cached_property
    def directions(self) -> set[int]:
        """In which its increments move it."""
        return {writing.direction for writing in self.writers.increments}

    @property
    def is_ticket(self) -> bool:
        """The awaited value is a number that the waiter drew from another counter."""
        others = (write for write in self.kernel.writes if write.address is not self.poll.address)
        drawn = {write.results[0] for write in others if write.increments and write.results}
        used = x.walk(self.poll.pending, into=lambda node: node.op != "load")
        return self.poll.awaited.relation == "==" and not drawn.isdisjoint(used)

    @cached_property
    def is_lock(self) -> bool:
        """Someone waits to take it, or it is a reader lock: claimed by one, and counted up and down by others."""
        known = (poll for spin in self.kernel.spin_loops for poll in spin.polls if poll.address is self.poll.address)
        if any(map(self.kernel.is_lock, {*known, *(polling.poll for polling in self.pollings)})):
            return True
        same = (found for found in self.kernel.program.accesses if found.address is self.poll.address)
        return -1 in self.directions and any(
            found.operation in ("CAS", "OR") and not found.only_reads for found in same
        )

    def has_passed(self, goal: Goal) -> bool:
        """The waiter wants a value that the word has left behind."""
        observed = self.reading.observed
        if observed is None or goal.relation != "==" or goal.expected is None or len(self.directions) > 1:
            return False
        if any(map(_comes_round, self.writers.increments)):
            return False
        distance = x.signed((observed - goal.expected) % (1 << goal.bits), goal.bits)
        return distance < 0 if -1 in self.directions else distance > 0

    def helpful(self, writing: Writing, goals: list[Goal] | None = None) -> NDArray[np.bool_]:
        """Those whose write could end a wait."""
        access, everyone = writing.access, np.ones(len(writing.threads), bool)
        if access.increments:
            only_goes_on = access.operation == "ADD" and writing.amounts is not None
            leads_away = all(self.has_passed(goal) or _is_against(goal, writing) for goal in self.goals)
            return everyone & (not only_goes_on or not leads_away)
        replaces = access.kind == "store" or access.operation in ("EXCH", "CAS")
        if not replaces or access.size != self.poll.access.size or writing.values is None:
            return everyone
        met: NDArray[np.bool_] = may_meet_any(goals or self.goals, writing.values)
        return met

    def _still_to_come(self, writing: Writing) -> NDArray[np.bool_]:
        """Those that may yet run it, without first waiting in vain on this very word."""
        ahead, kernel, observed, roster = writing.ahead(), writing.kernel, self.reading.observed, writing.roster
        is_known = observed is not None and (writing.certain or not _varies(writing.access))
        for poll, reads in kernel.waits_before(writing.access) if is_known and ahead.any() else ():
            pending = roster.population(kernel).supposing(as_results(poll.access, observed)).value(poll.pending)
            passes = np.broadcast_to(pending.may_be(False), roster.census.shape)
            is_held = ~passes[np.divmod(writing.threads, roster.census.width)] & ~np.isin(
                writing.status, roster.leaving
            )
            ahead = ahead & (writing.ahead(reads) | ~is_held)
        return ahead

    @cached_property
    def rescuers(self) -> list[tuple[Writing, NDArray[np.bool_]]]:
        """For each writing, the threads that could still end a wait by it."""
        return [(writing, self.helpful(writing) & self._still_to_come(writing)) for writing in self.writers.writings]

    @cached_property
    def live_rescuers(self) -> list[Party]:
        return list(dict.fromkeys(party for writing, chosen in self.rescuers for party in parties_of(writing, chosen)))

    def is_elsewhere(self, party: Party) -> bool:
        """Its CTA is not one of those that wait here."""
        return (party.launch.number, party.cta) not in self.waiting_ctas


def _comes_round(writing: Writing) -> bool:
    """atomicInc and atomicDec start again at their limit."""
    return writing.access.operation != "ADD" and (writing.values is None or writing.values.min() < MASK32)


def _is_against(goal: Goal, writing: Writing) -> bool:
    return goal.expected is not None and goal.relation == (">=" if writing.direction < 0 else "<=")


def _varies(access: Access) -> bool:
    return bool(access.address and access.address.flags & x.CARRIED)


def parties_of(writing: Writing, chosen: Any) -> list[Party]:
    return [writing.roster.parties[index] for index in sorted(set(writing.status[chosen].tolist())) if index >= 0]
