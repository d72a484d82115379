"""A word of memory that threads wait on, and the threads that could still end their wait."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.arrivals import Arrivals
from hangscope._diagnose.graph import AnyOf, Node
from hangscope._diagnose.party import Party
from hangscope._diagnose.polling import Goal, Polling, as_results, may_meet_any
from hangscope._diagnose.roster import UNSTARTED, Roster
from hangscope._diagnose.verdict import Verdict
from hangscope._diagnose.writers import Writing
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.awaited import awaited_by
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import tests_in
from hangscope._snapshot.model import Dim3

_TRUST = ("memory", "register", "earlier-register", None)


@dataclass
class Gate:
    """A counter whose last arrival writes the polled flag, as in a sense-reversing barrier."""

    increment: Access
    address: int | None
    needed: int | None


class Word(AnyOf):
    def __init__(self, roster: Roster, first: Polling) -> None:
        super().__init__()
        self.roster, self.first = roster, first
        self.kernel: Kernel = first.lane.kernel
        self.poll, self.address = first.poll, first.address
        self.pollings: list[Polling] = []
        self.writings: list[Writing] = []
        self.gate_writings: list[Writing] = []
        self.neighbours: list[Roster] = []  # the grids on its device
        self.verdict: Verdict | None = None
        self.arrivals: Arrivals | None = None

    def blames(self) -> list[Node]:
        return self.verdict.blames if self.verdict else []

    @cached_property
    def reading(self) -> Polling:
        """The most trustworthy reading; of registers, the highest, which is the latest for a counter."""
        return min(self.pollings, key=lambda polling: (_TRUST.index(polling.observed_from), -(polling.observed or 0)))

    @cached_property
    def goals(self) -> list[Goal]:
        return list(dict.fromkeys(polling.goal for polling in self.pollings))

    @cached_property
    def waiting_ctas(self) -> set[tuple[int, Dim3]]:
        return {(polling.party.launch.number, polling.party.cta) for polling in self.pollings}

    @cached_property
    def gate(self) -> Gate | None:
        found = self.kernel.gate_of(self.poll)
        if not found:
            return None
        increment, condition = found
        lane, needed = self.first.lane, None
        for test, wanted in tests_in(condition).items():
            awaited = awaited_by(increment, x.negate(test) if wanted else test)
            if awaited.whole and awaited.target and (last := lane.integer(awaited.target)) is not None:
                needed = (last + 1 + (awaited.relation == ">")) & 0xFFFFFFFF
        return Gate(increment, lane.integer(increment.address) if increment.address else None, needed)

    @property
    def counts_at_gate(self) -> bool:
        return bool(self.gate_writings)

    @property
    def is_ticket(self) -> bool:
        """The awaited value is a number that the waiter drew from another counter."""
        drawn = {
            write.results[0]
            for write in self.kernel.writes
            if write.increments and write.results and write.address is not self.poll.address
        }
        return self.poll.awaited.relation == "==" and not drawn.isdisjoint(x.walk(self.poll.pending))

    @cached_property
    def is_overshot(self) -> bool:
        """Every waiter wants a value that the word has passed."""
        return all(self.has_passed(goal) for goal in self.goals)

    def has_passed(self, goal: Goal) -> bool:
        observed = self.reading.observed
        if observed is None or goal.relation != "==" or goal.expected is None:
            return False
        distance = x.signed((observed - goal.expected) % (1 << goal.bits), goal.bits)
        return distance < 0 if self.counts_down else distance > 0

    @cached_property
    def counts_down(self) -> bool:
        steps = [writing for writing in self.writings if writing.access.increments]
        return bool(steps) and all(map(_subtracts, steps))

    def helpful(self, writing: Writing, goals: list[Goal] | None = None) -> NDArray[np.bool_]:
        """Those whose write could end a wait."""
        access, everyone = writing.access, np.ones(len(writing.threads), bool)
        if access.increments:
            return everyone & (not self.is_overshot or access.operation != "ADD" or self._may_go_back(writing))
        replaces = access.kind == "store" or access.operation in ("EXCH", "CAS")
        if not replaces or access.size != self.poll.access.size or writing.values is None:
            return everyone
        met: NDArray[np.bool_] = may_meet_any(goals or self.goals, writing.values)
        return met

    def _may_go_back(self, writing: Writing) -> bool:
        return writing.values is None or bool((writing.values >> 8 * writing.access.size - 1).any()) != self.counts_down

    def still_to_come(self, writing: Writing) -> NDArray[np.bool_]:
        """Those that may yet run it, without first waiting in vain on this very word."""
        ahead, kernel, observed = writing.ahead(), writing.kernel, self.reading.observed
        for poll, reads in kernel.waits_before(writing.access) if observed is not None and ahead.any() else ():
            population = writing.roster.population(kernel)
            pending = population.supposing(as_results(poll, observed)).value(poll.pending)
            blocked = np.logical_not(np.broadcast_to(pending.may_be(False), writing.roster.census.shape))
            held_up = blocked[np.divmod(writing.threads, writing.roster.census.width)]
            ahead = ahead & (writing.ahead(reads) | ~held_up | self._is_leaving(writing))
        return ahead

    @staticmethod
    def _is_leaving(writing: Writing) -> NDArray[np.bool_]:
        leaving = [
            index
            for index in np.unique(writing.status).tolist()
            if index >= 0 and writing.roster.parties[index].is_leaving
        ]
        return np.isin(writing.status, leaving)

    @cached_property
    def rescuers(self) -> list[tuple[Writing, NDArray[np.bool_]]]:
        return [(writing, self.helpful(writing) & self.still_to_come(writing)) for writing in self.writings]

    @cached_property
    def live_rescuers(self) -> list[Party]:
        return list(dict.fromkeys(party for writing, chosen in self.rescuers for party in parties_of(writing, chosen)))

    def is_elsewhere(self, party: Party) -> bool:
        """Its CTA is not one of those that wait here."""
        return (party.launch.number, party.cta) not in self.waiting_ctas


def _subtracts(writing: Writing) -> bool:
    access, values = writing.access, writing.values
    negative = values is not None and bool((values >> 8 * access.size - 1).all())
    return access.operation == "DEC" or (access.operation == "ADD" and negative)


def parties_of(writing: Writing, chosen: Any) -> list[Party]:
    return [writing.roster.parties[index] for index in np.unique(writing.status[chosen]).tolist() if index >= 0]


def has_unstarted(writing: Writing, chosen: Any) -> bool:
    return bool((writing.status[chosen] == UNSTARTED).any())
