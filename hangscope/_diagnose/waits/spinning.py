"""Splits the threads of each CTA by what they wait for in their loops: as a run saw it, or else from the code."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hangscope._diagnose.forward.outcome import Fate, Outcome, Repetition
from hangscope._diagnose.threads.endless import allocation_request, endless_loop
from hangscope._diagnose.threads.party import SYNCS, Party, State, warp_mask
from hangscope._diagnose.threads.roster import Roster
from hangscope._diagnose.waits.polling import Polling, PollReader, is_told_to_abort, makes_the_read
from hangscope._diagnose.waits.repeating import RepeatedPolls
from hangscope._sass.flow import Loop, loops_around
from hangscope._sass.spin import SpinLoop

# A timeout shorter than some seconds ends before anyone would call it a hang.
_PATIENT_TICKS = 10**10


@dataclass(frozen=True)
class Waiting:
    """What keeps a party in its loop."""

    pollings: list[Polling] = field(default_factory=list)
    ways_out: list[Polling] = field(default_factory=list)  # other words that would end the loop, such as an abort flag
    like: Party | None = None  # a party that was run in its place
    is_confirmed: bool = True  # no success can be on its way through the threads' registers
    is_undisturbed: bool = True
    is_exact: bool = True


Sorted = Iterator[tuple[Party, Waiting | None]]


def sort_out(roster: Roster, outcome: Outcome, reader: PollReader) -> tuple[Roster, dict[Party, Waiting]]:
    """The roster with its spinning and endless parties, and what each of those waits for."""
    found = [
        pair
        for cta, mates in roster.by_cta.items()
        for pair in _CtaSorter(roster, reader, mates, outcome.fates.get((roster.launch.number, cta))).sort()
    ]
    models = _models(found, outcome)
    found = [_like_its_model(*pair, models) if models and _is_open(pair[0], outcome) else pair for pair in found]
    parties = (part for party, _ in found for part in (party.by_warp() if _is_several_warps(party) else [party]))
    return roster.with_parties(parties), {party: waiting for party, waiting in found if waiting}


def _is_several_warps(party: Party) -> bool:
    return party.state is State.WARP_SYNC and len(party.warps) > 1


def _is_open(party: Party, outcome: Outcome) -> bool:
    """It was not run, or still went round its loop when the budget ended."""
    fate = outcome.fate_of(party)
    return not fate or not party.threads & ~fate.looping


def _models(found: list[tuple[Party, Waiting | None]], outcome: Outcome) -> dict[Loop, Party]:
    """For each loop in which all the threads that were run to an end repeat, one of them.

    Only where memory leads them round: threads that compute by themselves say nothing of each other.
    """
    run = [(party, waiting) for party, waiting in found if not _is_open(party, outcome) and not party.spin]
    reading = (party for party, waiting in run if waiting and (waiting.pollings or waiting.ways_out))
    left = (party.position.block for party, _ in run if party.position and not party.loop)
    others = {loop for block in left for loop in loops_around(block)}
    return {party.loop: party for party in reading if party.loop and party.loop not in others}


def _like_its_model(party: Party, waiting: Waiting | None, models: dict[Loop, Party]) -> tuple[Party, Waiting | None]:
    loops = loops_around(party.position.block) if party.position and not party.loop else ()
    model = next((models[loop] for loop in loops if loop in models), None)
    if not model:
        return party, waiting
    alike = party.but(state=model.state, loop=model.loop, shown_site=model.shown_site)
    return alike, Waiting(like=model, is_confirmed=False)


class _CtaSorter:
    """Sorts out one CTA. Its fate is None if it was not run."""

    def __init__(self, roster: Roster, reader: PollReader, mates: list[Party], fate: Fate | None) -> None:
        self._roster, self._reader, self._mates, self._fate = roster, reader, mates, fate or Fate()
        self._repeated = RepeatedPolls(reader, mates)

    def sort(self) -> Sorted:
        in_spin_loops: dict[SpinLoop, list[Party]] = {}
        for mate in self._mates:
            for party, repetition in self._by_fate(mate):
                if repetition:
                    yield from self._repeating(party, repetition)
                elif party.spin and party.state is not State.FAULT and _is_within(party, party.spin.loop):
                    in_spin_loops.setdefault(party.spin, []).append(party)
                else:
                    yield _from_its_loop(party)
        for spin, members in in_spin_loops.items():
            yield from self._spinning(spin, members)

    def _by_fate(self, party: Party) -> Iterator[tuple[Party, Repetition | None]]:
        rest = party.threads
        for repetition in self._fate.repetitions:
            if rest & repetition.threads and not (party.spin and _can_leave(party, party.spin, repetition)):
                yield party.but(threads=rest & repetition.threads), repetition
                rest &= ~repetition.threads
        if out := rest & self._fate.got_out:
            yield party.but(threads=out, gets_out=True), None
        if rest := rest & ~out:
            yield party if rest == party.threads else party.but(threads=rest), None

    def _repeating(self, party: Party, repetition: Repetition) -> Sorted:
        assert party.position
        kernel, loop = party.position.kernel, repetition.loop
        pollings, spin = self._repeated.awaited(kernel, repetition), kernel.spin_loop_of(loop)
        known = {"is_undisturbed": repetition.is_undisturbed, "is_exact": repetition.is_exact}
        if not pollings:
            ways_out = self._repeated.walked(kernel, repetition)
            yield _endless(party, loop), Waiting([], ways_out, None, **known)
            return
        goes_alone = spin and not spin.collective and not repetition.is_together
        for part, own in _by_lanes(party, pollings) if goes_alone else [(party, pollings)]:
            ways_out = self._abort_checks(part, spin) if spin else []
            yield _spinning_at(part, own or pollings), Waiting(own or pollings, ways_out, None, **known)

    def _spinning(self, spin: SpinLoop, members: list[Party]) -> Sorted:
        own = dict(self._unsatisfied(spin, party) for party in members)
        everyone = [polling for pollings in own.values() for polling in pollings]
        if not everyone or _gives_up(members[0], spin):
            yield from ((party.but(gives_up=bool(pollings)), None) for party, pollings in own.items())
            return
        is_relayed = spin.collective or any(everyone[0].lane.kernel.is_lock(poll) for poll in spin.polls)
        for party, pollings in _by_company(spin, own, everyone):
            if not pollings:
                yield party, None
                continue
            is_confirmed = not (is_relayed and party.threads & self._fate.lost)
            yield _spinning_at(party, pollings), Waiting(pollings, self._abort_checks(party, spin), None, is_confirmed)

    def _unsatisfied(self, spin: SpinLoop, party: Party) -> tuple[Party, list[Polling]]:
        found = {poll: self._reader.unsatisfied(self._roster, party, spin, poll) for poll in spin.polls}
        pollings = [polling for pollings in found.values() for polling in pollings]
        if pollings and self._reader.is_leaving(party, spin):
            return party.but(is_leaving=True), []
        is_ended = any(poll.alone and not found[poll] and makes_the_read(self._roster, party, poll) for poll in found)
        return party, [] if is_ended else pollings

    def _abort_checks(self, party: Party, spin: SpinLoop) -> list[Polling]:
        lanes = ((check, party.lane(fresh_in=spin.loop)) for check in spin.abort_checks)
        return list(filter(None, (self._reader.read(party.threads, lane, spin, check) for check, lane in lanes)))


def _is_within(party: Party, loop: Loop) -> bool:
    """Not if it may still be held at a sync just before the loop."""
    position = party.position
    if party.state not in SYNCS or not position or position.sync_site is None:
        return True
    return position.kernel.flow.block_of[position.sync_site] in loop.body


def _from_its_loop(party: Party) -> tuple[Party, Waiting | None]:
    if not party.position or not party.position.block.loop or party.state is State.FAULT:
        return party, None
    if not party.gets_out and (request := allocation_request(party)):
        return party.but(state=State.ALLOCATION, loop=request[0], shown_site=request[1]), None
    loop = endless_loop(party) if party.state is State.RUNNING or party.gets_out else None
    return (_endless(party, loop), Waiting()) if loop else (party, None)


def _endless(party: Party, loop: Loop) -> Party:
    return party.but(state=State.ENDLESS_LOOP, loop=loop, shown_site=loop.header.start, gets_out=False)


def _spinning_at(party: Party, pollings: list[Polling]) -> Party:
    return party.but(state=State.SPIN, loop=pollings[0].spin.loop, shown_site=pollings[0].site)


def _can_leave(party: Party, spin: SpinLoop, repetition: Repetition) -> bool:
    """By a way that the few turns of a run do not reach."""
    return repetition.loop is spin.loop and (_gives_up(party, spin) or is_told_to_abort(party, spin))


def _gives_up(party: Party, spin: SpinLoop) -> bool:
    bound = spin.bound
    if not bound or bound.unit != "ticks" or bound.traps or not bound.limit:
        return spin.is_counted
    limit = party.lane(fresh_in=spin.loop).integer(bound.limit)
    return limit is not None and limit < _PATIENT_TICKS


def _by_company(
    spin: SpinLoop, own: dict[Party, list[Polling]], everyone: list[Polling]
) -> Iterator[tuple[Party, list[Polling]]]:
    """Each with the polls that hold it: its own, or those of the threads that it leaves the loop with."""
    if not spin.collective:
        yield from (pair for party, pollings in own.items() for pair in _by_lanes(party, pollings))
    elif any(found.opcode == "BAR" for block in spin.loop.body for found in block.instructions):
        yield from ((party, everyone) for party in own)
    else:
        for part in (part for party in own for part in party.by_warp()):
            yield part, [polling for polling in everyone if polling.threads & warp_mask(part.warps[0])]


def _by_lanes(party: Party, pollings: list[Polling]) -> Iterator[tuple[Party, list[Polling]]]:
    rest = party.threads
    for threads in dict.fromkeys(polling.threads for polling in pollings):
        if own := threads & rest:
            yield party.but(threads=own), [polling for polling in pollings if polling.threads & own]
            rest &= ~threads
    if rest:
        yield party.but(threads=rest), []
