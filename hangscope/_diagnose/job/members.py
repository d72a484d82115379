"""The ranks of a job, each with all that any source says about it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from hangscope._diagnose.findings import Diagnosis, Finding
from hangscope._diagnose.job.places import Place, place_of
from hangscope._diagnose.job.stale import without_stale_dumps
from hangscope._read.job.facts import Call, Ledger, RankFacts, Record, Sign, Standing

WAITS_FOR_OTHERS = ("external-wait", "unexplained-wait")


@dataclass
class Gpu:
    """A rank's latest capture."""

    capture: int
    diagnosis: Diagnosis
    is_known: bool
    captured_at: float | None = None
    xids: tuple[int, ...] = ()  # those that the kernel log relates to it

    @property
    def finding(self) -> Finding | None:
        return next(iter(self.diagnosis.findings), None)

    @property
    def state(self) -> str:
        if self.finding:
            return "waiting" if self.finding.cause in WAITS_FOR_OTHERS else "own-cause"
        if self.diagnosis.kernels:
            return "running"
        return "no-kernel" if self.is_known else "unknown"


@dataclass(eq=False)
class Rank:
    facts: RankFacts
    gpu: Gpu | None = None

    @cached_property
    def place(self) -> Place | None:
        return place_of(self.facts.stacks)

    @property
    def gpu_state(self) -> str:
        return self.gpu.state if self.gpu else "unknown"

    @property
    def is_seen(self) -> bool:
        """Whether a stack or a capture shows what it does now."""
        return self.place is not None or self.gpu_state != "unknown"

    def sign(self, *kinds: str) -> Sign | None:
        return next((sign for sign in self.facts.signs if sign.kind in kinds), None)

    def head(self, ledger: Ledger) -> tuple[Standing, Call] | None:
        """The oldest call that has not ended."""
        standings = self.facts.records.get(ledger, Record()).standings.values()
        pending = [(standing, standing.pending[0]) for standing in standings if standing.pending]
        return min(pending, key=lambda each: each[1].position, default=None)

    def last_call(self) -> tuple[Standing, Call] | None:
        """The latest collective that PyTorch recorded as ended."""
        standings = self.facts.records.get("torch", Record()).standings.values()
        ended = [(standing, standing.recent[-1]) for standing in standings if standing.recent]
        return max(ended, key=lambda each: each[1].position, default=None)


@dataclass
class Job:
    ranks: list[Rank]  # those of which there is any evidence
    signs: list[Sign]  # about the job as a whole
    size: int = 0
    _by_number: dict[int, Rank] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._by_number = {rank.facts.rank: rank for rank in reversed(self.ranks) if rank.facts.rank is not None}
        stated = (rank.facts.world_size or 0 for rank in self.ranks)
        self.size = max(max(stated, default=0), max(self._by_number, default=-1) + 1)

    def numbered(self, number: int) -> Rank:
        """A rank that left no evidence gets an empty entry."""
        if number not in self._by_number:
            self._by_number[number] = Rank(RankFacts([], number))
        return self._by_number[number]

    @cached_property
    def missing(self) -> list[int]:
        present = {rank.facts.rank for rank in self.ranks}
        return [number for number in range(self.size) if number not in present]

    @property
    def has_unnumbered(self) -> bool:
        """Then a rank that seems to be missing may be one of those."""
        return any(rank.facts.rank is None for rank in self.ranks)


def join(captured: Iterable[Rank], others: Iterable[RankFacts]) -> Job:
    """Facts join by rank or, where they give none, by the process."""
    ranks, signs = list(captured), []
    by_number = {rank.facts.rank: rank for rank in ranks}
    unnumbered = []
    for facts in _number_one_host(without_stale_dumps(list(others))):
        if not facts.is_process:
            signs += facts.signs
        elif facts.rank is None:
            unnumbered.append(facts)
        elif (known := by_number.get(facts.rank)) and not _are_two_processes(known.facts, facts):
            known.facts = _merged(known.facts, facts)
        else:
            ranks.append(Rank(facts))
            by_number.setdefault(facts.rank, ranks[-1])
    return Job(_join_by_process([*ranks, *map(Rank, unnumbered)]), signs)


def _number_one_host(found: list[RankFacts]) -> list[RankFacts]:
    """torchrun labels output by local rank. That is the job's where no label comes twice and no rank is larger."""
    labels = [facts.local_rank for facts in found if facts.rank is None and facts.local_rank is not None]
    largest = max((facts.rank or 0 for facts in found), default=0)
    if not labels or len(set(labels)) < len(labels) or largest > max(labels):
        return found
    return [replace(facts, rank=facts.local_rank) if facts.rank is None else facts for facts in found]


def _are_two_processes(first: RankFacts, second: RankFacts) -> bool:
    """Stacks saved under local ranks' numbers, on several hosts."""
    return bool(first.stacks and second.stacks and first.pid and second.pid and first.pid != second.pid)


def _join_by_process(ranks: list[Rank]) -> list[Rank]:
    by_pid: dict[int, list[Rank]] = defaultdict(list)
    for rank in ranks:
        if rank.facts.pid is not None:
            by_pid[rank.facts.pid].append(rank)
    joined: set[Rank] = set()
    for namesakes in by_pid.values():
        by_host: dict[object, list[Rank]] = defaultdict(list)
        for rank in namesakes:
            by_host[rank.facts.host].append(rank)
        # RAS gives a host's address and py-spy no host, so a pid that is unique in each source must do.
        for same in [namesakes] if _can_be_one(namesakes) else by_host.values():
            if len(same) > 1 and _can_be_one(same):
                for other in same[1:]:
                    same[0].facts, same[0].gpu = _merged(same[0].facts, other.facts), same[0].gpu or other.gpu
                joined.update(same[1:])
    return [rank for rank in ranks if rank not in joined]


def _can_be_one(ranks: list[Rank]) -> bool:
    kinds = [kind for rank in ranks for kind in _kinds(rank)]
    return len(set(kinds)) == len(kinds)


def _kinds(rank: Rank) -> list[str]:
    """What one process can have only once."""
    facts = rank.facts
    has = {"gpu": rank.gpu, "number": facts.rank is not None, "stacks": not all(s.is_native for s in facts.stacks)}
    return [*facts.records, *(kind for kind, present in has.items() if present)]


def _merged(first: RankFacts, second: RankFacts) -> RankFacts:
    records = dict(second.records)
    for ledger, record in first.records.items():
        records[ledger] = _merged_record(record, records[ledger]) if ledger in records else record
    kinds = {stack.is_native for stack in first.stacks}
    return RankFacts(
        list(dict.fromkeys(first.sources + second.sources)),
        rank=second.rank if first.rank is None else first.rank,
        host=first.host or second.host,
        pid=first.pid or second.pid,
        gpu=second.gpu if first.gpu is None else first.gpu,
        world_size=first.world_size or second.world_size,
        communicator_rank=second.communicator_rank if first.communicator_rank is None else first.communicator_rank,
        records=records,
        stacks=first.stacks + [stack for stack in second.stacks if stack.is_native not in kinds],
        signs=first.signs + second.signs,
    )


def _merged_record(first: Record, second: Record) -> Record:
    """A dump says all that a log does. Of two dumps, the one that has got further counts."""
    if first.is_whole != second.is_whole:
        whole, partial = (first, second) if first.is_whole else (second, first)
        return whole if any(each.pending or each.recent for each in whole.standings.values()) else _plus(whole, partial)
    standings = dict(first.standings)
    for name, standing in second.standings.items():
        standings[name] = max(standings.get(name, standing), standing, key=_progress)
    return replace(first, standings=standings, hides_transfers=first.hides_transfers or second.hides_transfers)


def _plus(whole: Record, partial: Record) -> Record:
    """A dump with no calls may come from a recorder that was off, so a timeout in the log still counts."""
    pending = {name: standing for name, standing in partial.standings.items() if standing.pending}
    return replace(whole, standings=whole.standings | pending)


def _progress(standing: Standing) -> tuple[int, int, bool, bool]:
    has_frames = any(call.frames for call in (*standing.pending, *standing.recent))
    return standing.entered or 0, standing.finished or 0, bool(standing.pending), has_frames
