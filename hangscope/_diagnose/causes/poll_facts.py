"""The facts that the causes of a stuck poll have in common."""

from collections.abc import Iterable
from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, StuckWord
from hangscope._diagnose.causes.peers import PeerFlag, peer_flags
from hangscope._diagnose.findings import Code, Facts
from hangscope._diagnose.places import code_at
from hangscope._diagnose.waits.word import Word
from hangscope._diagnose.waits.writers import Writing
from hangscope._sass import expression as x
from hangscope._sass.describe import describe, describe_address
from hangscope._snapshot.model import Dim3, flatten


@dataclass(frozen=True)
class Timeout:
    """A loop's own way out."""

    unit: str
    limit: int | None
    traps: bool


@dataclass(frozen=True, kw_only=True)
class PollFacts(Facts):
    """Of the first stuck word. The fields from `count` on are None unless it is a counter."""

    address_from: str
    awaited_from: str | None
    until: str
    system_scope: bool
    timeout: Timeout | None
    shared_with: list[int]
    peers: list[PeerFlag]
    count: int | None
    needed: int | None
    arrivals: int | None
    short: int | None
    gate: str | None
    increment: Code | None
    increment_amount: int | None


def poll_facts(root: Root) -> PollFacts:
    stuck = root.words[0]
    word, tally = stuck.word, stuck.tally
    program, poll = word.kernel.program, word.poll
    increments = [writing for writing in (tally.increments if tally else ()) if writing.roster is word.roster]
    return PollFacts(
        cycle=root.is_cycle,
        address_from=describe_address(program, poll.address),
        awaited_from=describe(program, poll.awaited.target) if poll.awaited.target and poll.awaited.whole else None,
        until=describe(program, x.negate(poll.pending), dict.fromkeys(poll.access.results, "value")),
        system_scope=poll.access.system_scope,
        timeout=_timeout(word),
        shared_with=sorted(_grids_that_use(word) - {root.launch.number}),
        peers=peer_flags([each.word for each in root.words]),
        count=_shown_count(stuck),
        needed=tally.needed if tally else word.reading.goal.expected,
        arrivals=tally.arrivals.made if tally else None,
        short=tally.short if tally else None,
        gate=hex(tally.gate.address or 0) if tally and tally.gate else None,
        increment=code_at(root.launch, increments[0].kernel, increments[0].access.site) if increments else None,
        increment_amount=_common_amount(increments),
    )


def in_launch_order(root: Root, ctas: Iterable[Dim3]) -> list[Dim3]:
    return sorted(set(ctas), key=lambda cta: flatten(cta, root.launch.grid.size))


def _grids_that_use(word: Word) -> set[int]:
    writing = {writing.roster.launch.number for writing in word.writers.writings if writing.certain}
    return writing | {grid for grid, _ in word.waiting_ctas}


def _common_amount(increments: list[Writing]) -> int | None:
    amounts = {int(amount) for writing in increments if writing.amounts is not None for amount in writing.amounts[:64]}
    return amounts.pop() if len(amounts) == 1 else None


def _timeout(word: Word) -> Timeout | None:
    bound = word.first.spin.bound
    if not bound:
        return None
    return Timeout(bound.unit, word.first.lane.integer(bound.limit) if bound.limit else None, bound.traps)


def _shown_count(stuck: StuckWord) -> int | None:
    tally, reading = stuck.tally, stuck.word.reading
    if tally and tally.gate:
        return tally.count
    return reading.goal.shown(tally.count if tally else reading.observed)
