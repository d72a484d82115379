"""What a rule is given, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.findings import Facts
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.party import Party
from hangscope._diagnose.threads.roster import EXITED, UNSTARTED
from hangscope._diagnose.waits.graph import Node
from hangscope._diagnose.waits.tally import Tally, tally_of
from hangscope._diagnose.waits.waitfor import WaitFor
from hangscope._diagnose.waits.word import Word
from hangscope._diagnose.waits.writers import Writing
from hangscope._sass import expression as x
from hangscope._snapshot.model import Dim3


@dataclass(frozen=True)
class Verdict:
    """A rule's answer for one obstacle."""

    lacks: frozenset[Premise] = frozenset()  # besides those that are checked for every cause
    blames: Sequence[Node] = ()  # stuck threads that could otherwise end the wait


@dataclass(frozen=True, eq=False)
class StuckWord:
    """A word that nothing is left to change, with what the rules ask about it."""

    word: Word
    graph: WaitFor

    @cached_property
    def tally(self) -> Tally | None:
        return tally_of(self.word)

    @cached_property
    def shortfall(self) -> Tally | None:
        """The tally, if the word is a counter of arrivals and the capture shows who could make them."""
        return self.tally if self.word.roster.launch.complete and not self.word.is_ticket else None

    @cached_property
    def rescuers(self) -> list[Party]:
        """They could end the wait, were they not stuck themselves."""
        return self.stuck_among(self.word.live_rescuers)

    def stuck_among(self, parties: Sequence[Party]) -> list[Party]:
        return [party for party in parties if party not in self.graph.free]

    @property
    def own_writings(self) -> list[Writing]:
        return [writing for writing in self.word.writers.writings if writing.roster is self.word.roster]

    @cached_property
    def unstarted(self) -> set[Dim3]:
        """CTAs that would end the wait if they started."""
        if self.shortfall:
            return self.shortfall.arrivals.owed_unstarted
        found: set[Dim3] = set()
        for writing, chosen in self.word.rescuers:
            is_placed = writing.certain or not (writing.access.address or x.ZERO).flags & (x.LOAD | x.CARRIED)
            if is_placed and writing.roster is self.word.roster:
                found.update(writing.ctas(chosen & (writing.status == UNSTARTED)))
        return found

    @cached_property
    def exited_signallers(self) -> set[Dim3]:
        """CTAs whose store would end a wait here, and that have left, if no live thread could make the same store."""
        word = self.word
        if any(self._has_live_rival(writing, chosen) for writing, chosen in word.rescuers):
            return set()
        exited: set[Dim3] = set()
        for writing in (writing for writing in self.own_writings if writing.certain):
            helpful, gone = word.helpful(writing), writing.status == EXITED
            if writing.values is not None or not (helpful & ~gone).any():
                chosen = helpful & gone
                exited.update(writing.ctas(chosen & writing.possible if (chosen & writing.possible).any() else chosen))
        return exited

    def _has_live_rival(self, writing: Writing, chosen: NDArray[np.bool_]) -> bool:
        if not (chosen & writing.possible & (writing.status != EXITED)).any():
            return False
        if writing.values is None:
            return True
        gone = self.word.helpful(writing) & (writing.status == EXITED)
        return set(writing.values[gone].tolist()) <= set(writing.values[chosen].tolist())

    @property
    def lacks_for_absence(self) -> frozenset[Premise]:
        """What an argument that nobody is left needs."""
        roster = self.word.roster
        known = roster.occupancy.knows_absent_ctas
        return lacking({Premise.WHOLE_GRID: roster.census.is_whole, Premise.ABSENT_CTAS_KNOWN: known})


@dataclass(frozen=True)
class StuckThreads:
    """Parties and barriers that wait only for each other, or for nothing."""

    nodes: list[Node]
    graph: WaitFor

    @property
    def parties(self) -> list[Party]:
        return [node for node in self.nodes if isinstance(node, Party)]


@dataclass(eq=False)
class Root:
    """The ends of chains, in one grid, that have one cause."""

    launch: Launch
    rule: "Rule"
    graph: WaitFor
    verdicts: list[Verdict] = field(default_factory=list)
    words: list[StuckWord] = field(default_factory=list)
    knots: list[StuckThreads] = field(default_factory=list)
    parties: list[Party] = field(default_factory=list)  # all that it blocks, in any grid

    @property
    def is_cycle(self) -> bool:
        return bool(self.verdicts[0].blames) and len(self.knots[0].nodes) > 1


@dataclass(frozen=True)
class Rule:
    """One cause: how it is told, from a word or from threads alone, and what the report says of it."""

    cause: Cause
    facts: Callable[[Root], Facts]
    judge_word: Callable[[StuckWord], Verdict | None] = lambda stuck: None
    judge_threads: Callable[[StuckThreads], Verdict | None] = lambda stuck: None
