"""Adds the waits that were read from NCCL's kernels to the graph."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from hangscope._diagnose.job.communicators import Communicator, find_communicators
from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.members import Rank
from hangscope._diagnose.libraries.nccl_facts import STEPS, NcclState, NcclWait
from hangscope._read.job.facts import Call


@dataclass(eq=False)
class _End:
    """A wait for a rank that is not seen to wait in the communicator."""

    peer: Rank
    wait: Wait
    polls: list[NcclWait]  # one for each channel


def add_kernel_waits(graph: Graph) -> None:
    ends = {communicator: _add_waits(graph, communicator) for communicator in find_communicators(graph.job)}
    for communicator in ends:
        _blame_other_collectives(graph, communicator)
    _blame_ends(graph, ends)


def _add_waits(graph: Graph, communicator: Communicator) -> list[_End]:
    ends = []
    for rank, state in communicator.states.items():
        rank.facts.communicator_rank = state.rank
        by_peer: dict[tuple[int | None, str | None], list[NcclWait]] = defaultdict(list)
        for polled in state.waits:
            by_peer[polled.peer, polled.direction].append(polled)
        for (place, _), polls in by_peer.items():
            peer = None if place is None else communicator.peer(rank, place)
            wait = Wait(Call(state.collective or "", 0, peer=place), [rank], is_weak=True, is_open=peer is None)
            if peer and peer in communicator.states:
                wait.queued.append(peer)
                if step := _undelivered(state, communicator.states[peer], polls):
                    _blame_link(graph, wait, step)
            elif peer:
                wait.unheard.append(peer)
                ends.append(_End(peer, wait, polls))
            graph.add(wait)
    return ends


def _undelivered(state: NcclState, theirs: NcclState, polls: list[NcclWait]) -> str | None:
    """A step that the peer has posted, and this rank waits for."""
    if (state.collective, state.protocol) != (theirs.collective, theirs.protocol):
        return None
    sends = (each for each in theirs.posted if (each.peer, each.direction) == (state.rank, "send"))
    posted: dict[object, int] = {(each.channel, each.connection): each.step for each in sends}
    for polled in (each for each in polls if each.direction == "receive"):
        step, needed = posted.get((polled.channel, polled.connection)), polled.needed_step
        # No sender gets further ahead than its FIFO is long. One that seems to is in another communicator.
        if step is not None and needed is not None and 0 <= step - needed < STEPS:
            return f"step {needed} on channel {polled.channel}"
    return None


def _blame_link(graph: Graph, wait: Wait, step: str) -> None:
    """Only if the step was posted before the receiver was captured. Otherwise it may have arrived since."""
    receiver, sender = wait.waiters[0], wait.queued[0]
    sent_at, seen_at = (rank.gpu.captured_at if rank.gpu else None for rank in (sender, receiver))
    if sent_at is None or seen_at is None or sent_at >= seen_at:
        graph.unseen_steps.append((sender, receiver, step))
        return
    graph.blame(Blame(sender, Cause.LINK, "likely", "sender", wait, text=step, other_end=receiver))
    graph.blame(Blame(receiver, Cause.LINK, "likely", "receiver", wait, text=step, other_end=sender))


def _blame_other_collectives(graph: Graph, communicator: Communicator) -> None:
    """A rank that lags is in an earlier collective too, so this counts only where the whole communicator waits."""
    collectives = {rank: state.collective for rank, state in communicator.states.items() if state.collective}
    size = next(iter(communicator.states.values())).size
    if graph.blames or not communicator.is_single or len(collectives) != size:
        return
    usual, count = Counter(collectives.values()).most_common(1)[0]
    if count <= len(collectives) / 2:
        return
    wait = Wait(Call(usual, 0), [rank for rank, name in collectives.items() if name == usual])
    for rank, name in collectives.items():
        if name != usual:
            graph.blame(Blame(rank, Cause.MISMATCH, "likely", "minority", wait, (None, Call(name, 0))))


def _blame_ends(graph: Graph, ends: dict[Communicator, list[_End]]) -> None:
    """A peer that was not captured may itself be waiting, so it is named only for want of one that was."""
    unseen: dict[Rank, Wait] = {}
    lacking: dict[Rank, int] = {}  # how many processes each stands for, where communicators look alike
    for communicator, own in ends.items():
        for end in own:
            if end.peer.is_seen and not graph.is_waiting(end.peer):
                graph.blame(Blame(end.peer, Cause.NOT_ENTERED, "likely", "kernel-wait", end.wait))
        for end in _nearest(communicator, [end for end in own if not end.peer.facts.sources]):
            unseen[end.peer] = end.wait
            lacking[end.peer] = len(communicator.holders[communicator.states[end.wait.waiters[0]].rank])
    idle = [rank for rank in graph.job.ranks if rank.is_seen and not graph.is_waiting(rank)]
    _blame_uncaptured(graph, unseen, idle if len(idle) == sum(lacking.values()) else [])


def _blame_uncaptured(graph: Graph, unseen: dict[Rank, Wait], idle: list[Rank]) -> None:
    """`idle` has the captures that do not wait, where they are just as many as the peers that are lacking."""
    match = idle[0] if len(idle) == 1 and idle[0].facts.rank is None else None
    if match and match in graph.blames:
        match.facts.communicator_rank = next(iter(unseen.values())).call.peer
    if graph.blames or any(wait.absent for wait in graph.waits):
        return
    numbered = [rank for rank in idle if rank.facts.rank is not None]
    if idle and numbered == idle and all(rank.facts.rank is None for rank in unseen):
        # Of several, nothing shows which is missed where.
        wait = next(iter(unseen.values())) if len(idle) == 1 else _all_of(list(unseen.values()))
        for rank in idle:
            graph.blame(Blame(rank, Cause.NOT_ENTERED, "possible", "kernel-wait", wait))
        return
    for rank, wait in unseen.items():
        graph.blame(Blame(rank, Cause.SILENT, "possible", "not-captured", wait, likely_match=match))


def _all_of(waits: list[Wait]) -> Wait:
    operations = {wait.call.operation for wait in waits}
    return Wait(Call(operations.pop() if len(operations) == 1 else "", 0), [wait.waiters[0] for wait in waits])


def _nearest(communicator: Communicator, ends: list[_End]) -> list[_End]:
    """Leaves out the peers that the algorithm shows to be waiting in turn."""
    algorithms = {communicator.states[end.wait.waiters[0]].algorithm for end in ends}
    receiving = [end for end in ends if end.polls[0].direction == "receive"]
    if not communicator.is_single or not receiving:
        return ends
    if algorithms == {"ring"}:
        return _least_advanced(receiving) or receiving
    if algorithms == {"tree"}:
        # Nothing comes down a tree until all has gone up.
        return [end for end in receiving if any(polled.relation == "child" for polled in end.polls)] or ends
    return ends


def _least_advanced(ends: list[_End]) -> list[_End]:
    """In a ring, each rank gets one step further than the one before it, so the least step lies next to the culprit.

    Channels count their steps apart.
    """
    least: dict[int | None, int] = {}
    for polled in (polled for end in ends for polled in end.polls):
        if polled.needed_step is not None:
            least[polled.channel] = min(least.get(polled.channel, polled.needed_step), polled.needed_step)
    behind = {
        end.peer
        for end in ends
        for polled in end.polls
        if polled.needed_step is not None and polled.needed_step > least[polled.channel]
    }
    return [end for end in ends if end.peer not in behind]
