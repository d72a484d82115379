"""A counter holds less than the increments that have been made to it."""

from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import PollFacts, poll_facts
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.waits.tally import Tally
from hangscope._diagnose.waits.word import Word


@dataclass(frozen=True, kw_only=True)
class LostIncrement(PollFacts):
    """`by_waiters` says that the waiters' own increments are enough to show the loss."""

    by_waiters: bool


def _judge(stuck: StuckWord) -> Verdict | None:
    word, tally = stuck.word, stuck.tally
    if not tally or not _is_lost(word, tally):
        return None
    premises = {Premise.ABSENT_CTAS_KNOWN: tally.count < tally.arrivals.by_started}
    return Verdict(lacking(premises | {Premise.COUNT_ADDS_UP: not word.poll.awaited.wraps}))


def _is_lost(word: Word, tally: Tally) -> bool:
    count, arrivals = tally.count, tally.arrivals
    if not tally.only_rises or tally.fits_a_smaller_gpu:
        return False
    if word.poll.awaited.wraps and tally.short == arrivals.owed_by_exited + arrivals.could_still_come:
        return False  # it started near the top and wrapped around
    if tally.gate or word.poll.awaited.flips_top_bit:  # these start afresh each round, so only its waiters count
        return count < arrivals.by_resident and (arrivals.exact or count < len(word.waiting_ctas))
    wrapping = (writing for writing in tally.increments if writing.access.operation == "INC")
    if any(writing.values is None or arrivals.made > writing.values.min() for writing in wrapping):
        return False  # atomicInc goes back to zero by itself
    return count < arrivals.made


def _facts(root: Root) -> LostIncrement:
    tally = root.words[0].tally
    return LostIncrement(**vars(poll_facts(root)), by_waiters=bool(tally and tally.count < tally.arrivals.by_resident))


RULE = Rule(Cause.LOST_INCREMENT, _facts, judge_word=_judge)
