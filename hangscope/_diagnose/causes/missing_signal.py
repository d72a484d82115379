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
from hangscope._diagnose.waits.graph import Node
from hangscope._diagnose.waits.word import Word, parties_of
from hangscope._diagnose.waits.writers import Gap, Writing
from hangscope._sass import abi
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.address import share_a_base
from hangscope._sass.kernel import Kernel
from hangscope._snapshot.model import Dim3, set_bits

_MOST_LISTED = 16


@dataclass(frozen=True, kw_only=True)
class MissingSignal(PollFacts):
    """The stores that would end the wait, and the CTAs that left without making them."""

    exited: list[Dim3]
    passed_by: list[Dim3]
    stores: list[Code]
    ticket: bool
    behind_a_call: bool  # `stores` are then calls that were not followed


def _judge(stuck: StuckWord) -> Verdict | None:
    word = stuck.word
    if stuck.shortfall:
        owing = stuck.stuck_among(list(stuck.shortfall.arrivals.owed_live))
        return Verdict(frozenset({Premise.DEBTOR_KNOWN}), owing) if owing else None
    signals = _signals(stuck)
    if not signals:
        is_shared = word.first.space.kind == "shared"  # nothing outside a cluster can write that
        if is_shared or _hidden_signals(stuck) or _switched_off(stuck):
            return Verdict(lacking({Premise.DEBTOR_KNOWN: False, Premise.NO_OUTSIDE_WRITER: is_shared}))
        return None
    blames = [] if stuck.exited_signallers or _may_have_left(stuck, signals) else _waiting_elsewhere(stuck)
    is_exact = all(writing.certain for writing in signals) and word.reading.goal.is_met_by(0) is not None
    has_debtor = is_exact and any(word.helpful(writing).any() for writing in signals)
    premises = {Premise.DEBTOR_KNOWN: has_debtor, Premise.ABSENT_CTAS_KNOWN: not _may_be_yet_to_start(stuck, signals)}
    return Verdict(stuck.lacks_for_absence | lacking(premises), blames)


def _signals(stuck: StuckWord) -> list[Writing]:
    """Writes that would end the wait, by others than its waiters; or of the CTA's own number, whatever that is."""
    word, roster = stuck.word, stuck.word.roster
    own = (polling for polling in word.pollings if polling.lane.launch is roster.launch)
    pollers = [roster.flat(polling.cta, thread) for polling in own for thread in set_bits(polling.threads)]

    def is_signal(writing: Writing) -> bool:
        helpers = set(writing.threads[word.helpful(writing)].tolist())
        by_others = helpers.difference(pollers if writing.roster is roster else ())
        return bool(by_others or (writing.access.value or x.ZERO).flags & x.CTA)

    return list(filter(is_signal, word.writers.writings if _closes_a_cycle(stuck) else stuck.own_writings))


def _may_be_yet_to_start(stuck: StuckWord, signals: list[Writing]) -> bool:
    """A CTA after the last resident one cannot have exited without signalling, so perhaps it never ran."""
    last = ((writing, writing.roster.trailing[writing.threads // writing.roster.census.width]) for writing in signals)
    return any((is_last & writing.done & stuck.word.helpful(writing)).any() for writing, is_last in last)


def _switched_off(stuck: StuckWord) -> list[Access]:
    """Writes to the word that the launch's parameters keep from threads that have exited."""
    word, roster = stuck.word, stuck.word.roster
    population, exited = roster.population(word.kernel), roster.mask_of(EXITED)
    parts = word.kernel.parts(word.poll.address)

    def hits(write: Access) -> bool:
        if not write.address or write.space != "global" or not share_a_base(parts, word.kernel.parts(write.address)):
            return False
        numbers, known = population.everywhere(population.value(write.address))
        threads = roster.census.unpack(population.would_run_in_some_launch(write) & exited) & known
        is_here = (numbers < (word.address or 0) + word.poll.access.size) & (numbers + write.size > (word.address or 0))
        return bool((threads & is_here).any()) and not population.would_run(write).any()

    return list(filter(hits, word.kernel.writes)) if exited.any() else []


def _closes_a_cycle(stuck: StuckWord) -> bool:
    """Another grid would write the word, and waits in its turn for one of those that wait here."""
    word = stuck.word
    pending: list[Node] = [party for party in _certain_rescuers(word) if party.launch is not word.roster.launch]
    seen = set(pending)
    for node in pending:
        onward = _certain_rescuers(node) if isinstance(node, Word) else stuck.graph.held_by(node)
        pending += (other for other in onward if other not in seen)
        seen.update(onward)
    return word in seen


def _certain_rescuers(word: Word) -> list[Party]:
    return [party for writing, chosen in word.rescuers if writing.certain for party in parties_of(writing, chosen)]


def _hidden_signals(stuck: StuckWord) -> list[Gap]:
    """Calls through a pointer that are handed the word's own pointer, by threads that have since exited."""
    word, roster = stuck.word, stuck.word.roster
    bases, exited = word.kernel.parts(word.poll.address).bases, roster.mask_of(EXITED)
    calls = (
        gap for gap in word.writers.gaps if gap.kind == "call" and gap.roster is roster and gap.kernel is word.kernel
    )
    return [
        call
        for call in calls
        if (roster.population(word.kernel).ever.at(call.site) & exited).any()
        and not bases.isdisjoint(x.walk(*_arguments(word.kernel, call.site), into=lambda node: node.op != "load"))
    ]


def _arguments(kernel: Kernel, site: int) -> list[x.Expr]:
    return [value for name, value in kernel.operands_at(site).state.items() if name in abi.ARGUMENTS]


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
    sites = list(dict.fromkeys((at.roster.launch, at.kernel, at.access.site) for at in _signals(first)))
    sites = sites or [
        (root.launch, first.word.kernel, at.site) for at in _switched_off(first) or _hidden_signals(first)
    ]
    return MissingSignal(
        **vars(poll_facts(root)),
        exited=in_launch_order(
            root, (cta for stuck in root.words if not stuck.shortfall for cta in stuck.exited_signallers)
        ),
        passed_by=[],
        stores=[code_at(*site) for site in sites[:_MOST_LISTED]],
        behind_a_call=not _signals(first) and not _switched_off(first) and bool(_hidden_signals(first)),
        ticket=first.word.is_ticket,
    )


RULE = Rule(Cause.MISSING_SIGNAL, _facts, judge_word=_judge)
