"""Threads go round a loop that waits for nothing and cannot end."""

from dataclasses import dataclass

from hangscope._diagnose.causes.culprit import Culprit, culprit_of, party_in
from hangscope._diagnose.causes.evidence import Root, Rule, StuckThreads, Verdict
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.party import State
from hangscope._sass import expression as x
from hangscope._sass.describe import describe


@dataclass(frozen=True, kw_only=True)
class EndlessLoop(Culprit):
    """`repeats_while` is None for a loop with no exit; `walks_memory` says that what it reads leads it round."""

    repeats_while: str | None
    walks_memory: bool


def _judge(stuck: StuckThreads) -> Verdict | None:
    party = party_in(stuck, State.ENDLESS_LOOP)
    if not party:
        return None
    waiting = stuck.graph.waiting[party]
    is_private = not any(polling.poll.access.system_scope for polling in waiting.ways_out)
    return Verdict(lacking({Premise.EXACT_ARITHMETIC: waiting.is_exact, Premise.NO_OUTSIDE_WRITER: is_private}))


def _facts(root: Root) -> EndlessLoop:
    party, culprit = culprit_of(root, State.ENDLESS_LOOP)
    assert party.position and party.loop
    kernel = party.position.kernel
    continues = kernel.continues(party.loop)
    return EndlessLoop(
        **vars(culprit),
        repeats_while=None if continues is x.TRUE else describe(kernel.program, continues),
        walks_memory=len({polling.address for polling in root.graph.waiting[party].ways_out}) > 1,
    )


RULE = Rule(Cause.ENDLESS_LOOP, _facts, judge_threads=_judge)
