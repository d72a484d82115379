"""The CTAs that would end the wait cannot start, because the waiters fill the SMs."""

from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import PollFacts, in_launch_order, poll_facts
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.occupancy import Holder
from hangscope._diagnose.threads.party import Party
from hangscope._sass.names import demangle
from hangscope._snapshot.model import Dim3


@dataclass(frozen=True)
class OccupancySum:
    """How many CTAs fit, and who holds the SMs."""

    launched: int
    resident: int
    sms: int | None
    fits: int | None
    fits_by: dict[str, int]
    limited_by: str | None
    most_on_an_sm: int
    holders: list[Holder]


@dataclass(frozen=True, kw_only=True)
class NotResident(PollFacts):
    """The CTAs that cannot start, and why."""

    unstarted: list[Dim3]
    passed_by: list[Dim3]
    occupancy: OccupancySum


def _judge(stuck: StuckWord) -> Verdict | None:
    tally, roster = stuck.shortfall, stuck.word.roster
    if tally and tally.fits_a_smaller_gpu:
        return Verdict(frozenset({Premise.GPU_IS_FULL}))
    if not stuck.unstarted or (not tally and stuck.exited_signallers):
        return None
    premises = {
        Premise.WHOLE_GRID: roster.census.is_whole,
        Premise.ABSENT_CTAS_KNOWN: roster.occupancy.limited_by,
        Premise.COUNT_ADDS_UP: not tally or tally.adds_up,
    }
    return Verdict(lacking(premises), _in_its_way(stuck))


def _in_its_way(stuck: StuckWord) -> list[Party]:
    """If the grid would fit but for another that is stuck, that one is to blame."""
    own, occupancy = stuck.word.roster, stuck.word.roster.occupancy
    if occupancy.launched > (occupancy.fits or 0) * (occupancy.sms or 0):
        return []
    others = (roster for roster in stuck.graph.on_device(own.launch.grid.device) if roster is not own)
    return stuck.stuck_among([party for roster in others for party in roster.parties])


def _facts(root: Root) -> NotResident:
    own = root.words[0].word.roster.occupancy
    holders = [Holder(demangle(holder.kernel), holder.ctas, holder.sms) for holder in own.holders]
    occupancy = OccupancySum(
        own.launched, own.resident, own.sms, own.fits, own.fits_by, own.limited_by, own.most_on_an_sm, holders
    )
    unstarted = in_launch_order(root, (cta for stuck in root.words for cta in stuck.unstarted))
    return NotResident(**vars(poll_facts(root)), unstarted=unstarted, passed_by=[], occupancy=occupancy)


RULE = Rule(Cause.NOT_RESIDENT, _facts, judge_word=_judge)
