"""Lanes of one warp wait at different warp-wide syncs, or for a lane that spins on them."""

from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, Rule, StuckThreads, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import PollFacts, poll_facts
from hangscope._diagnose.findings import Facts, Threads
from hangscope._diagnose.places import threads_at
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.party import Party, State
from hangscope._diagnose.waits.word import Word, parties_of
from hangscope._diagnose.waits.writers import Writing
from hangscope._snapshot.model import WARP_SIZE

_LACKS = frozenset({Premise.SYNC_STATE_KNOWN})


@dataclass(frozen=True, kw_only=True)
class Divergence(Facts):
    """`spins_on` has the lanes that would end a sibling's spin."""

    spins_on: list[Threads]


@dataclass(frozen=True, kw_only=True)
class SpinOnSibling(PollFacts, Divergence):
    """Where one of the lanes spins."""


def _judge_threads(stuck: StuckThreads) -> Verdict | None:
    return Verdict(_LACKS) if any(party.state is State.WARP_SYNC for party in stuck.parties) else None


def _judge_word(stuck: StuckWord) -> Verdict | None:
    siblings = [] if stuck.shortfall else _siblings(stuck.word)
    return Verdict(_LACKS, siblings) if siblings else None


def _siblings(word: Word) -> list[Party]:
    """Lanes that would end the wait of a lane of their own warp, and are held at a sync until it leaves."""
    found = (
        party
        for writing, chosen in word.rescuers
        for party in (parties_of(writing, chosen) if writing.certain else ())
        if party.state in (State.WARP_SYNC, State.BARRIER) and _helps_own_warp(word, writing, party)
    )
    return list(dict.fromkeys(found))


def _helps_own_warp(word: Word, writing: Writing, party: Party) -> bool:
    near = (own for own in word.pollings if own.lane.launch is party.launch and own.cta == party.cta)
    spinners = [own for own in near if own.lane.thread.number // WARP_SIZE in party.warps]
    if not spinners:
        return False
    helpers = word.helpful(writing, [own.goal for own in spinners]) & (
        writing.status == writing.roster.parties.index(party)
    )
    warps = set((writing.threads[helpers] % writing.roster.census.width // WARP_SIZE).tolist())
    return any(own.lane.thread.number // WARP_SIZE in warps for own in spinners)


def _facts(root: Root) -> Divergence:
    if not root.words:
        return Divergence(spins_on=[])
    return SpinOnSibling(**vars(poll_facts(root)), spins_on=threads_at(_siblings(root.words[0].word)[:1]))


RULE = Rule(Cause.WARP_DIVERGENCE, _facts, _judge_word, _judge_threads)
