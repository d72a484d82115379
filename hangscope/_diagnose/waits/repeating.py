"""Says what threads wait for from the reads that a run saw them repeat, whether or not the matcher knows their loop."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial, reduce

from hangscope._diagnose.forward.outcome import Repetition, SteadyRead
from hangscope._diagnose.threads.lane import Lane
from hangscope._diagnose.threads.party import Party, warps_of
from hangscope._diagnose.waits.goal import as_results
from hangscope._diagnose.waits.polling import Polling, PollReader
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.awaited import awaited_by
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Loop
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import Poll, SpinLoop, tests_in
from hangscope._snapshot.model import set_bits

_PATIENCE = frozenset({"MEMBAR", "CCTL", "NANOSLEEP"})
_MOST_WORDS_OF_A_WALK = 32


class RepeatedPolls:
    """The polls of one CTA. Warps that go round together share them."""

    def __init__(self, reader: PollReader, mates: list[Party]) -> None:
        self._reader, self._mates = reader, mates
        self._read: dict[tuple[SteadyRead, Poll], Polling | None] = {}

    def awaited(self, kernel: Kernel, repetition: Repetition) -> list[Polling]:
        """Empty for a loop that waits for nothing, and so is endless."""
        spin, reads = kernel.spin_loop_of(repetition.loop), [read for read in repetition.reads if not read.is_own]
        if not spin and _searches(kernel, reads):
            return []
        if spin and (known := self._recognised(spin, reads)):
            return known
        # A loop that takes one from a count and puts it back waits for that count.
        taken = [read for read in repetition.reads if read.access.increments]
        return self._improvised(kernel, repetition, _polled(kernel, repetition.loop, reads) or taken)

    def _recognised(self, spin: SpinLoop, reads: list[SteadyRead]) -> list[Polling]:
        polls = {twin: poll for poll in spin.polls for twin in poll.twins}
        pollings = self._pollings(spin, ((read, polls[read.access]) for read in reads if read.access in polls))
        made = {read.access for read in reads}
        sites = {poll: next(twin.site for twin in poll.twins if twin in made) for poll in {at.poll for at in pollings}}
        return [at if at.poll.access in made else replace(at, seen_at=sites[at.poll]) for at in pollings]

    def walked(self, kernel: Kernel, repetition: Repetition) -> list[Polling]:
        """Of an endless loop, some of the words that it reads: a write to one might end it."""
        reads = [read for read in repetition.reads if not read.is_own]
        return self._improvised(kernel, repetition, reads[:: len(reads) // _MOST_WORDS_OF_A_WALK + 1], as_flags=True)

    def _improvised(
        self, kernel: Kernel, repetition: Repetition, reads: list[SteadyRead], as_flags: bool = False
    ) -> list[Polling]:
        loop, pairs = repetition.loop, []
        for read in reads:
            lane = self._poller(read).lane(next(set_bits(read.threads)), loop)
            value = lane.launch.snapshot.read_integer(read.space, read.address, read.access.size) or 0
            pending = _stays_at(read.access, value) if as_flags else _pending(lane, loop, read.access, value)
            pairs.append((read, _poll_of(read.access, pending)))
        spin = kernel.spin_loop_of(loop) or _loop_of(loop)
        return self._pollings(spin, pairs)

    def _poller(self, read: SteadyRead) -> Party:
        return next(mate for mate in self._mates if mate.threads & read.threads & -read.threads)

    def _pollings(self, spin: SpinLoop, pairs: Iterable[tuple[SteadyRead, Poll]]) -> list[Polling]:
        found: dict[object, Polling] = {}
        for read, poll in pairs:
            key = (poll, *warps_of(read.threads)) if self._reader.has_many else (read, poll)
            if key in found:
                found[key] = replace(found[key], threads=found[key].threads | read.threads, stands_for_others=True)
            elif polling := self._polling(spin, read, poll):
                found[key] = polling
        return list(found.values())

    def _polling(self, spin: SpinLoop, read: SteadyRead, poll: Poll) -> Polling | None:
        if (read, poll) not in self._read:
            lane = self._poller(read).lane(next(set_bits(read.threads)), spin.loop)
            self._read[read, poll] = self._reader.read(read.threads, lane, spin, poll, (read.space, read.address))
        return self._read[read, poll]


def _polled(kernel: Kernel, loop: Loop, reads: list[SteadyRead]) -> list[SteadyRead]:
    """Those that a programmer would call polls. A plain load is one only where the loop sleeps or fences."""
    spin = kernel.spin_loop_of(loop)
    checks = {twin for check in (spin.abort_checks if spin else ()) for twin in check.twins}
    reads = [read for read in reads if read.access not in checks]
    tested = [read for read in reads if _tests_of(kernel, loop, read.access)] or reads
    marked = [read for read in tested if read.access.strong or read.space.kind == "shared"]
    return tested if not marked and (spin or _is_patient(loop)) else marked


def _searches(kernel: Kernel, reads: list[SteadyRead]) -> bool:
    """It walks over words that it reads as data, or that it would claim: a list, or the slots of a hash table."""
    claimed = {found.address for found in kernel.program.accesses if found.operation == "CAS"}
    seen: dict[Access, int] = {}
    for read in reads:
        if seen.get(read.access, 0) & read.threads and (not read.access.strong or read.access.address in claimed):
            return True
        seen[read.access] = seen.get(read.access, 0) | read.threads
    return False


def _is_patient(loop: Loop) -> bool:
    return any(found.opcode in _PATIENCE for block in loop.body for found in block.instructions)


@lru_cache(maxsize=1024)
def _tests_of(kernel: Kernel, loop: Loop, access: Access) -> list[Expr]:
    """The loop's branch tests that look at what this read finds."""
    blocks = sorted(filter(kernel.program.is_live, loop.body), key=lambda block: block.start)
    tests = dict.fromkeys(test for block in blocks for test in tests_in(kernel.program.conditions[block]))
    return [test for test in tests if not set(access.results).isdisjoint(x.walk(test))]


def _pending(lane: Lane, loop: Loop, access: Access, value: int) -> Expr:
    """The loop goes on as it does while its tests of the word come out as they do now."""
    if access.kind == "try-wait":
        return x.negate(access.results[0])
    if access.compare:
        return x.negate(x.make("eq", access.results[0], x.make("low", access.compare)))
    supposed, tests = lane.supposing(as_results(access, value)), _tests_of(lane.kernel, loop, access)
    outcomes = [supposed.integer(test) for test in tests]
    if not tests or None in outcomes:
        return _stays_at(access, value)
    held = (test if outcome else x.negate(test) for test, outcome in zip(tests, outcomes, strict=True))
    return reduce(partial(x.make, "and"), held)


def _stays_at(access: Access, value: int) -> Expr:
    words = (x.make("eq", result, x.constant(word.number)) for result, word in as_results(access, value).items())
    return reduce(partial(x.make, "and"), words)


@lru_cache(maxsize=4096)
def _poll_of(access: Access, pending: Expr) -> Poll:
    assert access.address
    return Poll(access, access.address, pending, x.TRUE, awaited_by(access, pending), alone=True, twins=[access])


@lru_cache(maxsize=1024)
def _loop_of(loop: Loop) -> SpinLoop:
    return SpinLoop(loop, [], collective=True)
