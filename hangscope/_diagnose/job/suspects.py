"""What the report says of a job's ranks. These are plain data: the JSON's `ranks` is their fields."""

from dataclasses import dataclass, field

from hangscope._diagnose.job.graph import Blame, Cause, Wait
from hangscope._diagnose.job.members import Rank
from hangscope._diagnose.job.places import python_place
from hangscope._diagnose.job.stack_tree import Line, shown_place
from hangscope._read.job.facts import Call, Standing

_CERTAINTIES = ("proven", "likely", "possible")


@dataclass
class NamedCall:
    operation: str | None
    number: int | None
    group: str | None
    description: str | None
    size: int | None
    dtype: str | None
    origin: str | None  # the kind of source that shows it


@dataclass
class Blocked:
    """A call that has not ended."""

    call: NamedCall
    count: int
    waiting: list[int]  # those of them whose rank is known
    waits_for: list[int]


@dataclass
class Suspect:
    rank: int | None
    rank_in: str | None  # job or communicator
    host: str | None
    gpu: int | None
    pid: int | None
    cause: str
    certainty: str
    basis: str
    sources: list[str]
    capture: int | None = None
    wait: int | None = None  # index into `waits`
    own_call: NamedCall | None = None
    last_call: NamedCall | None = None
    where: Line | None = None  # the user's own line
    where_from: str | None = None  # stack, traceback, pending-call or last-call
    inside: Line | None = None  # the library function that it called
    detail: str | None = None
    xids: list[int] = field(default_factory=list)
    other_end: int | None = None
    likely_match: str | None = None


def by_weight(blame: Blame) -> tuple[int, int, bool, int]:
    number = known_number(blame.rank)
    return _CERTAINTIES.index(blame.certainty), list(Cause).index(blame.cause), number is None, number or 0


def known_number(rank: Rank) -> int | None:
    return rank.facts.communicator_rank if rank.facts.rank is None else rank.facts.rank


def numbers_of(ranks: list[Rank]) -> list[int]:
    return sorted({number for rank in ranks if (number := known_number(rank)) is not None})


def describe_wait(wait: Wait) -> Blocked:
    awaited = [*wait.absent, *wait.unheard, *wait.guessed] or wait.queued
    return Blocked(_named(wait.standing, wait.call), len(wait.waiters), numbers_of(wait.waiters), numbers_of(awaited))


def describe_suspect(blame: Blame, wait: int | None) -> Suspect:
    rank, facts = blame.rank, blame.rank.facts
    number = known_number(rank)
    rank_in = "communicator" if facts.rank is None else "job"
    suspect = Suspect(
        number,
        None if number is None else rank_in,
        facts.host,
        facts.gpu,
        facts.pid,
        blame.cause.value,
        _CERTAINTIES[_CERTAINTIES.index(blame.certainty)],
        blame.basis,
        facts.sources,
        wait=wait,
        own_call=_named(*blame.own) if blame.own else None,
        last_call=_named(*last) if (last := rank.last_call()) else None,
        detail=blame.text,
        other_end=known_number(blame.other_end) if blame.other_end else None,
        likely_match=blame.likely_match.facts.sources[0] if blame.likely_match else None,
    )
    if rank.gpu:
        suspect.capture, suspect.xids = rank.gpu.capture, list(rank.gpu.xids)
        suspect.gpu = next((kernel.device for kernel in rank.gpu.diagnosis.kernels), facts.gpu)
    _locate(suspect, rank)
    return suspect


def _locate(suspect: Suspect, rank: Rank) -> None:
    crash, last = rank.sign("crashed", "gpu-error"), rank.last_call()
    places = {
        "stack": rank.place,
        "traceback": python_place(crash.frames) if crash and crash.frames else None,
        "pending-call": shown_place(rank),
        "last-call": python_place(last[1].frames) if last and last[1].frames else None,
    }
    for origin, place in places.items():
        if place:
            suspect.where_from = origin
            suspect.where = Line(*place.own[0]) if place.own else None
            suspect.inside = Line(*place.inside) if place.inside else None
            return


def _named(standing: Standing | None, call: Call) -> NamedCall:
    if standing is None:
        return NamedCall(call.operation or None, None, None, None, None, None, None)
    group = None if standing.group.startswith("?") else standing.group
    description = None if standing.description == "undefined" else standing.description or None
    return NamedCall(
        call.operation or None, call.number or None, group, description, call.size, call.dtype, standing.origin
    )
