"""Adds the waits that were read from NCCL's kernels to the graph."""

from collections import Counter, defaultdict

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.members import Rank
from hangscope._diagnose.libraries.nccl_facts import NcclState, NcclWait
from hangscope._read.job.facts import Call, RankFacts


class _Communicators:
    """A kernel shows its communicator's size and its own rank there, and nothing else that tells it from another."""

    def __init__(self, graph: Graph) -> None:
        self._job = graph.job
        self.states = {rank: state for rank in graph.job.ranks if (state := _state(rank))}
        self._holders: dict[tuple[int | None, int | None], list[Rank]] = defaultdict(list)
        for rank, state in self.states.items():
            self._holders[state.size, state.rank].append(rank)
        self._repeated = {size for (size, _), holders in self._holders.items() if len(holders) > 1}
        self._partial = {state.size for rank, state in self.states.items() if not self._is_jobs_own(rank, state)}
        self._stand_ins: dict[tuple[int | None, int], Rank] = {}

    def _is_jobs_own(self, rank: Rank, state: NcclState) -> bool:
        return rank.facts.rank == state.rank and (state.size or 0) >= self._job.size

    def is_single(self, size: int | None) -> bool:
        return size not in self._repeated

    def peer(self, rank: Rank, place: int) -> Rank | None:
        size = self.states[rank].size
        holders = self._holders.get((size, place), [])
        if not self.is_single(size):
            beside = [each for each in holders if each.facts.host and each.facts.host == rank.facts.host]
            return beside[0] if len(beside) == 1 else None
        if holders:
            return holders[0]
        if size not in self._partial:
            return self._job.numbered(place)
        return self._stand_ins.setdefault((size, place), Rank(RankFacts([], communicator_rank=place)))


def _state(rank: Rank) -> NcclState | None:
    finding = rank.gpu.finding if rank.gpu and rank.gpu.state == "waiting" else None
    return finding.nccl if finding and finding.nccl and finding.nccl.rank is not None else None


def add_kernel_waits(graph: Graph) -> None:
    communicators = _Communicators(graph)
    edges: list[tuple[Wait, NcclWait]] = []
    for rank, state in communicators.states.items():
        rank.facts.communicator_rank = state.rank
        for (place, direction), polled in {(each.peer, each.direction): each for each in state.waits}.items():
            wait = Wait(Call(state.collective or "", 0, peer=place), [rank], is_weak=True)
            peer = None if place is None else communicators.peer(rank, place)
            wait.is_open = peer is None
            if peer in communicators.states and peer:
                wait.queued.append(peer)
                _blame_link(graph, wait, state, communicators.states[peer], direction)
            elif peer:
                wait.unheard.append(peer)
            edges.append((wait, polled))
            graph.add(wait)
    _blame_other_collectives(graph, communicators)
    _blame_ends(graph, edges, communicators)


def _blame_link(graph: Graph, wait: Wait, state: NcclState, theirs: NcclState, direction: str | None) -> None:
    """The step was posted before the receiver was captured, and still had not arrived."""
    receiver, sender = wait.waiters[0], wait.queued[0]
    sent_at, seen_at = (rank.gpu.captured_at if rank.gpu else None for rank in (sender, receiver))
    if direction != "receive" or sent_at is None or seen_at is None or sent_at >= seen_at:
        return
    if (state.collective, state.protocol) != (theirs.collective, theirs.protocol):
        return
    sends = (each for each in theirs.posted if (each.peer, each.direction) == (state.rank, "send"))
    posted: dict[object, int] = {(each.channel, each.connection): each.step for each in sends}
    for polled in (each for each in state.waits if (each.peer, each.direction) == (theirs.rank, direction)):
        step = posted.get((polled.channel, polled.connection))
        if step is not None and polled.needed_step is not None and step >= polled.needed_step:
            text = f"step {polled.needed_step} on channel {polled.channel}"
            graph.blame(Blame(sender, Cause.LINK, "likely", "sender", wait, text=text, other_end=receiver))
            graph.blame(Blame(receiver, Cause.LINK, "likely", "receiver", wait, text=text, other_end=sender))


def _blame_other_collectives(graph: Graph, communicators: _Communicators) -> None:
    """A rank that lags is in an earlier collective too, so this counts only where the whole communicator waits."""
    by_size: dict[int | None, dict[Rank, str]] = defaultdict(dict)
    for rank, state in communicators.states.items():
        if state.collective and communicators.is_single(state.size):
            by_size[state.size][rank] = state.collective
    for size, collectives in by_size.items():
        usual, count = Counter(collectives.values()).most_common(1)[0]
        if graph.blames or len(collectives) != size or count <= len(collectives) / 2:
            continue
        wait = Wait(Call(usual, 0), [rank for rank, name in collectives.items() if name == usual])
        for rank, name in collectives.items():
            if name != usual:
                graph.blame(Blame(rank, Cause.MISMATCH, "likely", "minority", wait, (None, Call(name, 0))))


def _blame_ends(graph: Graph, edges: list[tuple[Wait, NcclWait]], communicators: _Communicators) -> None:
    """A peer that was not captured may itself be waiting, so it is named only for want of one that was."""
    ends = [(wait.unheard[0], wait, polled) for wait, polled in edges if wait.unheard]
    for rank, wait, _ in ends:
        if rank.is_seen and not graph.is_waiting(rank):
            graph.blame(Blame(rank, Cause.NOT_ENTERED, "likely", "kernel-wait", wait))
    unseen = _nearest([end for end in ends if not end[0].facts.sources], communicators)
    idle = [rank for rank in graph.job.ranks if rank.is_seen and not graph.is_waiting(rank)]
    _blame_uncaptured(graph, unseen, idle[0] if len(idle) == len(unseen) == 1 else None)


def _blame_uncaptured(graph: Graph, unseen: dict[Rank, Wait], match: Rank | None) -> None:
    """`match` is the one capture that does not wait, where one peer is lacking."""
    if match and match in graph.blames and match.facts.rank is None:
        match.facts.communicator_rank = next(iter(unseen.values())).call.peer
    if graph.blames or any(wait.absent for wait in graph.waits):
        return
    for rank, wait in unseen.items():
        if match and match.facts.rank is not None and rank.facts.rank is None:
            graph.blame(Blame(match, Cause.NOT_ENTERED, "possible", "kernel-wait", wait))
        else:
            offered = match if match and match.facts.rank is None else None
            graph.blame(Blame(rank, Cause.SILENT, "possible", "not-captured", wait, likely_match=offered))


def _nearest(ends: list[tuple[Rank, Wait, NcclWait]], communicators: _Communicators) -> dict[Rank, Wait]:
    """In a ring, each rank gets one step further than the one before it, so the least step lies next to the culprit."""
    receiving = [end for end in ends if end[2].direction == "receive"]
    states = [communicators.states[wait.waiters[0]] for _, wait, _ in ends]
    if receiving and len({state.size for state in states}) == 1 and all(_is_ring(state) for state in states):
        least = min(polled.needed_step or 0 for _, _, polled in receiving)
        ends = [end for end in receiving if (end[2].needed_step or 0) == least]
    return {rank: wait for rank, wait, _ in ends}


def _is_ring(state: NcclState) -> bool:
    return (state.algorithm or "").lower() == "ring"
