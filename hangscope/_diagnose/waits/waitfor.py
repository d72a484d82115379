"""Builds the wait-for graph in stages: who waits, on which words, who writes those, and what can therefore move."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from hangscope._diagnose.forward.outcome import Outcome
from hangscope._diagnose.threads.party import Party, State
from hangscope._diagnose.threads.roster import UNSTARTED, Roster
from hangscope._diagnose.waits.graph import NEVER, NOTHING, AnyOf, Need, Node, Unless, free_nodes, need_of
from hangscope._diagnose.waits.polling import Polling, PollReader
from hangscope._diagnose.waits.spinning import Waiting, sort_out
from hangscope._diagnose.waits.syncs import sync_needs
from hangscope._diagnose.waits.word import Word, gate_of
from hangscope._diagnose.waits.writers import Gap, WriterIndex, Writers
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.kernel import Kernel
from hangscope._snapshot.model import Dim3

_MAX_COUNTERS = 4096


@dataclass(frozen=True)
class WaitFor:
    """The finished graph."""

    rosters: list[Roster]
    waiting: Mapping[Party, Waiting]
    words: Mapping[Polling, Word]
    writers: WriterIndex
    needs: Mapping[Node, Need]
    free: frozenset[Node]

    @property
    def stuck(self) -> list[Party]:
        return [party for roster in self.rosters for party in roster.parties if party not in self.free]

    def held_by(self, node: Node) -> list[Node]:
        return [needed for needed in need_of(node, self.needs).to_blame if needed not in self.free]

    def on_device(self, device: int) -> list[Roster]:
        return [roster for roster in self.rosters if roster.launch.grid.device == device]


def build_graph(standing: list[Roster], outcome: Outcome) -> WaitFor:
    reader = PollReader()
    rosters: list[Roster] = []
    waiting: dict[Party, Waiting] = {}
    for roster, own in (sort_out(roster, outcome, reader) for roster in standing):
        rosters.append(roster)
        waiting.update((party, found) for party, found in own.items() if not party.gets_out)
    polled = _by_address(waiting)
    writers = WriterIndex(rosters, _watched(rosters, polled))
    words = [_word(rosters[pollings[0].lane.launch.number], pollings, writers) for pollings in polled]
    word_of = {polling: word for word in words for polling in word.pollings}
    needs: dict[Node, Need] = dict(_party_needs(rosters, waiting, word_of))
    rescue = _Rescue(rosters)
    needs.update((word, rescue.of(word)) for word in words)
    free = free_nodes((party for roster in rosters for party in roster.parties), needs)
    return WaitFor(rosters, waiting, word_of, writers, needs, free)


def _by_address(waiting: dict[Party, Waiting]) -> list[list[Polling]]:
    polled: dict[object, dict[Polling, None]] = {}
    for found in waiting.values():
        for is_awaited, pollings in ((True, found.pollings), (False, found.ways_out)):
            for polling in pollings:
                place = (polling.lane.launch, polling.poll) if polling.address is None else polling.address
                polled.setdefault((is_awaited, polling.space, place), {})[polling] = None
    return [list(pollings) for pollings in polled.values()]


def counter_addresses(roster: Roster, kernel: Kernel, read: Access) -> list[int]:
    """Every word that some thread of the grid uses through this instruction."""
    population = roster.population(kernel)
    numbers, known = population.everywhere(population.value(read.address or x.ZERO))
    addresses = np.unique(numbers[known & roster.census.unpack(population.would_run(read))])
    return addresses.tolist() if len(addresses) <= _MAX_COUNTERS else []


def _watched(rosters: list[Roster], polled: list[list[Polling]]) -> dict[str, set[int]]:
    """The polled words, the counters that gate them, and the rest of their arrays, which the report shows."""
    watched: dict[str, set[int]] = {"global": set(), "shared": set(), "local": set()}
    arrays: set[tuple[Roster, Kernel, Access]] = set()
    for first in (pollings[0] for pollings in polled):
        watched[first.poll.access.space].update([] if first.address is None else [first.address])
        if (gate := gate_of(first)) and gate.address is not None:
            watched[gate.increment.space].add(gate.address)
        if first.poll.access.space == "global":
            arrays.add((rosters[first.lane.launch.number], first.lane.kernel, first.poll.access))
    watched["global"].update(address for array in arrays for address in counter_addresses(*array))
    return watched


def _word(roster: Roster, pollings: list[Polling], index: WriterIndex) -> Word:
    first, gate = pollings[0], gate_of(pollings[0])
    writers = index.of(roster, first.lane.kernel, first.poll.access, first.address, first.cta)
    at_gate = index.of(roster, first.lane.kernel, gate.increment, gate.address, first.cta) if gate else Writers()
    return Word(roster, pollings, writers, gate, at_gate)


def _party_needs(
    rosters: list[Roster], waiting: dict[Party, Waiting], word_of: dict[Polling, Word]
) -> Iterator[tuple[Party, Need]]:
    for roster in rosters:
        for mates in roster.by_cta.values():
            at_syncs = sync_needs(roster, mates, rosters)
            for party in (party for party in mates if not party.gets_out):
                if party in waiting:
                    yield party, _loop_need(waiting[party], word_of)
                elif party.state is State.ALLOCATION:
                    yield party, Unless(NEVER, _on_its_sm(party, rosters))
                else:
                    yield party, NEVER if party.state is State.FAULT else at_syncs.get(party, NOTHING)


def _on_its_sm(party: Party, rosters: list[Roster]) -> Iterator[Party]:
    """Any of them may give back what the party asks for."""
    grid = party.launch.grid
    sm = next(cta.sm for cta in grid.ctas if cta.index == party.cta)
    for roster in (roster for roster in rosters if roster.launch.grid.device == grid.device):
        yield from (mate for cta in roster.launch.grid.ctas if cta.sm == sm for mate in roster.by_cta[cta.index])


def _loop_need(waiting: Waiting, word_of: dict[Polling, Word]) -> Need:
    """All of its words, unless the loop has several polls of which any one ends it."""
    if waiting.like:
        return Need([waiting.like])
    polls = {polling.poll for polling in waiting.pollings}
    is_either = len(polls) != 1 and all(poll.alone for poll in polls)
    need = (AnyOf if is_either else Need)(word_of[polling] for polling in waiting.pollings)
    return Unless(need, (word_of[polling] for polling in waiting.ways_out)) if waiting.ways_out else need


class _Rescue:
    """Says whose moving could change a word: a writer's, or that of a thread that can reach a gap."""

    def __init__(self, rosters: list[Roster]) -> None:
        self._rosters = rosters
        self._start_on = cache(self._room_on)
        self._through: dict[object, Need] = {}
        self._reached_by = cache(Gap.reached_by)

    def of(self, word: Word) -> Need:
        unstarted = (writing.roster for writing, chosen in word.rescuers if (writing.status[chosen] == UNSTARTED).any())
        starts = [self._start_on(roster.launch.grid.device) for roster in unstarted]
        cluster = word.roster.launch.cluster_of(word.first.cta) if word.first.space.kind == "shared" else None
        key = (id(word.writers.gaps), cluster)
        if key not in self._through:
            self._through[key] = AnyOf(self._reaching(word.writers.gaps, cluster))
        return AnyOf([*word.live_rescuers, *starts, self._through[key]])

    def _reaching(self, gaps: tuple[Gap, ...], cluster: Dim3 | None) -> Iterator[Node]:
        for gap in gaps:
            launch = gap.roster.launch
            for status in self._reached_by(gap):
                if status >= 0 and cluster in (None, launch.cluster_of(gap.roster.parties[status].cta)):
                    yield gap.roster.parties[status]
                elif status == UNSTARTED and cluster is None:
                    yield self._start_on(launch.grid.device)

    def _room_on(self, device: int) -> Need:
        """A grid's next CTA starts when any CTA on its device ends."""
        rosters = (roster for roster in self._rosters if roster.launch.grid.device == device)
        return AnyOf(Need(mates) for roster in rosters for mates in roster.by_cta.values())
