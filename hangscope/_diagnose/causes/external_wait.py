"""Nothing in the kernel is known to write the word: a peer, the host or another kernel must."""

from hangscope._diagnose.causes.evidence import Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import poll_facts
from hangscope._diagnose.policy import Cause, Premise


def _judge(stuck: StuckWord) -> Verdict:
    return Verdict(frozenset({Premise.NO_OUTSIDE_WRITER}), [] if stuck.shortfall else stuck.rescuers)


RULE = Rule(Cause.EXTERNAL_WAIT, poll_facts, judge_word=_judge)
