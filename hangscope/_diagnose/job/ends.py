"""The ends of the graph: ranks that others wait for, and that wait for nobody."""

from dataclasses import replace

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.groups import role_of
from hangscope._diagnose.job.members import Rank
from hangscope._diagnose.job.places import stands_in_caller
from hangscope._diagnose.job.stack_tree import shown_place
from hangscope._read.job.facts import Call, Record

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
        elif (sign := rank.sign(*_OWN_FAILURES)) and not _is_contradicted(rank, sign.kind):
            graph.blame(Blame(rank, _OWN_FAILURES[sign.kind], "likely", sign.kind, text=sign.text))


def _is_contradicted(rank: Rank, kind: str) -> bool:
    if kind == "unresponsive":  # RAS gets no answer from a process that a capture has paused
        return rank.gpu is not None and rank.gpu.is_known
    head = rank.head("torch")
    if kind == "gpu-error":  # a victim's GPU fails too, once its watchdog has aborted the call
        return bool(head and head[0].origin == "watchdog" and head[1].operation)
    # It lived to wait with the rest: the error was caught, or it was ended as a victim.
    return head is not None or (rank.place is not None and rank.place.activity in ("collective", "transfer"))


def blame_absent(graph: Graph) -> list[Rank]:
    """Returns the ranks that seem idle and could not be told apart."""
    found: dict[Rank, Blame] = {}
    doubtful: list[Rank] = []
    for wait in sorted((wait for wait in graph.waits if wait.ledger), key=lambda wait: _precedence(graph, wait)):
        known, guessed = _known_idle(graph, wait), _idle(graph, wait.guessed)
        if len(guessed) > 1 or (wait.is_weak and len(known) > len(wait.waiters)):
            doubtful += known + guessed
        elif _are_few_enough_to_blame(graph, wait, known):
            found |= _absences(graph, wait, [rank for rank in known + guessed if rank not in found])
        elif _is_extra_call(wait, known[0]):
            found |= {rank: Blame(rank, Cause.MISMATCH, "possible", "extra", wait) for rank in wait.waiters}
        else:
            doubtful += known + wait.waiters
    doubtful += _blame_unless_in_transfer(graph, found)
    _blame_outliers_of_ras(graph)
    return [rank for rank in dict.fromkeys(doubtful) if rank not in graph.blames]


def _known_idle(graph: Graph, wait: Wait) -> list[Rank]:
    """Those that a record or a capture shows to be absent from the call, and that wait for nobody."""
    shown = [rank for rank in wait.unheard if rank.is_seen or wait.ledger in rank.facts.records]
    return _idle(graph, wait.absent + shown)


def _are_few_enough_to_blame(graph: Graph, wait: Wait, idle: list[Rank]) -> bool:
    """Where a few ranks wait for most of the job, the fault is more likely their own."""
    return len(idle) <= len(graph.job.ranks) / 2 or 3 * len(wait.waiters) > len(idle)


def _blame_unless_in_transfer(graph: Graph, found: dict[Rank, Blame]) -> list[Rank]:
    """Returns those that may be in a send or receive which their records leave out."""
    doubtful = [rank for rank in found if _may_be_in_transfer(rank)] if len(found) > 1 else []
    unanswered = {rank: wait for wait in reversed(graph.waits) if wait.call.is_transfer for rank in wait.absent}
    skipped = set(doubtful)
    for rank, blame in found.items():
        if rank in skipped:
            continue
        if rank in unanswered and blame.wait and _missed_transfer_first(rank, blame.wait.waiters[0]):
            blame.wait = unanswered[rank]
        graph.blame(blame)
    return doubtful


def _missed_transfer_first(rank: Rank, waiter: Rank) -> bool:
    """Whether the waiter, on its way to the call, finished more transfers than this rank has made."""
    own, theirs = (each.facts.records.get("torch", Record()).standings.values() for each in (rank, waiter))
    made = {role_of(each): each.transfers for each in own if each.transfers}
    return any(
        next((call.number - 1 for call in each.pending if call.is_transfer), each.transfers) > made[role_of(each)]
        for each in theirs
        if role_of(each) in made
    )


def _precedence(graph: Graph, wait: Wait) -> tuple[bool, bool, bool, int]:
    """A rank is blamed for the call that others stand in, and not for one that their hosts have queued behind it."""
    is_queued = bool(wait.queued) or wait not in graph.first_waits(wait.waiters[0])
    return wait.is_weak, is_queued, wait.call.is_transfer, -len(wait.waiters)


def _absences(graph: Graph, wait: Wait, ranks: list[Rank]) -> dict[Rank, Blame]:
    recorded = set(wait.absent) if ranks else set()
    is_sure = not _is_inferred(wait) and len(ranks) <= len(graph.job.ranks) / 2
    # The waiters' buffers may have lost the call in which they stand.
    finished = wait.standing.finished if wait.standing and not wait.call.is_transfer else None
    if finished is not None and finished + 1 < wait.call.number:
        wait = replace(wait, call=Call("", finished + 1))
    return {
        rank: Blame(rank, Cause.NOT_ENTERED, "likely" if is_sure and rank in recorded else "possible", "absent", wait)
        for rank in ranks
    }


def _is_extra_call(wait: Wait, idle: Rank) -> bool:
    """A few ranks wait for most of the job, and no stack shows that those are stuck somewhere else."""
    if _may_be_in_transfer(idle):
        return False
    return idle.place is None or stands_in_caller(idle.place, shown_place(wait.waiters[0]), depth=0)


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
