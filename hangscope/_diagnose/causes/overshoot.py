"""The wait is for equality, and the word is past the value."""

from hangscope._diagnose.causes.evidence import Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import poll_facts
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.waits.word import Word
from hangscope._sass import expression as x


def _judge(stuck: StuckWord) -> Verdict | None:
    word, tally = stuck.word, stuck.tally
    if tally and tally.gate:
        is_past = tally.needed is not None and tally.direction == 1 and tally.count >= tally.needed
    else:
        is_past = any(map(word.has_passed, word.goals)) and not word.is_lock and bool(tally or _is_a_number(word))
    if not is_past:
        return None
    was_polled = word.reading.observed_from != "earlier-register"
    return Verdict(lacking({Premise.COUNT_ADDS_UP: tally and not tally.gate, Premise.VALUE_POLLED: was_polled}))


def _is_a_number(word: Word) -> bool:
    """A stored word has an order if it is a turn that the kernel numbers, or an epoch that all its threads share."""
    target = word.poll.awaited.target
    if not target or target.op == "constant":
        return False
    values = (writing.values for writing in word.writers.writings)
    return any(own is None or len(set(own.tolist())) > 1 for own in values) or not target.flags & (x.CTA | x.THREAD)


RULE = Rule(Cause.OVERSHOOT, poll_facts, judge_word=_judge)
