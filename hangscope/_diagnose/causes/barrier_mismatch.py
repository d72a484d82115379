"""A CTA's warps sit at different barriers, or a barrier counts more threads than can come."""

from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, Rule, StuckThreads, Verdict
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.findings import Code, Facts
from hangscope._diagnose.places import threads_at
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.waits.syncs import Barrier


@dataclass(frozen=True)
class BarrierRow:
    """One barrier that cannot fill. The counts are of threads."""

    id: int | None
    needs: int
    waiting: int
    live: int
    has_arrivals: bool
    at: Code | None


@dataclass(frozen=True, kw_only=True)
class BarrierMismatch(Facts):
    """The barriers of the first stuck CTA."""

    barriers: list[BarrierRow]


def _judge(stuck: StuckThreads) -> Verdict:
    """A warp that has just been let go looks like one that waits, unless none could have let it go."""
    barriers = [node for node in stuck.nodes if isinstance(node, Barrier)]
    is_plain = barriers and not any(barrier.has_arrivals or barrier.in_a_loop for barrier in barriers)
    return Verdict(lacking({Premise.SYNC_STATE_KNOWN: is_plain}))


def _row(barrier: Barrier) -> BarrierRow:
    live, waiting = (sum(party.threads.bit_count() for party in own) for own in (barrier.mates, barrier.waiting))
    at = threads_at(barrier.waiting)[0].at
    return BarrierRow(barrier.number, barrier.count or live, waiting, live, barrier.has_arrivals, at)


def _facts(root: Root) -> BarrierMismatch:
    mates = next((node.mates for node in root.knots[0].nodes if isinstance(node, Barrier)), [])
    barriers = {node for mate in mates for node in root.graph.held_by(mate) if isinstance(node, Barrier)}
    return BarrierMismatch(barriers=[_row(barrier) for barrier in sorted(barriers, key=lambda at: at.number or 0)])


RULE = Rule(Cause.BARRIER_MISMATCH, _facts, judge_threads=_judge)
