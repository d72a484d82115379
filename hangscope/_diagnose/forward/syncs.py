"""Lets strands go from the syncs at which they are held."""

from dataclasses import dataclass, field

from hangscope._diagnose.forward.control import go_on
from hangscope._diagnose.forward.lanes import Varying
from hangscope._diagnose.forward.plan import Step
from hangscope._diagnose.forward.strand import Gap, Strand
from hangscope._diagnose.forward.warp import Warp
from hangscope._diagnose.forward.watch import Watch
from hangscope._diagnose.threads.party import FULL_WARP, State
from hangscope._diagnose.threads.standing import barrier_sites, must_converge
from hangscope._sass.evaluate import UNKNOWN
from hangscope._sass.opcodes import only_arrives
from hangscope._sass.semantics import BARRIER_RESULT
from hangscope._snapshot.model import WARP_SIZE


@dataclass
class _Barrier:
    """One use of one of a CTA's barriers."""

    count: int
    waiting: list[Warp] = field(default_factory=list)
    arrived: int = 0  # warps, with those that did not wait


class Cta:
    """The warps of one CTA, and its barriers."""

    def __init__(self, warps: list[Warp]) -> None:
        self.warps = warps
        self.cluster: list[Cta] | None = None  # None unless all of it is in the run
        self.guessed_arrivals = False  # it used a barrier that may hold arrivals from before the capture
        self._barriers: dict[int, _Barrier] = {}

    def settle(self, warp: Warp) -> None:
        """After a warp's turn."""
        try:
            for strand in [strand for strand in warp.strands if strand.held_at]:
                if strand.held_at and strand.held_at.opcode.sync == State.WARP_SYNC:
                    _converge(warp, strand.held_at)
            kinds = {strand.held_at and strand.held_at.opcode.sync for strand in warp.strands}
            if kinds == {State.BARRIER}:
                self._arrive(warp)
            elif kinds == {State.CLUSTER_BARRIER} and only_arrives(_held_at(warp.strands[0]).instruction):
                warp.cluster_arrivals += 1
                _release(warp, warp.strands)
        except Gap as gap:
            for strand in warp.strands:
                strand.gap, strand.held_at = str(gap), None
        self._open_barriers()
        self._open_cluster_barrier()

    def _arrive(self, warp: Warp) -> None:
        if any(warp in barrier.waiting for barrier in self._barriers.values()):
            return
        asked = {
            tuple(strand.integer(operand, strand.lanes) for operand in _held_at(strand).effect.operands)
            for strand in warp.strands
        }
        if len(asked) > 1:
            return
        (number, count), step = asked.pop(), _held_at(warp.strands[0])
        kernel = step.plan.kernel
        self.guessed_arrivals |= any(only_arrives(kernel.instruction(site)) for site in barrier_sites(kernel, number))
        barrier = self._barriers.setdefault(number, _Barrier(count))
        barrier.arrived += 1
        if only_arrives(step.instruction):
            _release(warp, warp.strands)
            warp.watches, warp.company = [Watch()], []
        else:
            barrier.waiting.append(warp)

    def _open_barriers(self) -> None:
        for number, barrier in list(self._barriers.items()):
            if WARP_SIZE * barrier.arrived >= (barrier.count or WARP_SIZE * sum(bool(w.strands) for w in self.warps)):
                del self._barriers[number]
                _pass_together([warp for warp in self.warps if warp in barrier.waiting], barrier.arrived)

    def _open_cluster_barrier(self) -> None:
        warps = [warp for cta in self.cluster or () for warp in cta.warps if warp.strands]
        fewest = min((warp.cluster_arrivals for warp in warps), default=0)
        for warp in (warp for warp in warps if warp.cluster_arrivals == fewest):
            if all(_waits_for_cluster(strand) for strand in warp.strands):
                _release(warp, warp.strands)
                warp.watches, warp.company = [Watch()], []

    def end_dependency(self) -> None:
        """The grid that was launched before has finished."""
        for warp in self.warps:
            _release(warp, [s for s in warp.strands if s.held_at and s.held_at.opcode.sync == State.DEPENDENT_LAUNCH])


def _held_at(strand: Strand) -> Step:
    assert strand.held_at
    return strand.held_at


def _waits_for_cluster(strand: Strand) -> bool:
    step = strand.held_at
    return bool(step and step.opcode.sync == State.CLUSTER_BARRIER and not only_arrives(step.instruction))


def _release(warp: Warp, strands: list[Strand]) -> None:
    for strand in strands:
        step, strand.held_at = _held_at(strand), None
        warp.released |= strand.lanes
        go_on(warp, strand, step)


def _converge(warp: Warp, step: Step) -> None:
    here = [strand for strand in warp.strands if strand.held_at and strand.held_at.instruction is step.instruction]
    others = [strand for strand in warp.strands if strand not in here]
    if step.instruction.opcode == "BSYNC":
        kernel = step.plan.kernel
        awaited = (s.plan is not step.plan or must_converge(kernel, s.site, step.site) for s in others)
    else:
        is_named = step.effect.operands and "ALL" not in step.instruction.modifiers
        mask = here[0].integer(step.effect.operands[0], here[0].lanes) if is_named else FULL_WARP
        awaited = (bool(strand.lanes & mask) for strand in others)
    if not any(awaited):
        _release(warp, here)


def _pass_together(warps: list[Warp], arrived: int) -> None:
    """Warps that meet again and again, and meet no others, can only be seen to repeat as a whole."""
    strands = [strand for warp in warps for strand in warp.strands]
    if strands and "RED" in _held_at(strands[0]).instruction.modifiers:
        result = _reduced(strands)
        for strand in strands:
            strand.registers[BARRIER_RESULT] = result
    is_same_company = arrived == len(warps) and all(warp.company == warps for warp in warps)
    joint = warps[0].watches[1] if is_same_company else Watch()
    for warp in warps:
        warp.watches, warp.company = [Watch(), joint], warps
        _release(warp, warp.strands)
        warp.rejoin()
    cycle = joint.check([strand for warp in warps for strand in warp.strands])
    for warp in warps:
        warp.cycle = cycle


def _reduced(strands: list[Strand]) -> Varying:
    reductions = (_held_at(strand).effect.results.get(BARRIER_RESULT) for strand in strands)
    votes = [strand.where(own.args[0]) if own else None for strand, own in zip(strands, reductions, strict=True)]
    if None in votes:
        return UNKNOWN
    count, modifiers = sum((lanes or 0).bit_count() for lanes in votes), _held_at(strands[0]).instruction.modifiers
    if "AND" in modifiers:
        return int(count == sum(strand.lanes.bit_count() for strand in strands))
    return int(count > 0) if "OR" in modifiers else count
