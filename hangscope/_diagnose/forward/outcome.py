"""What became of the captured threads when they were run on."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

from hangscope._diagnose.forward.lanes import Lanes
from hangscope._diagnose.forward.machine import CtaKey, Machine
from hangscope._diagnose.forward.memory import Cell
from hangscope._diagnose.forward.syncs import Cta
from hangscope._diagnose.forward.warp import Warp
from hangscope._diagnose.forward.watch import Cycle
from hangscope._diagnose.threads.endless import allocation_request, is_counted
from hangscope._diagnose.threads.party import SYNCS, Party
from hangscope._diagnose.threads.roster import Roster
from hangscope._sass.access import Access
from hangscope._sass.floats import APPROXIMATED
from hangscope._sass.flow import Loop, loops_around
from hangscope._sass.spin import SpinLoop
from hangscope._snapshot.model import Snapshot, Space

# In instructions and addresses: first for all warps in turn, then for one in each loop that still runs.
_SHARED_BUDGET, _FOCUSED_BUDGET = 40_000, 120_000
_MOST_FOCUSED = 4
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SteadyRead:
    """An address that threads read on every way round their loop."""

    threads: int
    access: Access
    space: Space
    address: int
    is_own: bool  # the loop itself stores to it, as when one thread hands its poll to the others


@dataclass(frozen=True, eq=False)
class Repetition:
    """Threads that stay in the loop where they were captured until a word that they read changes."""

    threads: int
    loop: Loop
    reads: list[SteadyRead]  # of all the threads that go round with them
    is_together: bool  # with other warps, through a barrier
    is_undisturbed: bool  # no other loop changes and restores those words meanwhile
    is_exact: bool  # no approximated arithmetic decides it


@dataclass
class Fate:
    """What became of one CTA's threads. Those in none of these stayed at a sync, or were working anyway."""

    got_out: int = 0  # of the spin loop or the sync where they were captured
    repetitions: list[Repetition] = field(default_factory=list)
    looping: int = 0  # in the loop where they were captured, when the budget ended
    lost: int = 0  # at a gap in that loop


@dataclass(frozen=True)
class Outcome:
    """The end of a run."""

    machine: Machine
    fates: dict[CtaKey, Fate]

    def fate_of(self, party: Party) -> Fate | None:
        """None if its CTA was not run."""
        return self.fates.get((party.launch.number, party.cta))


def run_forward(snapshot: Snapshot, rosters: list[Roster], let_go: bool = False) -> Outcome:
    with snapshot.wanting_nothing():
        machine = Machine(snapshot, rosters, let_go)
        machine.run(_SHARED_BUDGET, machine.warps())
        focused = _one_in_each_loop(machine)
        for cta, warp in focused:
            machine.run(_FOCUSED_BUDGET // len(focused), ((cta, member) for member in warp.company or [warp]))
    for _, warp in machine.warps():
        for strand in (strand for strand in warp.strands if strand.gap):
            at = strand.plan.kernel.instruction(strand.site)
            _log.debug("CTA %s is run no further than +%d %s: %s", warp.origin.cta, at.offset, at.text, strand.gap)
    return outcome_of(machine)


def _one_in_each_loop(machine: Machine) -> list[tuple[Cta, Warp]]:
    """Of the warps that have not left the loop in which they were captured."""
    found: dict[Loop, tuple[Cta, Warp]] = {}
    for cta, warp in ((cta, warp) for cta, warp in machine.warps() if warp.can_run):
        for party, lanes in warp.origin.starts:
            assert party.position
            loop = next((loop for loop in loops_around(party.position.block) if lanes & ~_strayed(warp, loop)), None)
            if loop and not is_counted(party.position.kernel, loop):
                found.setdefault(loop, (cta, warp))
    return list(found.values())[:_MOST_FOCUSED]


def outcome_of(machine: Machine) -> Outcome:
    cycles = list(dict.fromkeys(warp.cycle for _, warp in machine.warps() if warp.cycle))
    unrest = _Unrest(cycles)
    fates = {}
    for key, cta in machine.ctas.items():
        fates[key] = fate = Fate()
        for warp in cta.warps:
            for party, lanes in warp.origin.starts:
                _add_fate(fate, warp, party, lanes, unrest)
    return Outcome(machine, fates)


class _Unrest:
    """The words that threads at rest would go on changing, were they run."""

    def __init__(self, cycles: list[Cycle]) -> None:
        self._altered = {cell for cycle in cycles for cell in cycle.altered}
        self._restored_by: dict[Cell, set[Cycle]] = {}
        for cycle in cycles:
            for cell in cycle.restored:
                self._restored_by.setdefault(cell, set()).add(cycle)

    def ends(self, cycle: Cycle) -> bool:
        return not self._altered.isdisjoint(cycle.stamps)

    def may_end(self, cycle: Cycle) -> bool:
        return any(self._restored_by[cell] - {cycle} for cell in self._restored_by.keys() & cycle.stamps.keys())


def _add_fate(fate: Fate, warp: Warp, party: Party, lanes: Lanes, unrest: _Unrest) -> None:
    first = warp.origin.first_thread
    if warp.cycle and unrest.ends(warp.cycle):
        fate.got_out |= lanes << first
        return
    for repetition in _repetitions(warp, warp.cycle, party, lanes, unrest) if warp.cycle else ():
        fate.repetitions.append(repetition)
        lanes &= ~(repetition.threads >> first)
    fate.got_out |= (lanes & got_out(warp, party)) << first
    if loop := _outermost_loop(party):
        lanes &= ~_strayed(warp, loop)
        fate.looping |= (lanes & sum(s.lanes for s in warp.strands if s.can_run and not warp.cycle)) << first
        fate.lost |= (lanes & sum(strand.lanes for strand in warp.strands if strand.gap)) << first


def got_out(warp: Warp, party: Party) -> Lanes:
    """A trap clears nothing, nor does a poll that a cache may serve."""
    if party.spin:
        return 0 if may_be_stale(party.spin) else _strayed(warp, party.spin.loop) & ~warp.trapped
    if request := allocation_request(party):
        return _strayed(warp, request[0])
    return warp.released if party.state in SYNCS else 0


def may_be_stale(spin: SpinLoop) -> bool:
    """It polls global memory with a plain load, and nothing in the loop empties the cache."""
    is_weak = any(not poll.access.strong and poll.access.space == "global" for poll in spin.polls)
    return is_weak and not any(found.opcode == "CCTL" for block in spin.loop.body for found in block.instructions)


def _outermost_loop(party: Party) -> Loop | None:
    return next(reversed(list(loops_around(party.position.block))), None) if party.position else None


def _strayed(warp: Warp, loop: Loop) -> Lanes:
    lanes = warp.exited
    for block, visitors in warp.visited.items():
        lanes |= 0 if block in loop.body else visitors
    return lanes


def _repetitions(warp: Warp, cycle: Cycle, party: Party, lanes: Lanes, unrest: _Unrest) -> Iterator[Repetition]:
    assert party.position
    for loop in reversed(list(loops_around(party.position.block))):
        going_round = lanes & cycle.blocks.get((warp.origin, loop.header), 0)
        lanes &= ~going_round
        if staying := going_round & ~_strayed(warp, loop):
            is_together = len({origin for origin, _ in cycle.blocks}) > 1
            opcodes = {found.opcode for _, block in cycle.blocks for found in block.instructions}
            threads, reads = staying << warp.origin.first_thread, list(_steady_reads(cycle, loop))
            yield Repetition(threads, loop, reads, is_together, not unrest.may_end(cycle), not opcodes & APPROXIMATED)


def _steady_reads(cycle: Cycle, loop: Loop) -> Iterator[SteadyRead]:
    for read, lanes in cycle.reads.items():
        access = read.step.plan.accesses.get(read.step.site)
        if access and access.results and read.step.block in loop.body and read.cells.space.kind != "local":
            is_own = not cycle.restored.isdisjoint(read.words) or (
                access.kind == "load" and not cycle.written.isdisjoint(read.words)
            )
            yield SteadyRead(lanes << read.origin.first_thread, access, read.cells.space, read.address, is_own)
