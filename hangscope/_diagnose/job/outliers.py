"""Where nothing says who waits for whom: the few ranks that stand apart from the many that wait."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.members import Rank
from hangscope._diagnose.job.places import stands_in_caller
from hangscope._read.job.facts import Call


@dataclass
class _Scene:
    """The ranks of which something is seen, less those already blamed."""

    waiting: list[Rank]
    others: list[list[Rank]]  # by where they stand, the largest group first
    total: int


def blame_outliers(graph: Graph) -> list[Rank]:
    """Returns the ranks that do not wait, and are too many to blame."""
    if any(not wait.is_open or wait.blockers for wait in graph.waits) and not _has_loose_ends(graph):
        return []
    scene = _scene(graph)
    if not scene.waiting and not _may_wait_unseen(scene):
        return []
    wait = _common_wait(graph, scene.waiting)
    _blame_few(graph, scene, wait)
    if graph.blames or not scene.waiting:
        return []
    if graph.job.missing:
        _blame_missing(graph, wait)
    elif not scene.others and not graph.waits:
        _blame_other_call(graph, scene.waiting)
    return [rank for group in scene.others for rank in group]


def _scene(graph: Graph) -> _Scene:
    ranks = [rank for rank in graph.job.ranks if rank not in graph.blames and (rank.is_seen or _is_logged(rank))]
    others = _grouped([rank for rank in ranks if not graph.is_waiting(rank)], _whereabouts)
    return _Scene([rank for rank in ranks if graph.is_waiting(rank)], others, len(ranks))


def _blame_few(graph: Graph, scene: _Scene, wait: Wait | None) -> None:
    few = [rank for group in scene.others if _is_few(graph, group, scene) for rank in group]
    if graph.blames:  # a rank that is merely idle needs no second explanation
        few = [rank for rank in few if rank.place]
    if len(few) > scene.total / 2:
        return
    waiting = len(scene.waiting)
    is_sure = len(few) + waiting == scene.total and len(few) < waiting and not graph.job.missing
    for rank in few:
        # Of several places, a bare line of Python may be a wait for the GPU, as `loss.item()` is.
        is_shown = rank.place is not None and (len(scene.others) == 1 or rank.place.inside is not None)
        has_stopped = is_shown or rank.gpu_state == "no-kernel"
        graph.blame(Blame(rank, Cause.NOT_ENTERED, "likely" if is_sure and has_stopped else "possible", "apart", wait))


def _has_loose_ends(graph: Graph) -> bool:
    """Some chain ends at a rank that waits for one that cannot be named."""
    if graph.blames:
        return False
    blockers = (rank for wait in graph.waits for rank in wait.blockers)
    return any(wait.is_open and not wait.blockers for wait in graph.waits) or any(
        graph.is_waiting(rank) and not graph.waits_of.get(rank) for rank in blockers
    )


def _is_logged(rank: Rank) -> bool:
    record = rank.facts.records.get("torch")
    if record is None:
        return rank.sign("let-down") is not None
    return not record.is_whole or rank.head("torch") is not None


def _grouped(ranks: list[Rank], key: Callable[[Rank], object]) -> list[list[Rank]]:
    """The largest group first."""
    groups: dict[object, list[Rank]] = defaultdict(list)
    for rank in ranks:
        groups[key(rank)].append(rank)
    return sorted(groups.values(), key=len, reverse=True)


def _whereabouts(rank: Rank) -> object:
    return rank.place.key if rank.place else rank.gpu_state


def _may_wait_unseen(scene: _Scene) -> bool:
    """Most ranks stand at one line, such as `loss.item()`, and nothing shows that they have no collective in flight."""
    if not scene.others or len(scene.others[0]) <= scene.total / 2:
        return False
    rank = scene.others[0][0]
    return rank.place is not None and rank.gpu_state == "unknown" and "torch" not in rank.facts.records


def _is_few(graph: Graph, group: list[Rank], scene: _Scene) -> bool:
    """Many ranks at one place are more likely to be waiting there, or to have given up, than to be all at fault."""
    if len(group) == 1:
        return True
    if len(group) > 2 * len(scene.others[-1]):
        return False
    has_returned = bool(scene.waiting) and stands_in_caller(group[0].place, scene.waiting[0].place)
    if has_returned and graph.job.missing:  # as do the ranks whose call failed when a peer died
        return False
    if 4 * len(group) <= scene.total:
        return True
    is_elsewhere = len(group) == 2 or (group[0].place is not None and not has_returned)
    return len(scene.others) == 1 and len(group) <= len(scene.waiting) and is_elsewhere


def _common_wait(graph: Graph, waiting: list[Rank]) -> Wait | None:
    if graph.waits:
        return max(graph.waits, key=lambda wait: len(wait.waiters))
    by_call = _grouped(waiting, _operation)
    return Wait(Call(_operation(by_call[0][0]), 0), by_call[0]) if waiting else None


def _operation(rank: Rank) -> str:
    if rank.place and rank.place.activity in ("collective", "transfer"):
        return rank.place.operation or ""
    finding = rank.gpu.finding if rank.gpu else None
    return (finding.nccl.collective or "") if finding and finding.nccl else ""


def _blame_missing(graph: Graph, wait: Wait | None) -> None:
    job = graph.job
    is_filtered = any(sign.kind == "hidden-lines" for sign in job.signs)
    if 3 * len(job.missing) <= len(job.ranks) and not job.has_unnumbered and not is_filtered:
        for number in job.missing:
            graph.blame(Blame(job.numbered(number), Cause.SILENT, "possible", "unheard", wait))


def _blame_other_call(graph: Graph, waiting: list[Rank]) -> None:
    """All wait. With more than two places, or in a send or receive, some wait for each other in other groups."""
    groups = _grouped(waiting, _launch)
    if len(groups) == 1:
        groups = _grouped(waiting, _whereabouts)
    if len(groups) < 2 or len(groups[0]) <= len(waiting) / 2:
        return
    usual = _operation(groups[0][0])
    others = [rank for group in groups[1:] for rank in group]
    odd = [rank for rank in others if _operation(rank) != usual] or others
    is_one_call = len(_grouped(odd, _whereabouts)) == 1 and (len(odd) == 1 or _operation(odd[0]) != usual)
    if not is_one_call or any(rank.place and rank.place.activity == "transfer" for rank in waiting):
        return
    wait = Wait(Call(usual, 0), groups[0])
    # One that waits for its GPU may be waiting for this very collective there.
    for rank in (
        rank for rank in odd if rank.gpu_state == "waiting" or (rank.place and rank.place.activity != "device")
    ):
        graph.blame(Blame(rank, Cause.MISMATCH, "possible", "apart", wait, (None, Call(_operation(rank), 0))))


def _launch(rank: Rank) -> object:
    finding = rank.gpu.finding if rank.gpu else None
    kernel = rank.gpu.diagnosis.kernels[finding.grid] if rank.gpu and finding else None
    return (kernel.kernel, kernel.grid) if kernel else None
