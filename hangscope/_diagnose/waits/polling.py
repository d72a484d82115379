"""What each thread in a spin loop polls, and what it finds there."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hangscope._diagnose.threads.lane import Lane
from hangscope._diagnose.threads.party import Party, warp_mask
from hangscope._diagnose.threads.roster import Roster
from hangscope._diagnose.waits.goal import Goal, fixed_parts
from hangscope._sass import expression as x
from hangscope._sass.abi import WINDOW_OFFSET_MASK
from hangscope._sass.evaluate import turns
from hangscope._sass.expression import Expr
from hangscope._sass.spin import Poll, SpinLoop
from hangscope._snapshot.model import GLOBAL, Dim3, Space, Thread, set_bits

_MAX_SWEPT = 256
_ENOUGH_STAYING, _TEACHERS = 64, 4
_MOST_LISTED = 2048  # polls; of any more, one stands for those of its neighbours
_WIDEST_SPAN = 2**16  # bytes of a CTA's flags that are read in one piece
_BY_CTA = x.PARAMETER | x.CTA


@dataclass(frozen=True, eq=False)
class Polling:
    """One unsatisfied poll, by threads of one CTA."""

    threads: int
    lane: Lane  # one of them
    spin: SpinLoop
    poll: Poll
    goal: Goal
    space: Space
    address: int | None
    observed: int | None
    observed_from: str | None  # memory, register, or earlier-register for one that may not have been polled into yet
    stands_for_others: bool = False  # some of its threads poll other addresses
    seen_at: int | None = None  # the site of the read, where a run saw it made by a twin of the poll

    @property
    def site(self) -> int:
        return self.poll.access.site if self.seen_at is None else self.seen_at

    @property
    def cta(self) -> Dim3:
        return self.lane.thread.cta


class PollReader:
    """Reads the polls of a whole capture. Threads that wait for the same share one goal."""

    def __init__(self) -> None:
        self._staying: Counter[SpinLoop] = Counter()
        self._goals: dict[tuple[object, ...], Goal] = {}
        self._listed = 0

    @property
    def has_many(self) -> bool:
        return self._listed > _MOST_LISTED

    def is_leaving(self, party: Party, spin: SpinLoop) -> bool:
        """Its last poll has succeeded, or it was told to abort."""
        lane = party.lane()
        # Each look costs a live read. Where so many in a row stay, only a lock can still have one that has won.
        if self._staying[spin] < _ENOUGH_STAYING or any(map(lane.kernel.is_lock, spin.polls)):
            is_done = lane.integer(lane.kernel.continues(spin.loop)) == 0
            self._staying[spin] = 0 if is_done else self._staying[spin] + 1
            if is_done:
                return True
        return is_told_to_abort(party, spin)

    def unsatisfied(self, roster: Roster, party: Party, spin: SpinLoop, poll: Poll) -> list[Polling]:
        """From the code and the registers."""
        pollers = _pollers(roster, party, poll)
        if not pollers:
            return []
        if self.has_many and poll.address.flags & ~_BY_CTA:
            return self._one_for_all(roster, party.but(threads=pollers), spin, poll)
        return [
            polling
            for threads, lane in _alike(party, spin, poll, pollers)
            for turn in _sweep(lane, poll)
            if (polling := self.read(threads, turn, spin, poll))
        ]

    def _one_for_all(self, roster: Roster, party: Party, spin: SpinLoop, poll: Poll) -> list[Polling]:
        goal = self._goal(poll, party.lane(fresh_in=spin.loop))
        threads = party.threads & ~_satisfied_at_once(roster, party, poll, goal)
        lane = party.lane(next(set_bits(threads)), spin.loop) if threads else None
        polling = lane and self.read(threads, next(_sweep(lane, poll)), spin, poll)
        return [replace(polling, stands_for_others=True)] if polling else []

    def _goal(self, poll: Poll, lane: Lane) -> Goal:
        key = (poll, lane.launch, *map(lane.integer, fixed_parts(poll)))
        return self._goals.get(key) or self._goals.setdefault(key, Goal(poll, lane))

    def read(
        self, threads: int, lane: Lane, spin: SpinLoop, poll: Poll, at: tuple[Space, int] | None = None
    ) -> Polling | None:
        """None if it is satisfied. `at` is where a run has seen it read."""
        goal = self._goal(poll, lane)
        space, address = at or (lane.space(poll.access.space), lane.integer(poll.address))
        address = address & WINDOW_OFFSET_MASK if space.kind == "shared" and address is not None else address
        observed, origin = None, "memory"
        if address is not None and space.kind != "local":
            observed = lane.launch.snapshot.read_integer(space, address, poll.access.size)
        if observed is None and poll.access.kind != "try-wait":
            observed, origin = _last_polled(lane.as_captured(), spin, poll)
        if observed is not None and goal.is_met_by(observed):
            if origin != "earlier-register":
                return None
            observed = None  # what the register held before the first poll
        self._listed += 1
        return Polling(threads, lane, spin, poll, goal, space, address, observed, None if observed is None else origin)


def learn_constants(roster: Roster) -> None:
    """Where the parameters are absent, from the registers of a few spinning threads; first those that have some."""
    spinning = [(party, party.spin) for party in roster.parties if party.spin]
    known = roster.launch.snapshot.lane_registers
    spinning.sort(key=lambda pair: Thread(roster.launch.number, pair[0].cta, pair[0].first_thread) not in known)
    one_in_each_loop = {spin: (party, spin) for party, spin in reversed(spinning)}
    for party, spin in [*one_in_each_loop.values(), *spinning[:_TEACHERS]]:
        lane = party.lane(fresh_in=spin.loop)
        for poll in spin.polls:
            lane.infer_constants(poll.address, fixed_parts(poll))


def is_told_to_abort(party: Party, spin: SpinLoop) -> bool:
    return any(party.lane(fresh_in=spin.loop).integer(check.pending) == 0 for check in spin.abort_checks)


def makes_the_read(roster: Roster, party: Party, poll: Poll) -> bool:
    return bool(_pollers(roster, party, poll))


def _pollers(roster: Roster, party: Party, poll: Poll) -> int:
    if poll.executes is x.TRUE or not party.position:
        return party.threads
    mask = roster.population(party.position.kernel).may_hold(poll.executes)
    return party.threads & roster.census.threads_in(mask, party.cta)


def _sweep(lane: Lane, poll: Poll) -> Iterator[Lane]:
    if not poll.sweep:
        yield lane
        return
    lane.holders = {node: at for node, at in lane.holders.items() if not node.flags & x.CARRIED}
    for turn, _ in turns(lane.kernel.program, poll.sweep, lane, [poll.address], _MAX_SWEPT):
        yield turn


def _alike(party: Party, spin: SpinLoop, poll: Poll, pollers: int) -> Iterator[tuple[int, Lane]]:
    """Threads that wait for the same, with one of them. A warp whose first and last lane agree is taken as one."""

    def lane_of(thread: int) -> Lane:
        return party.lane(thread, spin.loop)

    roots = [poll.address, *fixed_parts(poll)]
    if not any(root.flags & ~_BY_CTA for root in roots) or not pollers & pollers - 1:
        yield pollers, lane_of(next(set_bits(pollers)))
        return
    for threads in filter(None, (pollers & warp_mask(warp) for warp in party.warps)):
        first, last = lane_of(next(set_bits(threads))), lane_of(threads.bit_length() - 1)
        if all(first.integer(root) == last.integer(root) or last.integer(root) is None for root in roots):
            yield threads, first
        else:
            yield from ((1 << thread, lane_of(thread)) for thread in set_bits(threads))


def _satisfied_at_once(roster: Roster, party: Party, poll: Poll, goal: Goal) -> int:
    """The party's threads whose own flags hold the awaited value, where the code alone gives their addresses."""
    size, row = poll.access.size, roster.census.row_of[party.cta]
    if poll.access.space != "global" or size > 8 or any(part.flags & ~_BY_CTA for part in fixed_parts(poll)):
        return 0
    assert party.position
    population = roster.population(party.position.kernel)
    numbers, known = population.everywhere(population.value(poll.address))
    threads = np.flatnonzero(roster.census.unpack(roster.census.row_words(party.threads)[None])[0] & known[row])
    addresses = numbers[row, threads]
    first, span = (int(addresses.min()), int(np.ptp(addresses)) + size) if len(threads) else (0, 0)
    data = party.launch.snapshot.read(GLOBAL, first, span) if 0 < span <= _WIDEST_SPAN and not span % size else None
    if not data:
        return 0
    values = np.frombuffer(data, f"<u{size}")[(addresses - np.uint64(first)) // np.uint64(size)].astype(np.uint64)
    is_met = np.broadcast_to(goal.may_be_met_by(values), len(values))
    return sum(1 << thread for thread in threads[is_met].tolist())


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
