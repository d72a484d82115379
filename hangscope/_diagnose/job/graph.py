"""The wait-for graph over ranks: a rank waits in a call, and a call waits for ranks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

from hangscope._diagnose.job.groups import Group
from hangscope._diagnose.job.members import Job, Rank
from hangscope._read.job.facts import Call, Ledger, Standing


class Cause(str, Enum):
    """The most telling first."""

    GPU_STOPPED = "gpu-stopped"
    DEAD = "dead"
    MISMATCH = "mismatch"
    NOT_ENTERED = "not-entered"
    ORDER = "order"
    LINK = "link"
    SILENT = "silent"


@dataclass(eq=False)
class Wait:
    """One collective, send or receive that has not ended."""

    call: Call
    waiters: list[Rank]
    standing: Standing | None = None  # the first waiter's; None for a wait that was read from a GPU
    ledger: Ledger | None = None
    absent: list[Rank] = field(default_factory=list)  # their own records show that they have not entered it
    unheard: list[Rank] = field(default_factory=list)  # members with no record of it either way
    guessed: list[Rank] = field(default_factory=list)  # they have not entered it, and may be members
    queued: list[Rank] = field(default_factory=list)  # they have called it, behind another call that has not ended
    is_open: bool = False  # it may be waiting for a rank that cannot be named
    is_weak: bool = False  # the ranks that it waits for may have waits that their records do not show
    has_failed: bool = False  # a member's call has ended, though it cannot have succeeded

    @property
    def blockers(self) -> list[Rank]:
        return [*self.absent, *self.unheard, *self.guessed, *self.queued]


@dataclass
class Blame:
    """`basis` names the rule, and the sentences in templates/ranks/ that go with it."""

    rank: Rank
    cause: Cause
    certainty: str
    basis: str
    wait: Wait | None = None
    own: tuple[Standing | None, Call] | None = None  # the call that it made instead
    text: str | None = None  # what a source said
    other_end: Rank | None = None  # of a link
    likely_match: Rank | None = None  # a capture of unknown rank that may be this one


@dataclass
class Graph:
    job: Job
    groups: list[Group]
    waits: list[Wait] = field(default_factory=list)
    waits_of: dict[Rank, list[Wait]] = field(default_factory=lambda: defaultdict(list))
    blames: dict[Rank, Blame] = field(default_factory=dict)
    has_moved: bool = False  # a later record shows that a pending call has ended since
    # A sender, a receiver and a step between them that may only have been posted after the receiver's capture.
    unseen_steps: list[tuple[Rank, Rank, str]] = field(default_factory=list)

    def add(self, wait: Wait) -> None:
        self.waits.append(wait)
        for rank in wait.waiters:
            self.waits_of[rank].append(wait)

    def blame(self, blame: Blame) -> None:
        """The first reason found stands."""
        self.blames.setdefault(blame.rank, blame)

    def first_waits(self, rank: Rank) -> list[Wait]:
        """Those of its oldest call, or batch of transfers. The rest are queued behind them."""
        heads = {ledger: head for ledger in rank.facts.records if (head := rank.head(ledger))}
        return [
            wait
            for wait in self.waits_of.get(rank, ())
            if wait.ledger and wait.standing and (head := heads.get(wait.ledger))
            if (wait.standing.group, wait.call.number, wait.call.is_transfer)
            == (head[0].group, head[1].number, head[1].is_transfer)
        ]

    def is_waiting(self, rank: Rank) -> bool:
        if self.waits_of.get(rank) or rank.gpu_state == "waiting" or rank.sign("waiting"):
            return True
        if rank.sign("let-down") and not rank.facts.records:
            return True
        if not rank.place or rank.place.activity == "host":
            return False
        if rank.place.activity != "device":
            return True
        # With no collective in flight, it waits for nothing but its own GPU.
        record = rank.facts.records.get("torch")
        return not (record and record.is_whole) and rank.gpu_state == "unknown"

    def held_up_by(self, ends: Iterable[Rank]) -> set[Rank | Wait]:
        """The ends themselves, and every wait and rank that leads to one."""
        blocking: dict[Rank, list[Wait]] = defaultdict(list)
        for wait in self.waits:
            for rank in wait.blockers:
                blocking[rank].append(wait)
        frontier = list(ends)
        reached: set[Rank | Wait] = set(frontier)
        while frontier:
            rank = frontier.pop()
            own = self.waits_of.get(rank, []) if rank in self.blames else []
            for wait in (wait for wait in (*blocking[rank], *own) if wait not in reached):
                frontier += [waiter for waiter in wait.waiters if waiter not in reached]
                reached.update((wait, *wait.waiters))
        return reached
