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
    missed = [(rank, wait) for wait in waits for rank in wait.blockers if rank in ranks]
    if not _blame_order(graph, missed):
        _blame_transfer_cycle(graph, ranks, missed)
    return [rank for rank in graph.job.ranks if rank in ranks]


def _blame_order(graph: Graph, missed: list[tuple[Rank, Wait]]) -> bool:
    """Each rank is in one collective and is missed in another. Returns whether any has the rarer order."""
    shares: dict[object, float] = {}
    minority, tied = [], []
    for rank, wait in missed:
        if not (wait.ledger and wait.standing and (head := rank.head(wait.ledger))):
            continue
        if head[1].is_transfer or wait.call.is_transfer or head[0].group == wait.standing.group:
            continue
        key = (role_of(head[0]), head[1].number, role_of(wait.standing), wait.call.number)
        if key not in shares:
            shares[key] = _share_of_order(graph, wait.ledger, head, (wait.standing, wait.call))
        if shares[key] < 0.5:
            minority.append(Blame(rank, Cause.ORDER, "possible" if wait.is_weak else "likely", "minority", wait, head))
        elif shares[key] == 0.5:
            tied.append(Blame(rank, Cause.ORDER, "possible", "tie", wait, head))
    for blame in minority or tied:
        graph.blame(blame)
    return bool(minority or tied)


def _cycles(graph: Graph) -> tuple[set[Rank], list[Wait]]:
    """Strips what waits for nothing that remains, and what nothing that remains waits for."""
    explained = graph.held_up_by(graph.blames)
    waits = [wait for wait in graph.waits if wait.ledger and wait not in explained]
    edges: list[tuple[object, object]] = [(wait, rank) for wait in waits for rank in wait.blockers]
    edges += [(rank, wait) for rank in graph.job.ranks for wait in graph.first_waits(rank) if wait not in explained]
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
    voters = graph.job.ranks[:: len(graph.job.ranks) // _MOST_VOTERS | 1]
    positions = ((_position(rank, ledger, first), _position(rank, ledger, second)) for rank in voters)
    votes = [one < other for one, other in positions if one is not None and other is not None and one != other]
    return sum(votes) / len(votes) if votes else 0.5


def _position(rank: Rank, ledger: Ledger, step: Step) -> float | None:
    """Where the call stands among the rank's own; None where its record does not say."""
    if not (record := rank.facts.records.get(ledger)):
        return None
    alike = (each for each in record.standings.values() if role_of(each) == role_of(step[0]))
    standing = record.standings.get(step[0].group) or next(alike, None)
    if standing is None:
        return math.inf if record.is_whole else None
    if call := standing.call(step[1].number):
        return call.position
    return -1 if step[1].number <= (standing.finished or 0) else math.inf


def _blame_transfer_cycle(graph: Graph, ranks: set[Rank], missed: list[tuple[Rank, Wait]]) -> None:
    """Sends and receives have no order to vote on, so this takes two ranks that wait for each other directly."""
    heads = {rank: head for rank in ranks if (head := rank.head("torch"))}
    head_waits = {rank: next(iter(graph.first_waits(rank)), None) for rank in heads}
    blockers = {wait: set(wait.blockers) for wait in set(head_waits.values()) if wait}
    unanswered = [(rank, wait) for rank, wait in missed if wait.call.is_transfer and wait in blockers]
    awaited = {rank for wait in graph.waits if wait.call.is_transfer for rank in wait.absent}
    for rank, wait in unanswered:
        waiter, own = wait.waiters[0], head_waits.get(rank)
        if not own or waiter not in blockers[own]:
            continue
        if own.call.is_transfer and len(ranks) == 2:
            graph.blame(Blame(rank, Cause.ORDER, "possible", "tie", wait, heads[rank]))
        elif not own.call.is_transfer and waiter not in awaited:  # else the waiter may have named the wrong peer
            graph.blame(Blame(rank, Cause.ORDER, "possible", "went-on", wait, heads[rank]))
