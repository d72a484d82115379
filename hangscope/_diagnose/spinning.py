"""Splits the threads of a CTA that are in one spin loop by what they wait for."""

from collections.abc import Iterator

from hangscope._diagnose.party import Party, warp_mask
from hangscope._diagnose.polling import Polling, PollReader
from hangscope._diagnose.roster import Roster
from hangscope._sass import expression as x
from hangscope._sass.spin import Poll, SpinLoop

# A timeout shorter than some seconds ends before anyone would call it a hang.
_PATIENT_TICKS = 10**10


def waiting_parties(
    reader: PollReader, roster: Roster, spin: SpinLoop, members: list[Party]
) -> Iterator[tuple[Party, list[Polling]]]:
    """Each with the unsatisfied polls that hold it, its own or those of threads that it leaves the loop with."""
    own = {party: _unsatisfied(reader, roster, spin, party) for party in members}
    everyone = [polling for pollings in own.values() for polling in pollings]
    if not everyone or spin.is_counted or _times_out_soon(members[0], spin):
        for party in members:
            party.gives_up = bool(own[party])
            yield party, []
    elif spin.collective and any(found.opcode == "BAR" for block in spin.loop.body for found in block.instructions):
        yield from ((party, everyone) for party in members)
    elif spin.collective:
        for part in (part for party in members for part in party.by_warp()):
            yield part, [polling for polling in everyone if polling.threads & warp_mask(part.warps[0])]
    else:
        for party, pollings in own.items():
            yield from _by_lanes(party, pollings)


def _by_lanes(party: Party, pollings: list[Polling]) -> Iterator[tuple[Party, list[Polling]]]:
    rest = party.threads
    for threads in dict.fromkeys(polling.threads for polling in pollings):
        if threads & rest:
            yield party.part(threads & rest), [polling for polling in pollings if polling.threads & threads & rest]
            rest &= ~threads
    if rest:
        yield party.part(rest), []


def _unsatisfied(reader: PollReader, roster: Roster, spin: SpinLoop, party: Party) -> list[Polling]:
    pollers = {poll: threads for poll in spin.polls if (threads := _pollers(roster, party, poll))}
    found = {poll: reader.unsatisfied(party, spin, poll, threads) for poll, threads in pollers.items()}
    pollings = [polling for pollings in found.values() for polling in pollings]
    party.is_leaving = bool(pollings) and reader.is_leaving(party, spin)
    return [] if party.is_leaving or any(poll.alone and not found[poll] for poll in found) else pollings


def _pollers(roster: Roster, party: Party, poll: Poll) -> int:
    if poll.executes is x.TRUE or not party.position:
        return party.threads
    row = roster.population(party.position.kernel).may_hold(poll.executes)[roster.census.row_of[party.cta]]
    return party.threads & int.from_bytes(row.tobytes(), "little")


def _times_out_soon(party: Party, spin: SpinLoop) -> bool:
    bound = spin.bound
    if not bound or bound.unit != "ticks" or bound.traps or not bound.limit:
        return False
    limit = party.lane(fresh_in=spin.loop).integer(bound.limit)
    return limit is not None and limit < _PATIENT_TICKS
