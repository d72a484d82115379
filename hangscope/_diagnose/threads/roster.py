"""Where every thread of a grid is: with a party, exited, or not started."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.launch import Launch
from hangscope._diagnose.threads.locator import Locator
from hangscope._diagnose.threads.occupancy import Occupancy, occupancy_of
from hangscope._diagnose.threads.party import DERAILED, Party
from hangscope._diagnose.threads.population import Census, Mask, Reach
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._sass.library import Library
from hangscope._snapshot.model import Dim3, Snapshot

EXITED, UNSTARTED, UNKNOWN = -1, -2, -3


def locate_threads(snapshot: Snapshot, libraries: dict[int, Library] | None) -> list["Roster"]:
    """A roster for each grid. With no `libraries` to fill, the code is not looked at."""
    launches = [Launch(snapshot, number, libraries) for number in range(len(snapshot.grids))]
    rosters = []
    for launch in launches:
        locator = Locator(launch)
        parties = (party for cta in launch.grid.ctas for party in locator.parties(cta))
        rosters.append(Roster(Census(launch), occupancy_of(launch, launches), parties))
    return rosters


class Roster:
    """One grid's parties, and what became of its other threads."""

    def __init__(self, census: Census, occupancy: Occupancy, parties: Iterable[Party]) -> None:
        self.census, self.launch, self.occupancy = census, census.launch, occupancy
        self.population = census.population
        self.by_cta: dict[Dim3, list[Party]] = {cta.index: [] for cta in self.launch.grid.ctas}
        for party in parties:
            self.by_cta[party.cta].append(party)
        self.parties = [party for mates in self.by_cta.values() for party in mates]
        self.ahead = cache(self._ahead)
        self.passed = cache(self._passed)
        self.may_reach = cache(self._may_reach)

    def with_parties(self, parties: Iterable[Party]) -> "Roster":
        return Roster(self.census, self.occupancy, parties)

    def may_run(self, party: Party, site: int) -> bool:
        """Whether some path through the party's own function, from its start, makes its threads run it."""
        assert party.position
        population, guard = self.population(party.position.kernel), party.position.kernel.operands_at(site).guard
        ever = population.ever.at(site) & population.may_hold(guard)
        return bool(self.census.threads_in(ever, party.cta) & party.threads)

    @property
    def has_unstarted(self) -> bool:
        return not self.occupancy.has_room and self.occupancy.last_resident + 1 < self.occupancy.launched

    @cached_property
    def derailed(self) -> list[int]:
        return [index for index, party in enumerate(self.parties) if party.state in DERAILED]

    @cached_property
    def leaving(self) -> list[int]:
        return [index for index, party in enumerate(self.parties) if party.is_leaving or party.gets_out]

    @cached_property
    def kernels(self) -> list[Kernel]:
        found = [self.launch.kernel, *(party.position.kernel for party in self.parties if party.position)]
        return [kernel for kernel in dict.fromkeys(found) if kernel]

    @cached_property
    def clusters(self) -> dict[Dim3, list[Dim3]]:
        """The CTAs of the census, exited ones too, by cluster."""
        members: dict[Dim3, list[Dim3]] = {}
        for cta in self.census.ctas:
            members.setdefault(self.launch.cluster_of(cta), []).append(cta)
        return members

    @cached_property
    def trailing(self) -> NDArray[np.bool_]:
        """The rows after the last resident CTA: exited if the GPU has room, else not started."""
        return np.array([number > self.occupancy.last_resident for number in self.census.numbers], bool)

    @cached_property
    def is_absent(self) -> NDArray[np.bool_]:
        return np.array([cta not in self.by_cta for cta in self.census.ctas], bool)

    @cached_property
    def has_exited(self) -> NDArray[np.bool_]:
        return self.is_absent & (self.occupancy.has_room | ~self.trailing)

    @cached_property
    def status(self) -> NDArray[np.int32]:
        """For each thread of the census, flat: the index of its party, or why it has none."""
        census = self.census
        status = np.full(census.shape, EXITED if self.launch.complete else UNKNOWN, np.int32)
        if self.launch.complete and not self.occupancy.has_room:
            status[self.trailing] = UNSTARTED
        columns = cache(lambda threads: np.flatnonzero(census.unpack(census.row_words(threads)[None])))
        for index, party in enumerate(self.parties):
            status[census.row_of[party.cta], columns(party.threads)] = index
        return status.reshape(-1)

    def flat(self, cta: Dim3, thread: int) -> int:
        return self.census.row_of[cta] * self.census.width + thread

    def mask_of(self, status: int) -> Mask:
        return self.census.pack((self.status == status).reshape(self.census.shape)) & self.census.everybody

    def has(self, mask: Mask, threads: NDArray[Any]) -> NDArray[np.bool_]:
        rows, columns = np.divmod(threads, self.census.width)
        found: NDArray[np.bool_] = (mask[rows, columns >> 5] >> (columns & 31) & 1).astype(bool)
        return found

    @cached_property
    def _standing(self) -> dict[tuple[Kernel | None, int], Mask]:
        standing: dict[tuple[Kernel | None, int], Mask] = {}
        for party in self.parties:
            key = (party.position.kernel, party.position.site) if party.position else (None, 0)
            mask = standing[key] if key in standing else standing.setdefault(key, self.census.nobody.copy())
            mask[self.census.row_of[party.cta]] |= self.census.row_words(party.threads)
        return standing

    def _ahead(self, kernel: Kernel, stops: tuple[int, ...] = ()) -> Reach:
        """Where the threads that have not exited may still go, were nothing to block them."""
        starts = {site: mask for (owner, site), mask in self._standing.items() if owner is kernel}
        if kernel is self.launch.kernel:
            starts[0] = starts.get(0, self.census.nobody) | self.mask_of(UNSTARTED)
            away = [mask for (owner, _), mask in self._standing.items() if owner is not kernel]
            returns = [block.following.start for block in kernel.flow.blocks if block.end == "call" and block.following]
            for site in (returns or [0]) if away else ():
                starts[site] = np.bitwise_or.reduce([starts.get(site, self.census.nobody), *away])
        return self.population(kernel).reach(starts, dict.fromkeys(stops, self.census.everybody))

    def _may_reach(self, kernel: Kernel, site: int, guard: Expr, stops: tuple[int, ...]) -> Mask:
        return self.ahead(kernel, stops).at(site) & self.population(kernel).may_hold(guard)

    def _passed(self, kernel: Kernel, site: int, guard: Expr) -> Mask:
        """The threads that must have run an instruction: they are somewhere that no path without it leads."""
        population = self.population(kernel)
        without = population.reach({0: self.census.everybody}, {site: population.must_hold(guard)})
        done = self.mask_of(EXITED) & population.ever.exits & ~without.exits
        for (owner, standing), mask in self._standing.items():
            if owner is kernel:
                done = done | mask & population.ever.at(standing) & ~without.at(standing)
        return done
