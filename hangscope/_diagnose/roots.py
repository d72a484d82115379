"""Follows every stuck thread's chain of waits to its end, and groups those with one cause."""

from dataclasses import dataclass, field

from hangscope._diagnose.causes.counters import judge_counter
from hangscope._diagnose.causes.mbarriers import is_mbarrier, judge_mbarrier
from hangscope._diagnose.causes.signals import judge_signal
from hangscope._diagnose.causes.threads import judge_knot
from hangscope._diagnose.graph import Node, knots
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.party import Party
from hangscope._diagnose.syncs import Barrier
from hangscope._diagnose.verdict import CAUSES, Verdict
from hangscope._diagnose.word import Word

# A fault is the cause of whatever waits for it, and a wait for the outside may be healthy.
_PRECEDENCE = (
    "fault",
    *(cause for cause in CAUSES if cause not in ("fault", "external-wait", "unexplained-wait")),
    "external-wait",
    "unexplained-wait",
)


@dataclass(eq=False)
class Root:
    """The ends of chains, in one grid, that have one cause."""

    launch: Launch
    cause: str
    verdicts: list[Verdict] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    ends: set[Node] = field(default_factory=set)
    parties: list[Party] = field(default_factory=list)  # all that it blocks, in any grid

    @property
    def rank(self) -> tuple[int, int]:
        return _PRECEDENCE.index(self.cause), self.launch.number


def find_roots(stuck: list[Node]) -> list[Root]:
    for word in (node for node in stuck if isinstance(node, Word)):
        word.verdict = judge_mbarrier(word) if is_mbarrier(word) else judge_counter(word) or judge_signal(word)
    roots: dict[tuple[Launch, str], Root] = {}
    root_of: dict[Node, Root] = {}
    for knot in knots(stuck):
        beyond = [root_of[other] for node in knot for other in node.blames() if other in root_of]
        root = min(beyond, key=lambda root: root.rank) if beyond else _add_end(roots, knot)
        if root:
            root_of.update(dict.fromkeys(knot, root))
            root.parties += (node for node in knot if isinstance(node, Party))
    return sorted((root for root in roots.values() if root.parties), key=lambda root: root.rank)


def _add_end(roots: dict[tuple[Launch, str], Root], knot: list[Node]) -> Root | None:
    judged = [(word.roster.launch, word.verdict) for word in knot if isinstance(word, Word) and word.verdict]
    owners = [
        node.launch if isinstance(node, Party) else node.roster.launch
        for node in knot
        if isinstance(node, Party | Barrier)
    ]
    if not judged and not owners:
        return None
    launch, verdict = (
        min(judged, key=lambda pair: _PRECEDENCE.index(pair[1].cause)) if judged else (owners[0], judge_knot(knot))
    )
    root = roots.setdefault((launch, verdict.cause), Root(launch, verdict.cause))
    words = [word for word in knot if isinstance(word, Word) and word.roster.launch is launch]
    root.words += (word for word in words if word.verdict and word.verdict.cause == verdict.cause)
    root.verdicts += [word.verdict for word in words if word.verdict and word.verdict.cause == verdict.cause] or [
        verdict
    ]
    root.ends.update(knot)
    return root
