"""Chooses the CTAs to run, and gives their warps turns until all rest or the budget is spent."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest

from hangscope._diagnose.forward.control import advance, go_on
from hangscope._diagnose.forward.memory import Cell, PrivateMemory
from hangscope._diagnose.forward.origin import Allowance, Origin
from hangscope._diagnose.forward.plan import plan_of
from hangscope._diagnose.forward.strand import Strand
from hangscope._diagnose.forward.syncs import Cta
from hangscope._diagnose.forward.warp import Warp
from hangscope._diagnose.forward.watch import Watch
from hangscope._diagnose.threads.party import SYNCS, Party, State
from hangscope._diagnose.threads.roster import Roster
from hangscope._diagnose.threads.standing import has_arrived_at_cluster
from hangscope._snapshot.model import Dim3, Snapshot

CtaKey = tuple[int, Dim3]  # with the number of its grid
_MOST_CTAS, _MOST_WARPS, _MOST_THREADS_READ = 64, 512, 2048
_SAMPLED_CTAS = 16  # of a capture that cannot be run whole
_TURNS_AT_A_TIME = 16


def kind_of(parties: list[Party]) -> object:
    """Equal for CTAs whose threads stand in the same loops and at the same syncs."""
    places: dict[object, int] = {}
    for party in parties:
        loop = party.position and (party.spin or party.position.block.loop)
        place = loop or (party.state, party.pc if party.state in SYNCS else None)
        places[place] = places.get(place, 0) | party.threads
    return parties[0].launch, frozenset(places.items())


def representatives(rosters: list[Roster]) -> Iterator[tuple[Roster, Dim3]]:
    """Every CTA of a small capture. Of a large one, some of each kind, in whole clusters."""
    kinds: dict[object, list[tuple[Roster, Dim3]]] = {}
    for roster in rosters:
        for cta, parties in roster.by_cta.items():
            if parties and all(party.position for party in parties):
                kinds.setdefault(kind_of(parties), []).append((roster, cta))
    eligible = set(chain(*kinds.values()))
    ctas, warps, most = 0, 0, _MOST_CTAS if len(eligible) <= _MOST_CTAS else max(_SAMPLED_CTAS, len(kinds))
    for roster, cta in filter(None, chain(*zip_longest(*kinds.values()))):
        if ctas >= min(most, _MOST_CTAS) or warps >= _MOST_WARPS:
            return
        is_clustered = roster.launch.uses_clusters and roster.launch.grid.cluster
        for member in roster.clusters[roster.launch.cluster_of(cta)] if is_clustered else [cta]:
            if (roster, member) in eligible:
                eligible.remove((roster, member))
                ctas, warps = ctas + 1, warps + roster.launch.warps
                yield roster, member


class Machine:
    """One run. With `let_go`, threads that their barrier may just have released are taken to be released."""

    def __init__(self, snapshot: Snapshot, rosters: list[Roster], let_go: bool = False) -> None:
        self.rosters, self.memory, self._let_go = rosters, PrivateMemory(snapshot), let_go
        self._allowance = Allowance(_MOST_THREADS_READ)
        self._sleepers: dict[Cell, list[Warp]] = {}
        self.ctas: dict[CtaKey, Cta] = {}
        for roster, index in representatives(rosters):
            self.ctas[roster.launch.number, index] = Cta(list(self._warps(roster.by_cta[index])))
        for roster in (roster for roster in rosters if roster.launch.uses_clusters and roster.launch.grid.cluster):
            self._join_clusters(roster)
        for cta, warp in self.warps():
            cta.settle(warp)

    def warps(self) -> Iterator[tuple[Cta, Warp]]:
        return ((cta, warp) for cta in self.ctas.values() for warp in cta.warps)

    def _warps(self, parties: list[Party]) -> Iterator[Warp]:
        for number in sorted({warp for party in parties for warp in party.warps}):
            own = [party for party in parties if number in party.warps]
            assert own[0].position
            origin = Origin(own, number, own[0].position.kernel, self._allowance)
            warp = Warp(origin, [], self.memory)
            warp.strands = [self._strand(warp, party, lanes) for party, lanes in origin.starts]
            warp.cluster_arrivals = own[0].state is State.CLUSTER_BARRIER or has_arrived_at_cluster(own[0].position)
            yield warp

    def _strand(self, warp: Warp, party: Party, lanes: int) -> Strand:
        assert party.position
        plan, sync_site = plan_of(party.position.kernel), party.position.sync_site
        strand = Strand(warp.origin, lanes, plan, party.position.site)
        if party.state is State.FAULT:
            strand.gap = "it has faulted"
        elif party.state in SYNCS and sync_site is not None:
            strand.site, strand.held_at = sync_site, plan.step_from(sync_site)
            if self._let_go and party.may_be_released:
                strand.held_at = None
                go_on(warp, strand, plan.step_from(sync_site))
        return strand

    def _join_clusters(self, roster: Roster) -> None:
        for members in roster.clusters.values():
            resident = [(roster.launch.number, cta) for cta in members if cta in roster.by_cta]
            if all(key in self.ctas for key in resident):
                for key in resident:
                    self.ctas[key].cluster = [self.ctas[other] for other in resident]

    def run(self, budget: int, warps: Iterable[tuple[Cta, Warp]], until: Callable[[], bool] = lambda: False) -> None:
        """The budget counts instructions and addresses, not time, so that a run always ends alike."""
        chosen = list(warps)
        while budget > 0 and not until():
            ready = [(cta, warp) for cta, warp in chosen if warp.can_run]
            if not ready and not self._end_dependencies():
                return
            for cta, warp in ready:
                budget -= self._give_turns(cta, warp)
                if budget <= 0:
                    return

    def _give_turns(self, cta: Cta, warp: Warp) -> int:
        for _ in range(_TURNS_AT_A_TIME):
            if not warp.can_run:
                break
            self._turn(cta, warp)
        for sleeper in (warp, *warp.company):
            for cell in sleeper.cycle.stamps if sleeper.cycle else ():
                self._sleepers.setdefault(cell, []).append(sleeper)
        self.wake()
        work, warp.work = warp.work, 0
        return work + 1

    @staticmethod
    def _turn(cta: Cta, warp: Warp) -> None:
        for strand in list(warp.strands):
            if strand.can_run:
                advance(warp, strand)
        if warp.exited or len(warp.strands) > 1 or warp.strands[0].held_at:
            warp.strands = [strand for strand in warp.strands if strand.lanes]
            cta.settle(warp)
            warp.rejoin()
        if warp.can_run:
            warp.cycle = warp.watches[0].check(warp.strands)

    def wake(self) -> None:
        """Those for which a word that they read has changed."""
        changed, self.memory.changed = self.memory.changed & self._sleepers.keys(), set()
        for cell in changed:
            sleepers = dict.fromkeys(self._sleepers.pop(cell))
            for warp in (warp for warp in sleepers if warp.cycle and warp.cycle.is_disturbed):
                warp.cycle, warp.watches, warp.company = None, [Watch()], []
            if still := [warp for warp in sleepers if warp.cycle]:
                self._sleepers[cell] = still

    def _end_dependencies(self) -> bool:
        """Says whether that lets any warp run."""
        before = sum(warp.can_run for _, warp in self.warps())
        for (number, _), cta in self.ctas.items():
            primary = primary_of(self.rosters[number], self.rosters)
            if not primary or self._has_finished(primary):
                cta.end_dependency()
        return sum(warp.can_run for _, warp in self.warps()) > before

    def _has_finished(self, roster: Roster) -> bool:
        ctas = (self.ctas.get((roster.launch.number, index)) for index in roster.by_cta)
        return not roster.has_unstarted and all(cta and not any(warp.strands for warp in cta.warps) for cta in ctas)


def primary_of(roster: Roster, rosters: list[Roster]) -> Roster | None:
    """The grid for which a dependent launch waits: the one launched last before it on its device."""
    grid = roster.launch.grid
    earlier = [other for other in rosters if other.launch.grid.device == grid.device and other.launch.grid.id < grid.id]
    return max(earlier, key=lambda other: other.launch.grid.id, default=None)
