"""Ranks that left nothing. One may be dead, or may be waiting like the rest and have lost its files."""

from collections import defaultdict

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.groups import Group, role_of
from hangscope._diagnose.job.members import Rank

_MOST_UNLISTED_GROUPS = 256


def blame_silent(graph: Graph, on_cycle: list[Rank]) -> None:
    """Names those that alone hold up a call, and that no other culprit could be holding up in turn."""
    if graph.job.has_unnumbered:
        return
    explained = graph.held_up_by([*graph.blames, *on_cycle])
    waits = _unexplained_waits(graph, explained)
    groups = _groups_of_each(graph) if explained and waits else {}
    unlisted = [group for group in graph.groups if group.shortfall][:_MOST_UNLISTED_GROUPS] if explained else []
    found: dict[Rank, Blame] = {}
    for wait in waits:
        silent = _silent(graph, wait)
        certainty = "likely" if wait.has_failed and len(silent) == 1 else "possible"
        for rank in silent:
            if rank not in found and not _may_be_held_up(wait, [*groups.get(rank, ()), *unlisted], explained):
                found[rank] = Blame(rank, Cause.SILENT, certainty, "unheard", wait)
    if len(found) <= len(graph.job.ranks):
        graph.blames |= found


def _unexplained_waits(graph: Graph, explained: set[Rank | Wait]) -> list[Wait]:
    """Best are those that every other member has reached."""
    waits = [wait for wait in graph.waits if wait.has_failed or wait not in explained]
    waits = [wait for wait in waits if _silent(graph, wait) and _are_few(graph, wait)]
    decisive = [wait for wait in waits if wait.has_failed or not (wait.absent or wait.queued)]
    return sorted(decisive if decisive or explained else waits, key=lambda wait: -len(wait.waiters))


def _silent(graph: Graph, wait: Wait) -> list[Rank]:
    if wait.ledger is None:
        return []
    unheard = (rank for rank in wait.unheard if not rank.is_seen and wait.ledger not in rank.facts.records)
    return [rank for rank in unheard if rank not in graph.blames and not graph.is_waiting(rank)]


def _are_few(graph: Graph, wait: Wait) -> bool:
    """A log is often an excerpt, and a launcher ends the ranks that have not timed out yet."""
    if not (wait.standing and wait.standing.origin == "watchdog"):
        return len(graph.job.missing) <= len(graph.job.ranks)
    is_filtered = any(sign.kind == "hidden-lines" for sign in graph.job.signs)
    return not is_filtered and 3 * len(_silent(graph, wait)) <= len(wait.waiters)


def _groups_of_each(graph: Graph) -> dict[Rank, list[Group]]:
    groups: dict[Rank, list[Group]] = defaultdict(list)
    for group in graph.groups:
        for rank in group.in_order or ():
            groups[rank].append(group)
    return groups


def _may_be_held_up(wait: Wait, groups: list[Group], explained: set[Rank | Wait]) -> bool:
    """A rank in this call has been through the like of all that precedes it. Could the silent one still be in that?"""
    if wait.has_failed or not explained:
        return False
    record = wait.waiters[0].facts.records[wait.ledger or "torch"]
    if wait.call.is_transfer or not record.is_whole or record.hides_transfers:
        return True
    passed = {role_of(standing): standing.finished or 0 for standing in record.standings.values()}
    return any(
        rank in explained and (group.has_transfers or (standing.finished or 0) < passed.get(role_of(standing), 1))
        for group in groups
        if group.ledger == wait.ledger
        for rank, standing in group.standings.items()
    )
