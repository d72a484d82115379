"""A bundle's job.json: what logs, stacks and Flight Recorder dumps said of each rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec

from hangscope._read.job.facts import MAX_RANKS, RankFacts, Standing

_MOST_CONTAINERS = 5_000_000  # JSON's lists and objects: each costs far more memory than text


@dataclass
class _Stored:
    """Every rank lists the members of each of its groups, so a standing holds only an index into `memberships`."""

    facts: list[RankFacts]
    memberships: list[tuple[int, ...]]


def with_standings(facts: RankFacts, change: Callable[[Standing], Standing]) -> RankFacts:
    records = {
        ledger: replace(record, standings={name: change(standing) for name, standing in record.standings.items()})
        for ledger, record in facts.records.items()
    }
    return replace(facts, records=records)


def encode_facts(facts: Sequence[RankFacts]) -> bytes:
    numbers: dict[range | tuple[int, ...], int] = {}

    def index_members(standing: Standing) -> Standing:
        if standing.members is None:
            return standing
        members = standing.members if isinstance(standing.members, range) else tuple(standing.members)
        return replace(standing, members=(numbers.setdefault(members, len(numbers)),))

    indexed = [with_standings(each, index_members) for each in facts]
    return msgspec.json.encode(_Stored(indexed, [tuple(members) for members in numbers]))


def decode_facts(data: bytes) -> list[RankFacts]:
    """Raises ValueError: it is outside input."""
    if data.count(b"[") + data.count(b"{") > _MOST_CONTAINERS:
        raise ValueError(f"it holds more than {_MOST_CONTAINERS:,} records, which is the limit")
    try:
        stored = msgspec.json.decode(data, type=_Stored)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(error) from error

    def look_up_members(standing: Standing) -> Standing:
        _check_ranks(standing.size, standing.place)
        if standing.members is None:
            return standing
        if len(standing.members) != 1 or not 0 <= standing.members[0] < len(stored.memberships):
            raise ValueError("a group's members are missing")
        return replace(standing, members=stored.memberships[standing.members[0]])

    for members in stored.memberships:
        _check_ranks(*members)
    for facts in stored.facts:
        _check_ranks(facts.rank, facts.world_size, facts.communicator_rank)
        if not facts.sources or not all(stack.frames for stack in facts.stacks):
            raise ValueError("a process has no source, or a stack no frame")
    return [with_standings(facts, look_up_members) for facts in stored.facts]


def _check_ranks(*numbers: int | None) -> None:
    if not all(0 <= (number or 0) <= MAX_RANKS for number in numbers):
        raise ValueError(f"a rank is outside 0 to {MAX_RANKS:,}")
