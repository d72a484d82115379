"""Process groups and communicators: who belongs to each, as far as the records say or let it be worked out."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from hangscope._diagnose.job.members import Job, Rank
from hangscope._read.job.facts import MAX_RANKS, Ledger, Standing

_MOST_UNSEEN = 64  # members, for each that is seen


@dataclass(eq=False)
class Group:
    job: Job
    ledger: Ledger
    standings: dict[Rank, Standing] = field(default_factory=dict)
    siblings: list["Group"] = field(default_factory=list)  # those that play the same part, this one too
    usual_size: int = 0  # the most members that any of those is seen to have

    @property
    def first(self) -> Standing:
        return next(iter(self.standings.values()))

    @cached_property
    def in_order(self) -> list[Rank] | None:
        """Every member by its rank within the group, where that is known."""
        listed = next((each.members for each in self.standings.values() if each.members), None)
        if listed is None and self.ledger == "torch" and self.first.group == "0" and not self.job.has_unnumbered:
            listed = range(max(self.job.size, self._size))
        if listed is not None:
            return [self.job.numbered(number) for number in listed]
        placed = {each.place: rank for rank, each in self.standings.items() if each.place is not None}
        if len(placed) == self._size and min(placed) >= 0:
            return [placed[place] for place in range(self._size)]
        numbers = self._evenly_spaced(placed)
        return [placed.get(place) or self.job.numbered(number) for place, number in enumerate(numbers)] or None

    @cached_property
    def members(self) -> list[Rank]:
        return list(dict.fromkeys([*self.standings, *(self.in_order or ())]))

    @property
    def is_complete(self) -> bool:
        """A log that gives no size may leave out the last members."""
        has_size = any(each.members or each.size for each in self.standings.values())
        return self.in_order is not None and (has_size or self.first.group == "0")

    @property
    def shortfall(self) -> int:
        """How many members it seems to lack. Nobody waits in a group of one."""
        return 0 if self.is_complete else max(self.usual_size, self._size, 2) - len(self.members)

    @cached_property
    def has_transfers(self) -> bool:
        return any(each.has_transfers for each in self.standings.values())

    @cached_property
    def _size(self) -> int:
        return min(max(max(each.size or 0, (each.place or 0) + 1) for each in self.standings.values()), MAX_RANKS)

    def _evenly_spaced(self, placed: dict[int, Rank]) -> range:
        """Frameworks lay a group over the job at one stride."""
        points = sorted((place, rank.facts.rank) for place, rank in placed.items() if rank.facts.rank is not None)
        if self._size > _MOST_UNSEEN * len(points):
            return range(0)
        if len(points) == 1 and points[0][0] == points[0][1] and self._size >= self.job.size:
            return range(self._size)
        if len(points) < 2 or len(points) < len(placed):
            return range(0)
        stride = (points[1][1] - points[0][1]) // (points[1][0] - points[0][0])
        start = points[0][1] - stride * points[0][0]
        if stride < 1 or start < 0 or any(number != start + stride * place for place, number in points):
            return range(0)
        return range(start, start + stride * self._size, stride)

    def counts(self, rank: Rank, local_id: int | None) -> tuple[int, int] | None:
        """The last collective that a rank entered and the last that it finished; None where its record is silent."""
        record = rank.facts.records.get(self.ledger)
        if record is None:
            return None
        standing = self.standings.get(rank)
        if (
            standing
            and (standing.pending or standing.recent or not self.has_transfers)
            and standing.entered is not None
        ):
            return standing.entered, standing.finished or 0
        if not record.is_whole or record.is_inferred:
            return None
        # The bare counters mix transfers with collectives.
        return (0, 0) if self.has_transfers or local_id is None else record.unnamed.get(local_id, (0, 0))


def role_of(standing: Standing) -> object:
    return standing.group if standing.local_id is None else (standing.description, standing.local_id)


def find_groups(job: Job) -> list[Group]:
    groups: dict[tuple[Ledger, str], Group] = {}
    for rank in job.ranks:
        for ledger, record in rank.facts.records.items():
            for name, standing in record.standings.items():
                if (ledger, name) not in groups:
                    groups[ledger, name] = Group(job, ledger)
                groups[ledger, name].standings[rank] = standing
    roles: dict[object, list[Group]] = defaultdict(list)
    for group in groups.values():
        group.siblings = roles[group.ledger, role_of(group.first)]
        group.siblings.append(group)
    for siblings in roles.values():
        usual_size = max(len(group.standings) for group in siblings)
        for group in siblings:
            group.usual_size = usual_size
    return list(groups.values())
