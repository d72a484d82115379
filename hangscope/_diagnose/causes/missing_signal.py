"""The kernel has a write that would end the wait, and no live thread can reach it in time."""

from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import PollFacts, in_launch_order, poll_facts
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.findings import Code
from hangscope._diagnose.places import code_at
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.party import Party
from hangscope._diagnose.threads.roster import EXITED
from hangscope._diagnose.waits.writers import Writing
from hangscope._sass import expression as x
from hangscope._snapshot.model import Dim3, set_bits

_MOST_LISTED = 16


@dataclass(frozen=True, kw_only=True)
class MissingSignal(PollFacts):
    """The stores that would end the wait, and the CTAs that left without making them."""

    exited: list[Dim3]
    passed_by: list[Dim3]
    stores: list[Code]
    ticket: bool


def _judge(stuck: StuckWord) -> Verdict | None:
    word = stuck.word
    if stuck.shortfall:
        owing = stuck.stuck_among(list(stuck.shortfall.arrivals.owed_live))
        return Verdict(frozenset({Premise.DEBTOR_KNOWN}), owing) if owing else None
    signals = _signals(stuck)
    if not signals:
        return None
    blames = [] if stuck.exited_signallers or _may_have_left(stuck, signals) else _waiting_elsewhere(stuck)
    is_exact = all(writing.certain for writing in signals) and word.reading.goal.is_met_by(0) is not None
    has_debtor = is_exact and any(word.helpful(writing).any() for writing in signals)
    return Verdict(stuck.lacks_for_absence | lacking({Premise.DEBTOR_KNOWN: has_debtor}), blames)


def _signals(stuck: StuckWord) -> list[Writing]:
    """A store of the CTA's own number counts even if no launched CTA has the awaited one."""
    word, roster = stuck.word, stuck.word.roster
    own = (polling for polling in word.pollings if polling.lane.launch is roster.launch)
    pollers = [roster.flat(polling.cta, thread) for polling in own for thread in set_bits(polling.threads)]
    return [
        writing
        for writing in stuck.own_writings
        if (writing.access.value or x.ZERO).flags & x.CTA
        or not set(writing.threads[word.helpful(writing)]) <= {*pollers}
    ]


def _may_have_left(stuck: StuckWord, signals: list[Writing]) -> bool:
    """Where an index is unknown, each waiter could be the one that owes; a CTA that has exited is the likelier."""
    if any(writing.certain for writing, chosen in stuck.word.rescuers if chosen.any()):
        return False
    roster = stuck.word.roster
    left = (writing.ctas(writing.status == EXITED) for writing in signals if not writing.certain)
    return any(cta not in roster.by_cta for ctas in left for cta in ctas)


def _waiting_elsewhere(stuck: StuckWord) -> list[Party]:
    graph = stuck.graph
    polled = ((party, graph.waiting[party].pollings if party in graph.waiting else ()) for party in stuck.rescuers)
    return [party for party, pollings in polled if all(graph.words[own] is not stuck.word for own in pollings)]


def _facts(root: Root) -> MissingSignal:
    first = root.words[0]
    sites = list(dict.fromkeys((writing.kernel, writing.access.site) for writing in _signals(first)))
    return MissingSignal(
        **vars(poll_facts(root)),
        exited=in_launch_order(
            root, (cta for stuck in root.words if not stuck.shortfall for cta in stuck.exited_signallers)
        ),
        passed_by=[],
        stores=[code_at(root.launch, *site) for site in sites[:_MOST_LISTED]],
        ticket=first.word.is_ticket,
    )


RULE = Rule(Cause.MISSING_SIGNAL, _facts, judge_word=_judge)
