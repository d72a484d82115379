"""Builds the wait-for graph of a job's ranks, and says where it ends."""

from dataclasses import dataclass
from itertools import groupby

from hangscope._diagnose.job.calls import add_recorded_calls
from hangscope._diagnose.job.cycles import blame_cycles, blame_stopped_senders
from hangscope._diagnose.job.ends import blame_absent, blame_own_failures, stopped_short
from hangscope._diagnose.job.gpu_groups import RankGroup, group_captures, mark_victims
from hangscope._diagnose.job.graph import Graph, Wait
from hangscope._diagnose.job.groups import find_groups
from hangscope._diagnose.job.members import Job, Rank
from hangscope._diagnose.job.outliers import blame_outliers
from hangscope._diagnose.job.ring import add_kernel_waits
from hangscope._diagnose.job.silent import blame_silent
from hangscope._diagnose.job.stack_tree import Branch, merge_stacks
from hangscope._diagnose.job.suspects import (
    Blocked,
    Suspect,
    by_weight,
    describe_suspect,
    describe_wait,
    known_number,
    numbers_of,
)

_MOST_OTHER_WAITS, _MOST_REMARKS = 100, 100


@dataclass
class Remark:
    """Something that a source said, and that blames nobody by itself."""

    # network, size-mismatch, watchdog-stuck, stopped-short, hidden-lines, moving, restarted, stale or unseen-step
    kind: str
    rank: int | None
    host: str | None
    text: str


@dataclass
class Span:
    first: int
    last: int
    state: str  # suspect, waiting, other or missing


@dataclass
class Ranks:
    verdict: str
    suspects: list[Suspect]
    undecided: list[int]  # the culprit seems to be among them
    waits: list[Blocked]
    stacks: list[Branch]
    groups: list[RankGroup]
    count: int
    size: int
    states: list[Span]
    missing: list[int]
    unnumbered: list[str]  # the sources of processes whose rank is not known
    remarks: list[Remark]


def diagnose_ranks(job: Job) -> Ranks:
    """The surest rules come first, since each later one passes over what is already explained."""
    graph = Graph(job, find_groups(job))
    blame_own_failures(graph)
    add_recorded_calls(graph)
    undecided = blame_absent(graph)
    blame_stopped_senders(graph)
    add_kernel_waits(graph)
    on_cycle = blame_cycles(graph)
    blame_silent(graph, on_cycle)
    undecided += on_cycle or blame_outliers(graph)

    blames = sorted(graph.blames.values(), key=by_weight)
    suspected = [blame.rank for blame in blames]
    mark_victims(job.ranks, suspected)
    waits = _shown_waits(graph, [blame.wait for blame in blames if blame.wait])
    groups = group_captures(job.ranks, [blame.likely_match or blame.rank for blame in blames])
    return Ranks(
        _verdict(graph, groups, bool(on_cycle)),
        [describe_suspect(blame, waits[blame.wait] if blame.wait else None) for blame in blames],
        [] if blames else numbers_of(undecided or _awaited(graph)),
        list(map(describe_wait, waits)),
        merge_stacks(job.ranks, set(suspected)),
        groups,
        len(job.ranks),
        job.size,
        _states(graph),
        job.missing,
        [rank.facts.sources[0] for rank in job.ranks if known_number(rank) is None],
        _remarks(graph),
    )


def _awaited(graph: Graph) -> list[Rank]:
    return [rank for wait in graph.waits for rank in wait.blockers if not graph.waits_of.get(rank)]


def _shown_waits(graph: Graph, blamed: list[Wait]) -> dict[Wait, int]:
    """Those that name a suspect, then those that hold the most ranks; each with its index."""
    others = sorted(graph.waits, key=lambda wait: len(wait.queued) - len(wait.waiters))[:_MOST_OTHER_WAITS]
    return {wait: index for index, wait in enumerate(dict.fromkeys([*blamed, *others]))}


def _verdict(graph: Graph, groups: list[RankGroup], has_cycle: bool) -> str:
    job = graph.job
    if graph.blames:
        is_shared = len(groups) == 1 and groups[0].state == "own-cause" and len(groups[0].captures) == len(job.ranks)
        return "same-hang" if is_shared and len(job.ranks) > 1 else "suspects"
    if has_cycle:
        return "cycle"
    if graph.has_moved or any(sign.kind == "moving" for sign in job.signs):
        return "moving"
    if any(wait.ledger and not wait.blockers and not wait.is_open for wait in graph.waits):
        return "all-entered"
    if any(map(graph.is_waiting, job.ranks)):
        return "waiting"
    return "no-wait"


def _states(graph: Graph) -> list[Span]:
    states = dict.fromkeys(graph.job.missing, "missing")
    for rank in (*graph.job.ranks, *graph.blames):
        if rank.facts.rank is not None and states.get(rank.facts.rank) != "suspect":
            unblamed = "waiting" if graph.is_waiting(rank) else "other"
            states[rank.facts.rank] = "suspect" if rank in graph.blames else unblamed
    runs = groupby(enumerate(sorted(states)), lambda pair: (pair[1] - pair[0], states[pair[1]]))
    numbered = ((state, [number for _, number in run]) for (_, state), run in runs)
    return [Span(numbers[0], numbers[-1], state) for state, numbers in numbered]


def _remarks(graph: Graph) -> list[Remark]:
    remarks = [Remark(sign.kind, None, None, sign.text) for sign in dict.fromkeys(graph.job.signs)]
    remarks += [Remark("stopped-short", rank.facts.rank, rank.facts.host, "") for rank in stopped_short(graph)]
    for sender, receiver, step in graph.unseen_steps:
        text = f"{step}, which rank {known_number(sender)} has posted"
        remarks.append(Remark("unseen-step", known_number(receiver), receiver.facts.host, text))
    for rank in graph.job.ranks:
        signs = (sign for sign in rank.facts.signs if sign.kind in ("network", "size-mismatch", "watchdog-stuck"))
        remarks += [Remark(sign.kind, rank.facts.rank, rank.facts.host, sign.text) for sign in signs]
    return remarks[:_MOST_REMARKS]
