"""Loops that are worth showing although they are no finding."""

from collections.abc import Iterator

from hangscope._diagnose.findings import ListedLine, ListedLoop, LoopNote
from hangscope._diagnose.forward.outcome import Fate, Outcome, may_be_stale
from hangscope._diagnose.launch import library_of
from hangscope._diagnose.places import code_at, line_at, roles_in
from hangscope._diagnose.threads.party import Party, State
from hangscope._diagnose.threads.roster import Roster
from hangscope._sass import expression as x
from hangscope._sass.describe import describe, describe_address
from hangscope._sass.flow import Loop
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import Poll, SpinLoop
from hangscope._snapshot.model import Snapshot

_MOST_NOTES, _MOST_LINES = 8, 32


def loop_notes(roster: Roster, outcome: Outcome) -> list[LoopNote]:
    """For the threads that were run on, and neither left their loop nor were seen to repeat."""
    notes: dict[Loop, LoopNote] = {}
    for party in (party for party in roster.parties if party.state is State.RUNNING):
        position, fate = party.position, outcome.fate_of(party)
        loop, reason = position and position.block.loop, fate and _reason(party, fate)
        if not position or not loop or not reason:
            continue
        if loop not in notes:
            roles = sorted(roles_in(position.kernel, loop, position.site).items())
            code = [line_at(party.launch, position.kernel, site, role, in_loop=True) for site, role in roles]
            notes[loop] = LoopNote([], code_at(party.launch, position.kernel, loop.header.start), code, reason)
        if party.cta not in notes[loop].ctas:
            notes[loop].ctas.append(party.cta)
    return list(notes.values())[:_MOST_NOTES]


def _reason(party: Party, fate: Fate) -> str | None:
    if party.spin and may_be_stale(party.spin):
        return "weak-load"
    if party.gives_up:
        return "budget" if party.spin and party.spin.loop.parent and not party.gets_out else None
    if party.threads & fate.looping:
        return "budget"
    return "unknown" if party.threads & fate.lost else None


def loops_without_threads(snapshot: Snapshot) -> Iterator[ListedLoop]:
    """A pasted log can show a loop and not who is in it."""
    placed = {grid.module for grid in snapshot.grids if any(cta.groups for cta in grid.ctas)}
    for number, module in enumerate(snapshot.modules):
        if number in placed or not module.listings:
            continue
        library = library_of(module)
        for kernel in map(library.kernel, library.functions.values()):
            waits = (spin for spin in kernel.spin_loops if not spin.is_counted)
            yield from (_listed_loop(kernel, spin, poll) for spin in waits for poll in spin.polls)


def _listed_loop(kernel: Kernel, spin: SpinLoop, poll: Poll) -> ListedLoop:
    raised = [write.site for write in kernel.writes if write.increments and write.address is poll.address]
    sites = sorted({*raised, *(site for block in spin.loop.body for site in block.sites)})[:_MOST_LINES]
    return ListedLoop(
        kernel=kernel.flow.root.name,
        offset=kernel.instruction(poll.access.site).offset,
        address=describe_address(kernel.program, poll.address),
        until=describe(kernel.program, x.negate(poll.pending), dict.fromkeys(poll.access.results, "value")),
        after_own_increment=any(kernel.leads_to(site, poll.access.site) for site in raised),
        code=[ListedLine(found.offset, found.text) for found in map(kernel.instruction, sites)],
    )
