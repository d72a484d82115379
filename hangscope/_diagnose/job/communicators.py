"""Sorts the ranks that wait in NCCL's kernels into communicators, of which the device holds no name."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hangscope._diagnose.job.members import Job, Rank
from hangscope._diagnose.libraries.nccl_facts import NcclState
from hangscope._read.job.facts import RankFacts


@dataclass(eq=False)
class Communicator:
    """The ranks that show one size and one ring. They may be of several communicators that look alike."""

    job: Job
    states: dict[Rank, NcclState]
    doubtful: set[int | None] = field(default_factory=set)  # places of ranks that may or may not belong here

    def __post_init__(self) -> None:
        self.holders: dict[int | None, list[Rank]] = defaultdict(list)
        for rank, state in self.states.items():
            self.holders[state.rank].append(rank)
        self.is_single = len(self.holders) == len(self.states)
        self._is_the_jobs = all(
            rank.facts.rank == state.rank and (state.size or 0) >= self.job.size for rank, state in self.states.items()
        )
        self._stand_ins: dict[int, Rank] = {}

    def peer(self, rank: Rank, place: int) -> Rank | None:
        """The rank at this place in the communicator of `rank`; None if it may be one of several."""
        holders = self.holders.get(place)
        if holders and self.is_single:
            return holders[0]
        if holders:
            beside = [each for each in holders if each.facts.host and each.facts.host == rank.facts.host]
            return beside[0] if len(beside) == 1 else None
        if place in self.doubtful:
            return None
        if self._is_the_jobs:
            return self.job.numbered(place)
        return self._stand_ins.setdefault(place, Rank(RankFacts([], communicator_rank=place)))


def find_communicators(job: Job) -> list[Communicator]:
    by_size: dict[int | None, dict[Rank, NcclState]] = defaultdict(dict)
    for rank in job.ranks:
        finding = rank.gpu.finding if rank.gpu and rank.gpu.state == "waiting" else None
        if finding and finding.nccl and finding.nccl.rank is not None:
            by_size[finding.nccl.size][rank] = finding.nccl
    return [communicator for states in by_size.values() for communicator in _by_ring(job, states)]


def _by_ring(job: Job, states: dict[Rank, NcclState]) -> list[Communicator]:
    """Each channel has a ring of its own, so only those of one channel can be compared."""
    channels = Counter(_ring_channel(state) for state in states.values() if state.ring)
    usual = max(channels, key=channels.__getitem__, default=None)
    by_ring: dict[tuple[int, ...], dict[Rank, NcclState]] = defaultdict(dict)
    others = {}
    for rank, state in states.items():
        if state.ring and _ring_channel(state) == usual:
            by_ring[tuple(state.ring)][rank] = state
        else:
            others[rank] = state
    if len(by_ring) < 2:
        return [Communicator(job, states)]
    found = [Communicator(job, members, {state.rank for state in others.values()}) for members in by_ring.values()]
    everyone = {state.rank for state in states.values()}
    return found + [Communicator(job, {rank: state}, everyone) for rank, state in others.items()]


def _ring_channel(state: NcclState) -> int | None:
    return next((wait.channel for wait in state.waits if wait.channel is not None), None)
