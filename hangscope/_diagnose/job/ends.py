"""The ends of the graph: ranks that others wait for, and that wait for nobody."""

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.members import Rank
from hangscope._diagnose.job.places import stands_in_caller
from hangscope._diagnose.job.stack_tree import shown_place
from hangscope._read.job.facts import Record

_OWN_FAILURES = {
    "gpu-error": Cause.GPU_STOPPED,
    "crashed": Cause.DEAD,
    "dead": Cause.DEAD,
    "unresponsive": Cause.SILENT,
}


def blame_own_failures(graph: Graph) -> None:
    # One kernel log, laid over the cores of identical nodes, seems to speak of them all.
    xids_tell = sum(bool(rank.gpu and rank.gpu.xids) for rank in graph.job.ranks) <= len(graph.job.ranks) / 2
    for rank in graph.job.ranks:
        finding = rank.gpu.finding if rank.gpu else None
        if finding and rank.gpu_state == "own-cause":
            graph.blame(Blame(rank, Cause.GPU_STOPPED, finding.certainty, "finding"))
        elif rank.gpu and rank.gpu.xids and xids_tell:
            graph.blame(Blame(rank, Cause.GPU_STOPPED, "likely", "xid"))
        elif (sign := rank.sign(*_OWN_FAILURES)) and not _has_timed_out(rank) and not _outlived(rank, sign.kind):
            graph.blame(Blame(rank, _OWN_FAILURES[sign.kind], "likely", sign.kind, text=sign.text))


def _has_timed_out(rank: Rank) -> bool:
    """A victim fails too, once its watchdog has given up."""
    head = rank.head("torch")
    return bool(head and head[0].origin == "watchdog" and head[1].operation)


def _outlived(rank: Rank, kind: str) -> bool:
    """RAS gets no answer from a process that a debugger has paused, as a capture does."""
    return kind == "unresponsive" and rank.gpu is not None and rank.gpu.is_known


def blame_absent(graph: Graph) -> list[Rank]:
    """Returns the ranks that seem idle and could not be told apart."""
    found: dict[Rank, Blame] = {}
    doubtful: list[Rank] = []
    for wait in sorted(graph.waits, key=lambda wait: (wait.is_weak, wait.call.is_transfer, -len(wait.waiters))):
        if wait.ledger is None:
            continue
        known, guessed = _idle(graph, wait.absent), _idle(graph, wait.guessed)
        known += [rank for rank in _idle(graph, wait.unheard) if rank.is_seen or wait.ledger in rank.facts.records]
        if len(guessed) > 1 or (wait.is_weak and len(known) > len(wait.waiters)):
            doubtful += known + guessed
            continue
        if _is_extra_call(graph, wait, known):
            found |= {rank: Blame(rank, Cause.MISMATCH, "possible", "extra", wait) for rank in wait.waiters}
            continue
        recorded = set(wait.absent)
        for rank in known + guessed:
            is_sure = rank in recorded and not _is_inferred(wait) and len(known) <= len(graph.job.ranks) / 2
            found.setdefault(rank, Blame(rank, Cause.NOT_ENTERED, "likely" if is_sure else "possible", "absent", wait))
    in_transfer = [rank for rank in found if _may_be_in_transfer(rank)]
    if len(found) > 1:
        doubtful += [found.pop(rank).rank for rank in in_transfer]
    for blame in found.values():
        graph.blame(blame)
    _blame_outliers_of_ras(graph)
    return [rank for rank in dict.fromkeys(doubtful) if rank not in graph.blames]


def _is_extra_call(graph: Graph, wait: Wait, idle: list[Rank]) -> bool:
    """A few ranks wait for most of the job, and no stack shows that all those have gone somewhere else."""
    if len(idle) <= len(graph.job.ranks) / 2 or 3 * len(wait.waiters) > len(idle) or _may_be_in_transfer(idle[0]):
        return False
    return idle[0].place is None or stands_in_caller(idle[0].place, shown_place(wait.waiters[0]))


def _idle(graph: Graph, ranks: list[Rank]) -> list[Rank]:
    return [rank for rank in ranks if rank not in graph.blames and not graph.is_waiting(rank)]


def _is_inferred(wait: Wait) -> bool:
    return wait.is_weak and not (wait.standing and wait.standing.origin == "watchdog")


def _may_be_in_transfer(rank: Rank) -> bool:
    record = rank.facts.records.get("torch")
    return bool(record and record.hides_transfers and not rank.place)


def _blame_outliers_of_ras(graph: Graph) -> None:
    """Its text form lists only the few ranks that differ, so it gives no graph."""
    if graph.blames:
        return
    for rank in graph.job.ranks:
        if sign := rank.sign("other-operation"):
            graph.blame(Blame(rank, Cause.MISMATCH, "possible", "counts", text=sign.text))
        elif (sign := rank.sign("behind")) and not graph.is_waiting(rank):
            graph.blame(Blame(rank, Cause.NOT_ENTERED, "possible", "counts", text=sign.text))


def stopped_short(graph: Graph) -> list[Rank]:
    """Waiting ranks whose hosts queued less than the others in the same call. That may be a second fault, or a sync."""
    found: list[Rank] = []
    for wait in (wait for wait in graph.waits if wait.ledger == "torch" and not wait.queued):
        records = {rank: rank.facts.records["torch"] for rank in wait.waiters if rank not in graph.blames}
        queued = {rank: _calls_queued(record) for rank, record in records.items() if record.is_whole}
        most = max(queued.values(), default=0)
        short = [rank for rank, count in queued.items() if count < most]
        found += short if len(short) <= len(queued) / 2 else []
    return list(dict.fromkeys(found))


def _calls_queued(record: Record) -> int:
    return sum((each.entered or 0) - (each.finished or 0) for each in record.standings.values() if each.pending)
