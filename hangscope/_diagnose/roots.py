"""Follows every stuck thread's chain of waits to its end, and groups those with one cause."""

from typing import NamedTuple

from hangscope._diagnose.causes.evidence import Root, Rule, StuckThreads, StuckWord, Verdict
from hangscope._diagnose.causes.rules import RULES
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.policy import rank_of
from hangscope._diagnose.threads.party import Party
from hangscope._diagnose.waits.graph import Node, knots
from hangscope._diagnose.waits.syncs import Barrier
from hangscope._diagnose.waits.waitfor import WaitFor
from hangscope._diagnose.waits.word import Word


class Judgement(NamedTuple):
    """The first rule that fits a word."""

    stuck: StuckWord
    rule: Rule
    verdict: Verdict


class Blame:
    """The edges from each stuck node to what is to blame for it. For a word, its verdict says."""

    def __init__(self, graph: WaitFor) -> None:
        self.graph = graph
        self._judgements: dict[Word, Judgement] = {}

    def __call__(self, node: Node) -> list[Node]:
        return list(self.judgement(node).verdict.blames) if isinstance(node, Word) else self.graph.held_by(node)

    def judgement(self, word: Word) -> Judgement:
        if word not in self._judgements:
            stuck = StuckWord(word, self.graph)
            found = (Judgement(stuck, rule, verdict) for rule in RULES if (verdict := rule.judge_word(stuck)))
            self._judgements[word] = next(found)
        return self._judgements[word]


def find_roots(blame: Blame) -> list[Root]:
    roots: dict[tuple[Launch, Rule], Root] = {}
    root_of: dict[Node, Root] = {}
    for knot in knots(blame.graph.stuck, blame):
        beyond = {root_of[other] for node in knot for other in blame(node) if other in root_of}
        root = min(beyond, key=_rank) if beyond else _add_end(roots, StuckThreads(knot, blame.graph), blame)
        if root:
            root_of.update(dict.fromkeys(knot, root))
            root.parties += (node for node in knot if isinstance(node, Party))
    for root in roots.values():
        root.words.sort(key=lambda stuck: stuck.word.address or 0)
    return sorted((root for root in roots.values() if root.parties), key=_rank)


def _rank(root: Root) -> tuple[int, int, int]:
    return *rank_of(root.rule.cause), root.launch.number


def _add_end(roots: dict[tuple[Launch, Rule], Root], knot: StuckThreads, blame: Blame) -> Root | None:
    judged = [blame.judgement(node) for node in knot.nodes if isinstance(node, Word)]
    owners = knot.parties + [node.waiting[0] for node in knot.nodes if isinstance(node, Barrier)]
    if judged:
        first = min(judged, key=lambda found: rank_of(found.rule.cause))
        launch, rule = first.stuck.word.roster.launch, first.rule
        judged = [found for found in judged if found.rule is rule and found.stuck.word.roster.launch is launch]
        verdicts = [found.verdict for found in judged]
    elif owners:
        launch = owners[0].launch
        rule, verdicts = next((rule, [verdict]) for rule in RULES if (verdict := rule.judge_threads(knot)))
    else:
        return None
    root = roots.get((launch, rule)) or roots.setdefault((launch, rule), Root(launch, rule, knot.graph))
    root.words += (found.stuck for found in judged)
    root.verdicts += verdicts
    root.knots.append(knot)
    return root
