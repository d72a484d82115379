"""Threads are in a spin loop, and the capture is too thin to say more."""

from hangscope._diagnose.causes.evidence import Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import poll_facts
from hangscope._diagnose.policy import Cause, Premise


def _judge(stuck: StuckWord) -> Verdict | None:
    word = stuck.word
    has_no_value = word.reading.observed is None and bool(word.writers.writings)
    if stuck.shortfall or not (word.address is None or not word.roster.launch.complete or has_no_value):
        return None
    return Verdict(frozenset({Premise.THREADS_AND_ADDRESS}))


RULE = Rule(Cause.UNEXPLAINED_WAIT, poll_facts, judge_word=_judge)
