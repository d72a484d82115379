"""A lock is held, and no live thread is in its critical section."""

from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import PollFacts, poll_facts
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.party import Party, State
from hangscope._diagnose.threads.roster import EXITED
from hangscope._diagnose.waits.word import parties_of
from hangscope._diagnose.waits.writers import Writing


@dataclass(frozen=True, kw_only=True)
class AbandonedLock(PollFacts):
    """`holder_value` is what the lock holds."""

    holder_value: int | None


def _judge(stuck: StuckWord) -> Verdict | None:
    word = stuck.word
    releases = ((writing, party) for writing, chosen in word.rescuers for party in parties_of(writing, chosen))
    if not word.is_lock or any(_may_hold(stuck, *release) for release in releases):
        return None
    # With no taker gone, it was held at launch: perhaps by another kernel, which will yet release it.
    has_left = (
        any((writing.status == EXITED).any() for writing in word.writers.writings) or word.roster.has_exited.any()
    )
    return Verdict(stuck.lacks_for_absence | lacking({Premise.DEBTOR_KNOWN: has_left}))


def _may_hold(stuck: StuckWord, release: Writing, party: Party) -> bool:
    """Not if its CTA has yet to take the lock that it would release there, or it only follows a waiter in."""
    word, waiting = stuck.word, stuck.graph.waiting
    mates = (waiting[mate] for mate in release.roster.by_cta[party.cta] if mate in waiting)
    if word.is_elsewhere(party):
        return not any(own.poll.address is release.access.address for mate in mates for own in mate.pollings)
    takers = word.roster.census.threads_in(word.roster.population(word.kernel).may_run(word.poll.access), party.cta)
    return party.state not in (State.SPIN, State.WARP_SYNC) and bool(party.threads & takers)


def _facts(root: Root) -> AbandonedLock:
    return AbandonedLock(**vars(poll_facts(root)), holder_value=root.words[0].word.reading.observed)


RULE = Rule(Cause.ABANDONED_LOCK, _facts, judge_word=_judge)
