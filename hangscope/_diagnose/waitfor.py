"""Builds the wait-for graph of a snapshot: for each party, what it waits on and who could end the wait."""

from functools import cache

from hangscope._diagnose.counters import counter_addresses
from hangscope._diagnose.endless import endless_loop, is_trapped
from hangscope._diagnose.graph import AnyOf, Node, release
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.occupancy import occupancy_of
from hangscope._diagnose.party import Party
from hangscope._diagnose.polling import Polling, PollReader
from hangscope._diagnose.roster import Roster
from hangscope._diagnose.spinning import waiting_parties
from hangscope._diagnose.syncs import barriers_of, blocking_sync, lanes_awaited
from hangscope._diagnose.word import Word, has_unstarted
from hangscope._diagnose.writers import Writers
from hangscope._sass.library import Library
from hangscope._sass.spin import SpinLoop
from hangscope._snapshot.model import Snapshot, Thread


class Start(AnyOf):
    """A grid's next CTA starts when any CTA on its device ends."""

    def __init__(self, rosters: list[Roster]) -> None:
        super().__init__()
        for parties in (parties for roster in rosters for parties in roster.by_cta.values()):
            self.needs.append(Node())
            self.needs[-1].needs = list(parties)


class WaitFor:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        libraries: dict[int, Library] = {}
        launches = [Launch(snapshot, number, libraries) for number in range(len(snapshot.grids))]
        self.rosters = [Roster(launch, occupancy_of(launch, launches)) for launch in launches]
        self.words: dict[tuple[object, ...], Word] = {}
        self.start_on = cache(lambda device: Start([r for r in self.rosters if r.launch.grid.device == device]))
        self._reader = PollReader()
        for roster in self.rosters:
            self._learn_constants(roster)
            for cta, parties in roster.by_cta.items():
                roster.by_cta[cta] = self._classify(roster, parties)
        for roster in self.rosters:
            for parties in roster.by_cta.values():
                self._link_syncs(roster, parties)
        self.writers = Writers(self.rosters, self._watched())
        for word in self.words.values():
            self._link_word(word)
        self.stuck = release(party for roster in self.rosters for party in roster.parties)

    def _learn_constants(self, roster: Roster) -> None:
        """From a few spinning threads, and only if the parameters are absent."""
        spinning = [(party, spin) for parties in roster.by_cta.values() for party in parties if (spin := party.spin)]
        known = self.snapshot.lane_registers
        spinning.sort(key=lambda pair: Thread(roster.launch.number, pair[0].cta, pair[0].first_thread) not in known)
        for party, spin in list({spin: (party, spin) for party, spin in reversed(spinning)}.values()) + spinning[:4]:
            self._reader.learn_constants(party, spin)

    def _classify(self, roster: Roster, parties: list[Party]) -> list[Party]:
        result: list[Party] = []
        looping: dict[SpinLoop, list[Party]] = {}
        known: dict[Polling, Word] = {}
        for party in parties:
            kind, spin = blocking_sync(party, parties), party.spin
            if party.fault or is_trapped(party):
                party.state = "fault"
            elif spin and (not kind or _syncs_inside(party, spin)):
                party.state = kind or "running"
                looping.setdefault(spin, []).append(party)
                continue
            elif kind:
                party.state = kind
            elif party.position and (loop := endless_loop(party)):
                party.state, party.endless = "endless-loop", loop
            result.append(party)
        for spin, members in looping.items():
            for party, pollings in waiting_parties(self._reader, roster, spin, members):
                result.append(party)
                if pollings:
                    party.state, party.pollings = "spin", pollings
                    words = [known[p] if p in known else known.setdefault(p, self._word(roster, p)) for p in pollings]
                    party.needs = _needs(pollings, words)
        return [part for party in result for part in (party.by_warp() if party.state == "warp-sync" else [party])]

    def _word(self, roster: Roster, polling: Polling) -> Word:
        key = (polling.space, polling.address) if polling.address is not None else (roster, polling.poll, polling.space)
        word = self.words.get(key) or self.words.setdefault(key, Word(roster, polling))
        word.pollings.append(polling)
        return word

    def _link_syncs(self, roster: Roster, parties: list[Party]) -> None:
        barriers_of(roster, parties)
        for party in parties:
            if party.state == "warp-sync":
                party.needs = lanes_awaited(party, parties)
            elif party.state == "cluster-barrier":
                members = (roster.by_cta.get(cta, []) for cta in roster.clusters[roster.launch.cluster_of(party.cta)])
                party.needs = [
                    other
                    for others in members
                    for other in others
                    if other.state != "cluster-barrier" and not _has_arrived(other)
                ]
            elif party.state == "dependent-launch":
                grid = roster.launch.grid
                earlier = [
                    r for r in self.rosters if r.launch.grid.device == grid.device and r.launch.grid.id < grid.id
                ]
                party.needs = list(max(earlier, key=lambda r: r.launch.grid.id).parties) if earlier else []

    def _watched(self) -> dict[str, set[int]]:
        watched: dict[str, set[int]] = {"global": set(), "shared": set(), "local": set()}
        arrays = set()
        for word in self.words.values():
            watched[word.poll.access.space].update([word.address] if word.address is not None else [])
            if word.gate and word.gate.address is not None:
                watched[word.gate.increment.space].add(word.gate.address)
            if word.poll.access.space == "global" and (word.roster, word.poll) not in arrays:
                arrays.add((word.roster, word.poll))
                watched["global"].update(counter_addresses(word.roster, word.kernel, word.poll.access))
        return watched

    def _link_word(self, word: Word) -> None:
        roster, cta = word.roster, word.first.party.cta
        word.writings = self.writers.to(roster, word.kernel, word.poll.access, word.address, cta)
        if word.gate:
            word.gate_writings = self.writers.to(roster, word.kernel, word.gate.increment, word.gate.address, cta)
        word.neighbours = [other for other in self.rosters if other.launch.grid.device == roster.launch.grid.device]
        word.needs = list(word.live_rescuers)
        devices = {
            writing.roster.launch.grid.device for writing, chosen in word.rescuers if has_unstarted(writing, chosen)
        }
        word.needs += map(self.start_on, devices)
        # What threads in other functions will write is not known.
        if len(roster.kernels) > 1 or any(block.end == "call" for block in word.kernel.flow.blocks):
            others = roster.by_cta[cta] if word.poll.access.space == "shared" else roster.parties
            word.needs += (
                p for p in others if p.state == "running" and (not p.position or p.position.kernel is not word.kernel)
            )


def _syncs_inside(party: Party, spin: SpinLoop) -> bool:
    position = party.position
    return bool(
        position and position.sync_site is not None and position.kernel.spin_loop_at(position.sync_site) is spin
    )


def _needs(pollings: list[Polling], words: list[Word]) -> list[Node]:
    """All of the words, unless the loop has several polls of which any one ends it."""
    if len({polling.poll for polling in pollings}) < 2 or not all(polling.poll.alone for polling in pollings):
        return list(dict.fromkeys(words))
    either = AnyOf()
    either.needs = list(dict.fromkeys(words))
    return [either]


def _has_arrived(party: Party) -> bool:
    """It is between its arrival at the cluster barrier and its wait there."""
    if not party.position:
        return False
    kernel, site = party.position.kernel, party.position.site
    here = kernel.flow.block_of[site]
    passed = (at for at in kernel.cluster_barrier_sites if at < site and kernel.flow.block_of[at].dominates(here))
    last = max(passed, default=None)
    return last is not None and kernel.instruction(last).opcode == "UCGABAR_ARV"
