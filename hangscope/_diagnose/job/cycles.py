"""Ranks that wait for each other, and which of them broke the order that the rest of the job keeps."""

import math
from collections import Counter

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.groups import role_of
from hangscope._diagnose.job.members import Rank
from hangscope._read.job.facts import Call, Ledger, Standing

_MOST_VOTERS = 512
_MOST_SEARCHES = 64

Step = tuple[Standing, Call]


def blame_stopped_senders(graph: Graph) -> None:
    """A send may be left pending while the host goes on. That can make a rank stuck on the host look like a waiter."""
    candidates = {
        rank: wait
        for wait in graph.waits
        if wait.ledger and not wait.call.is_transfer
        for rank in wait.absent
        if rank not in graph.blames and _has_only_transfers(graph, rank) and _went_on_past(wait, rank)
    }
    for rank, wait in list(candidates.items())[:_MOST_SEARCHES]:
        held_up = graph.held_up_by([rank])
        if any(own in held_up for own in graph.waits_of[rank]):
            graph.blame(Blame(rank, Cause.NOT_ENTERED, "likely", "absent", wait))


def _has_only_transfers(graph: Graph, rank: Rank) -> bool:
    waits = graph.waits_of.get(rank)
    return bool(waits) and all(wait.call.is_transfer for wait in waits or ())


def _went_on_past(wait: Wait, rank: Rank) -> bool:
    """Whether a rank in the collective has all the same transfers pending, which shows that they hold up no host."""
    return _transfers(rank) <= _transfers(wait.waiters[0])


def _transfers(rank: Rank) -> set[tuple[object, ...]]:
    standings = [each for record in rank.facts.records.values() for each in record.standings.values()]
    return {
        (role_of(each), call.operation, call.number) for each in standings for call in each.pending if call.is_transfer
    }


def blame_cycles(graph: Graph) -> list[Rank]:
    """Returns the ranks that are on a cycle which no other blame explains."""
    ranks, waits = _cycles(graph)
    missed = [(rank, wait) for wait in waits for rank in (*wait.absent, *wait.guessed, *wait.queued) if rank in ranks]
    orders: dict[object, float] = {}
    shares: dict[Rank, tuple[float, Wait, Step]] = {}
    for rank, wait in missed:
        head = rank.head(wait.ledger) if wait.ledger else None
        if not head or not wait.standing or not wait.ledger or head[1].is_transfer or wait.call.is_transfer:
            continue
        key = (role_of(head[0]), head[1].number, role_of(wait.standing), wait.call.number)
        if head[0].group != wait.standing.group and key not in orders:
            orders[key] = _share_of_order(graph, wait.ledger, head, (wait.standing, wait.call))
        if key in orders and orders[key] <= min(0.5, shares.get(rank, (1.0,))[0]):
            shares[rank] = orders[key], wait, head
    least = min((share for share, _, _ in shares.values()), default=0)
    for rank, (share, wait, head) in shares.items():
        if share < 0.5 or least == 0.5:
            certainty = "likely" if share < 0.5 and not wait.is_weak else "possible"
            graph.blame(Blame(rank, Cause.ORDER, certainty, "minority" if share < 0.5 else "tie", wait, head))
    if not shares:
        _blame_transfer_cycle(graph, ranks, missed)
    return [rank for rank in graph.job.ranks if rank in ranks]


def _cycles(graph: Graph) -> tuple[set[Rank], list[Wait]]:
    """Strips what waits for nothing that remains, and what nothing that remains waits for."""
    explained = graph.held_up_by(graph.blames)
    waits = [wait for wait in graph.waits if wait.ledger and wait not in explained]
    edges: list[tuple[object, object]] = [(wait, rank) for wait in waits for rank in wait.blockers]
    # A rank that is queued for a call is held up by its earlier one, and not by itself.
    for wait in waits:
        queued = set(wait.queued)
        edges += [(rank, wait) for rank in wait.waiters if rank not in queued]
    for _ in range(2):
        edges = [(target, source) for source, target in _without_sources(edges)]
    nodes = {source for source, _ in edges}
    return {node for node in nodes if isinstance(node, Rank)}, [wait for wait in waits if wait in nodes]


def _without_sources(edges: list[tuple[object, object]]) -> list[tuple[object, object]]:
    incoming = Counter(target for _, target in edges)
    targets: dict[object, list[object]] = {}
    for source, target in edges:
        targets.setdefault(source, []).append(target)
    free = [node for node in targets if not incoming[node]]
    while free:
        for target in targets.pop(free.pop(), ()):
            incoming[target] -= 1
            free += [] if incoming[target] else [target]
    return [(source, target) for source, target in edges if source in targets]


def _share_of_order(graph: Graph, ledger: Ledger, first: Step, second: Step) -> float:
    """Of the ranks that have made either call, or its like in a sibling group, the share that made `first` first."""
    ranks = graph.job.ranks
    votes = [
        earlier < later
        for rank in ranks[:: len(ranks) // _MOST_VOTERS | 1]
        if (earlier := _position(rank, ledger, first)) != (later := _position(rank, ledger, second))
    ]
    return sum(votes) / len(votes) if votes else 0.5


def _position(rank: Rank, ledger: Ledger, step: Step) -> float:
    standings = rank.facts.records[ledger].standings if ledger in rank.facts.records else {}
    alike = (each for each in standings.values() if role_of(each) == role_of(step[0]))
    standing = standings.get(step[0].group) or next(alike, None)
    if standing is None or (standing.entered or 0) < step[1].number:
        return math.inf
    if call := standing.call(step[1].number):
        return call.position
    return -1 if step[1].number <= (standing.finished or 0) else math.inf


def _blame_transfer_cycle(graph: Graph, ranks: set[Rank], missed: list[tuple[Rank, Wait]]) -> None:
    """Sends and receives have no order to vote on."""
    left_behind = {
        rank: wait
        for wait in graph.waits
        if not wait.call.is_transfer
        for rank in wait.absent
        if rank in ranks and _has_only_transfers(graph, rank) and not _holds_its_peer(graph, wait, rank)
    }
    if len(left_behind) == 1:
        [(rank, wait)] = left_behind.items()
        graph.blame(Blame(rank, Cause.NOT_ENTERED, "possible", "absent", wait))
    elif len(ranks) == 2:
        for rank, wait in missed:
            own = rank.head(wait.ledger) if wait.ledger else None
            graph.blame(Blame(rank, Cause.ORDER, "possible", "tie", wait, own))


def _holds_its_peer(graph: Graph, wait: Wait, rank: Rank) -> bool:
    return any(peer in wait.waiters for own in graph.waits_of[rank] for peer in own.blockers)
