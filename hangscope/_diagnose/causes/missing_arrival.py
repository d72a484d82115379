"""A counter is short, and those that owe it the rest have exited, have gone by, or were never launched."""

from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import PollFacts, in_launch_order, poll_facts
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.waits.tally import Tally
from hangscope._snapshot.model import Dim3


@dataclass(frozen=True, kw_only=True)
class MissingArrival(PollFacts):
    """The CTAs that owe an arrival."""

    exited: list[Dim3]
    passed_by: list[Dim3]


def _judge(stuck: StuckWord) -> Verdict | None:
    tally = stuck.shortfall
    if not tally:
        return None
    arrivals = tally.arrivals
    out_of_reach = not arrivals.could_still_come or arrivals.could_still_come < (tally.short or 0)
    has_debtor = bool(arrivals.owed_exited or _passed_by(tally)) and out_of_reach
    if not has_debtor and _has_another_explanation(stuck, tally):
        return None
    premises = {Premise.COUNT_ADDS_UP: tally.adds_up, Premise.DEBTOR_KNOWN: has_debtor and _owe_it_all(tally)}
    # Where the launch makes too few increments, a peer or another launch may well make the rest.
    is_own = has_debtor or tally.direction < 0
    return Verdict(stuck.lacks_for_absence | lacking(premises | {Premise.NO_OUTSIDE_WRITER: is_own}))


def _owe_it_all(tally: Tally) -> bool:
    """Otherwise the rest is due from elsewhere, and the waiters may know that."""
    arrivals = tally.arrivals
    is_enough = not arrivals.exact or arrivals.owed_by_exited + arrivals.could_still_come >= (tally.short or 0)
    return all(writing.certain for writing in tally.increments) and (is_enough or bool(_passed_by(tally)))


def _has_another_explanation(stuck: StuckWord, tally: Tally) -> bool:
    if stuck.unstarted or stuck.stuck_among(list(tally.arrivals.owed_live)) or tally.fits_a_smaller_gpu:
        return True
    return any(writing.access.system_scope for writing in tally.increments)


def _passed_by(tally: Tally) -> set[Dim3]:
    return tally.arrivals.passed_by if tally.adds_up else set()


def _facts(root: Root) -> MissingArrival:
    tallies = [stuck.tally for stuck in root.words if stuck.tally]
    exited = in_launch_order(root, (cta for tally in tallies for cta in tally.arrivals.owed_exited))
    passed_by = in_launch_order(root, (cta for tally in tallies for cta in _passed_by(tally)))
    return MissingArrival(**vars(poll_facts(root)), exited=exited, passed_by=passed_by)


RULE = Rule(Cause.MISSING_ARRIVAL, _facts, judge_word=_judge)
