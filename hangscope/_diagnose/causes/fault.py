"""A warp has an exception, or sits in a trap handler."""

from dataclasses import replace

from hangscope._diagnose.causes.culprit import Culprit, culprit_of, party_in
from hangscope._diagnose.causes.evidence import Root, Rule, StuckThreads, Verdict
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.places import code_at
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.party import State


def _judge(stuck: StuckThreads) -> Verdict | None:
    party = party_in(stuck, State.FAULT)
    return Verdict(lacking({Premise.EXCEPTION_RECORDED: party.fault})) if party else None


def _facts(root: Root) -> Culprit:
    party, facts = culprit_of(root, State.FAULT)
    if not party.fault or party.fault.error_pc is None:
        return replace(facts, exception=party.fault.exception if party.fault else None)
    kernel, sites = party.launch.sites_at(party.fault.error_pc)
    instruction = code_at(party.launch, kernel, sites[0]) if kernel and sites else None
    return replace(facts, exception=party.fault.exception, instruction=instruction, exact=True)


RULE = Rule(Cause.FAULT, _facts, judge_threads=_judge)
