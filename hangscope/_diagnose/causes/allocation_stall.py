"""Warps ask their SM for tensor memory or registers again and again, and no thread is left to give any back."""

from dataclasses import dataclass

from hangscope._diagnose.causes.culprit import Culprit, culprit_of, party_in
from hangscope._diagnose.causes.evidence import Root, Rule, StuckThreads, Verdict
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.party import State
from hangscope._sass.opcodes import resource_asked_by


@dataclass(frozen=True, kw_only=True)
class AllocationStall(Culprit):
    """`resource` is tensor memory or registers."""

    resource: str | None


def _judge(stuck: StuckThreads) -> Verdict | None:
    return Verdict(frozenset({Premise.POOL_KNOWN})) if party_in(stuck, State.ALLOCATION) else None


def _facts(root: Root) -> AllocationStall:
    party, culprit = culprit_of(root, State.ALLOCATION)
    assert party.position and party.shown_site is not None
    request = party.position.kernel.instruction(party.shown_site)
    return AllocationStall(**vars(culprit), resource=resource_asked_by(request))


RULE = Rule(Cause.ALLOCATION_STALL, _facts, judge_threads=_judge)
