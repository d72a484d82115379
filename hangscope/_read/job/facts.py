"""What a source says about one process of a job. Every reader yields these, and what it does not say is None."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MAX_RANKS = 1_000_000

# Each names its groups and numbers their calls in its own way. PyTorch's dumps and its watchdog share one.
Ledger = Literal["torch", "nccl-log", "ras"]


class Frame(NamedTuple):
    function: str
    file: str | None = None
    line: int | None = None


class Stack(NamedTuple):
    """One thread's frames, innermost first."""

    frames: tuple[Frame, ...]
    name: str | None = None
    is_native: bool = False


class Call(NamedTuple):
    """One collective, send or receive, as one rank made it."""

    operation: str
    number: int  # within its group; sends and receives are counted apart from collectives
    position: int = 0  # among all calls of this rank
    size: int | None = None  # in elements, where every member must give the same
    dtype: str | None = None
    is_transfer: bool = False  # a send or a receive
    peer: int | None = None  # a transfer's other end, as a rank within the group
    has_started: bool | None = None  # on the GPU
    frames: tuple[Frame, ...] = ()


@dataclass(slots=True)
class Standing:
    """How far one rank has got in one process group or communicator."""

    group: str
    origin: str  # flight-recorder, watchdog, nccl-log or ras
    description: str | None = None
    members: Sequence[int] | None = None  # ranks of the job, in the group's order
    size: int | None = None
    place: int | None = None  # this rank's own, within the group
    local_id: int | None = None  # groups that play one part, such as all tensor-parallel ones, tend to share it
    entered: int | None = None  # the number of the last collective that it called
    finished: int | None = None
    pending: tuple[Call, ...] = ()  # the first few that have not ended
    recent: tuple[Call, ...] = ()  # the last few collectives that have
    has_transfers: bool = False
    transfers: int = 0  # how many it has made, where that is known

    def call(self, number: int) -> Call | None:
        calls = (*self.pending, *self.recent)
        return next((call for call in calls if call.number == number and not call.is_transfer), None)


@dataclass(slots=True)
class Record:
    """One rank's calls in one ledger."""

    standings: dict[str, Standing] = field(default_factory=dict)
    # Entered and finished, by local id, in groups that no call in the record names.
    unnamed: dict[int, tuple[int, int]] = field(default_factory=dict)
    last_call_at: int | None = None  # Unix time
    is_whole: bool = True  # a call that is not listed as pending is not pending
    is_inferred: bool = False  # it shows launches only, so what is pending was worked out
    hides_failures: bool = False  # a call that failed looks like one that finished
    hides_transfers: bool = False  # the rank sends and receives, and the record leaves that out


class Sign(NamedTuple):
    """Something that a source says happened to the process."""

    # Of a process: dead, unresponsive, crashed, gpu-error, let-down (a peer's fault failed its call), waiting, behind,
    # other-operation, network, size-mismatch or watchdog-stuck. Of the job: moving, hidden-lines, restarted or stale.
    kind: str
    text: str = ""
    frames: tuple[Frame, ...] = ()


@dataclass(slots=True)
class RankFacts:
    sources: list[str]
    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    gpu: int | None = None
    world_size: int | None = None
    communicator_rank: int | None = None  # only where the job's rank is not known
    local_rank: int | None = None  # on its host; likewise
    records: dict[Ledger, Record] = field(default_factory=dict)
    stacks: list[Stack] = field(default_factory=list)
    signs: list[Sign] = field(default_factory=list)
    is_process: bool = True  # False where the signs are about the job as a whole


# A bundle's captures were packed from a folder, so two of one launch are two ranks.
FROM_A_FOLDER = RankFacts(["folder"], is_process=False)
