"""Finds spin loops: those whose exit depends on a read of memory that the loop itself does not move on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial, reduce

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.awaited import Awaited, awaited_by
from hangscope._sass.bounds import Bound, ends_soon, find_bound
from hangscope._sass.expression import Expr, make
from hangscope._sass.flow import Block, Loop
from hangscope._sass.logic import ALWAYS, NEVER, Logic, TooComplex, tests_in
from hangscope._sass.program import Program
from hangscope._sass.screen import LONGEST_WEAK_LOOP, may_spin
from hangscope._sass.steady import SteadyState

__all__ = ["Bound", "Poll", "SpinLoop", "find_spin_loops", "may_spin", "tests_in"]

_MAX_BLOCKS = 2000
# These leave memory as their first turn did, whatever they find.
_IDEMPOTENT = frozenset({"CAS", "EXCH", "OR", "AND", "MIN", "MAX"})


@dataclass(eq=False)
class Poll:
    """A read on which a spin loop's exit depends."""

    access: Access
    address: Expr
    pending: Expr  # true while this poll keeps the thread in the loop
    executes: Expr  # true in the threads that make the read
    awaited: Awaited
    alone: bool  # ends the loop without help from the loop's other polls
    twins: list[Access]  # the loop's reads of this address, this one included
    sweep: Loop | None = None  # an inner loop that takes it over several addresses


@dataclass(eq=False)
class SpinLoop:
    """A loop that waits on memory."""

    loop: Loop
    polls: list[Poll]
    collective: bool  # its threads leave together
    bound: Bound | None = None
    abort_checks: list[Poll] = field(default_factory=list)

    @property
    def is_counted(self) -> bool:
        """It gives up after some tries and carries on, so it cannot hang."""
        return bool(self.bound and self.bound.unit == "turns" and not self.bound.traps)


def find_spin_loops(program: Program) -> list[SpinLoop]:
    by_block: dict[Block, list[Access]] = {}
    for access in program.accesses:
        by_block.setdefault(program.flow.block_of[access.site], []).append(access)
    found: list[SpinLoop] = []
    claimed: set[Access] = set()
    for loop in program.flow.loops:
        if not program.is_live(loop.header) or len(loop.body) > _MAX_BLOCKS:
            continue
        accesses = sorted((access for block in loop.body for access in by_block.get(block, ())), key=lambda a: a.site)
        try:
            spin = _Recogniser(program, loop, accesses, claimed).recognise()
        except TooComplex:  # no wait has an exit condition of hundreds of tests
            continue
        if not spin:
            continue
        # Short bursts of polls inside a patient loop are one wait.
        reads = {twin for poll in spin.polls for twin in poll.twins}
        found = [inner for inner in found if not (inner.is_counted and inner.polls[0].access in reads)]
        found.append(spin)
        if not spin.is_counted:
            claimed.update(twin for poll in spin.polls + spin.abort_checks for twin in poll.twins)
    return sorted(found, key=lambda spin: spin.loop.header.start)


class _Recogniser:
    def __init__(self, program: Program, loop: Loop, accesses: list[Access], claimed: set[Access]) -> None:
        self.program, self.loop, self.claimed = program, loop, claimed
        self.reads = [access for access in accesses if access.results and self._may_poll(access)]
        self.writes = [access for access in accesses if not access.only_reads]
        self.steady = SteadyState(program, loop, self.reads, self.writes)
        self.logic = Logic()

    @staticmethod
    def _may_poll(access: Access) -> bool:
        return access.address is not None and (access.only_reads or access.operation in _IDEMPOTENT)

    def recognise(self) -> SpinLoop | None:
        candidates = self._candidates()
        if not candidates:
            return None
        stays = self.steady.settle(self.program.continues(self.loop))
        used = self.steady.polls_in(stays)
        polls = [poll for read in candidates if used & set(read.results) and (poll := self._poll(read, stays))]
        if not polls:
            return None
        aborts = [poll for poll in polls if poll.alone and poll.access.kind == "load" and poll.awaited.is_flag]
        if len(aborts) == len(polls):
            aborts.remove(max(aborts, key=self._likeness_to_a_wait))
        waits = [poll for poll in polls if poll not in aborts]
        spin = SpinLoop(
            self.loop,
            waits,
            self.steady.uses_other_threads,
            find_bound(self.steady, self.logic, stays, [poll.pending for poll in polls]),
            aborts,
        )
        return None if spin.is_counted and not any(poll.access.strong for poll in waits) else spin

    def _candidates(self) -> list[Access]:
        reads = [read for read in dict.fromkeys(self.steady.first_read.values()) if read not in self.claimed]
        size = sum(len(block.instructions) for block in self.loop.body)
        return [read for read in reads if read.strong or size <= LONGEST_WEAK_LOOP]

    def _poll(self, read: Access, stays: Expr) -> Poll | None:
        assert read.address
        twins = [twin for twin, first in self.steady.first_read.items() if first is read]
        sweep = self._sweep(read.address)
        if sweep is self.loop:
            return None
        results, logic = set(read.results), self.logic
        waits = logic.of(stays)
        own = [test for test in logic.tests(waits) if self.steady.polls_in(test) & results]
        if not read.strong and any(self._reads_strongly(test) for test in own):
            return None  # the awaited value, loaded afresh
        for carried in dict.fromkeys(node for root in (read.address, *own) for node in self.steady.carried_in(root)):
            waits = logic.both(waits, logic.of(self.steady.unchanged(carried)))
        for mover in self._movers(read, twins):
            # What is left are the turns in which the polled value rules that write out.
            runs = logic.of(self.steady.settle(self._executes(mover))) if read.strong and waits else ALWAYS
            waits = logic.both(waits, logic.opposite(logic.for_some(runs, self._other_tests(runs, results))))
        waits, alone = self._narrow(waits, results, tests_in(stays))
        pending = logic.as_expression(waits)
        if not self.steady.polls_in(pending) & results or self._changes_each_turn(pending):
            return None
        executes = reduce(partial(make, "or"), map(self._executes, twins))
        return Poll(read, read.address, pending, executes, awaited_by(read, pending), alone, twins, sweep)

    def _executes(self, access: Access) -> Expr:
        return make("and", self.program.reaches(self.loop, self.program.flow.block_of[access.site]), access.guard)

    def _other_tests(self, condition: int, results: set[Expr]) -> list[Expr]:
        return [test for test in self.logic.tests(condition) if not self.steady.polls_in(test) & results]

    def _narrow(self, waits: int, results: set[Expr], leanings: dict[Expr, bool]) -> tuple[int, bool]:
        """Lets the other tests fall so as to keep the thread in the loop, short of leaving this poll no say."""
        alone = True
        for test in self._other_tests(waits, results):
            leaning = leanings.get(test, True)
            sides = [self.logic.given(waits, test, holds) for holds in (leaning, not leaning)]
            options = [self.logic.either(*sides), *sides]
            heeding = (o for o in options if len(self._other_tests(o, results)) < len(self.logic.tests(o)))
            waits = next(heeding, NEVER)
            alone = alone and (waits == options[0] or not self.steady.polls_in(test))
        return waits, alone

    def _reads_strongly(self, test: Expr) -> bool:
        return any(node.op == "load" and node.detail.strong for node in self.steady.polls_in(test))

    def _changes_each_turn(self, test: Expr) -> bool:
        return self.steady.draws_a_ticket(test) or self.steady.reads_the_clock(test)

    def _movers(self, read: Access, twins: list[Access]) -> Iterator[Access]:
        """The loop's own writes that may change the polled word."""
        assert read.address
        for twin in twins:
            # A retry hands back what it read; a lock offers the same every time.
            offered = twin.compare or twin.value
            if offered and (self.steady.polls_in(offered) or self.steady.carried_in(offered)):
                yield twin
        for write in self.writes:
            if write not in twins and write.space == read.space and write.kind in ("store", "atomic"):
                difference = x.linear_form(x.subtract(make("low", write.address or x.ZERO), make("low", read.address)))
                if difference == ({}, 0) or (not read.strong and difference[0]):
                    yield write

    def _sweep(self, address: Expr) -> Loop | None:
        """The inner loop that steps the address; this very loop if something else in it does."""
        sweep = None
        for node in self.steady.leaves(address):
            if node.op == "load" and node.detail.strong and self.steady.inside(node.detail.site):
                return self.loop
            if node.op in ("opaque", "clock") and self.steady.inside(node.detail[0]) and not node.args:
                return self.loop
            if node.op == "carried" and not self.steady.is_carried(node) and self.steady.inside(node.detail[0]):
                sweep = self.program.header_of(node).loop
                start = self.program.initial_value(node)
                if start.flags & x.LOAD or any(
                    self.steady.inside(n.detail[0]) for n in x.walk(start) if n.op == "carried"
                ):
                    return self.loop
        return sweep

    def _likeness_to_a_wait(self, poll: Poll) -> tuple[int, ...]:
        """Of several flags, the awaited one is read on every turn, was tried before, and is the CTA's own."""
        block = self.program.flow.block_of[poll.access.site]
        tried = any(
            access.address is poll.address and access.only_reads and 0 < self.loop.header.start - access.site < 64
            for access in self.program.accesses
        )
        on_every_turn = not poll.executes.flags & (x.CARRIED | x.CLOCK)
        gives_up = any(
            ends_soon(target, ("exit", "trap")) for target in block.successors if target not in self.loop.body
        )
        gives_up = gives_up or block.end in ("exit", "trap")
        indexed = bool(poll.address.flags & (x.CTA | x.THREAD))
        return on_every_turn, tried, indexed, poll.access.strong, not gives_up, -poll.access.site
