"""What threads at a barrier or a warp sync wait for."""

from collections.abc import Collection
from functools import cached_property

from hangscope._diagnose.forward.machine import primary_of
from hangscope._diagnose.threads.party import FULL_WARP, Party, State, warp_mask
from hangscope._diagnose.threads.roster import Roster
from hangscope._diagnose.threads.standing import barrier_sites, has_arrived_at_cluster, must_converge, take_turns
from hangscope._diagnose.waits.graph import Need, Node
from hangscope._sass.kernel import Kernel
from hangscope._sass.opcodes import only_arrives
from hangscope._sass.operands import is_predicate
from hangscope._snapshot.model import WARP_SIZE


def sync_needs(roster: Roster, mates: list[Party], rosters: list[Roster]) -> dict[Party, Need]:
    """For the parties of one CTA that are held at a sync."""
    needs: dict[Party, Need] = {}
    at_barriers: dict[int | None, list[Party]] = {}
    for party in mates:
        if party.state is State.BARRIER:
            at_barriers.setdefault(party.barrier_id, []).append(party)
        elif party.state is State.WARP_SYNC:
            needs[party] = Need(_lanes_awaited(party, mates))
        elif party.state is State.CLUSTER_BARRIER:
            needs[party] = Need(_cluster_awaited(roster, party))
        elif party.state is State.DEPENDENT_LAUNCH and (primary := primary_of(roster, rosters)):
            needs[party] = Need(primary.parties)
    for waiting in at_barriers.values():
        needs.update(dict.fromkeys(waiting, Need([Barrier(roster, waiting, mates)])))
    return needs


def _lanes_awaited(party: Party, mates: list[Party]) -> list[Party]:
    """For the lanes of one warp at WARPSYNC or BSYNC."""
    position, warp = party.position, party.warps[0]
    assert position and position.sync and position.sync_site is not None
    kernel, site = position.kernel, position.sync_site
    siblings = [mate for mate in mates if mate.pc != party.pc and mate.threads & warp_mask(warp)]
    if position.sync.opcode == "BSYNC":
        return [mate for mate in siblings if _is_inside(mate, kernel, site)]
    step = kernel.operands_at(site)
    named = [step.word(operand) for operand in step.operands if not is_predicate(operand) and operand[0] != "`"]
    mask: int | None = FULL_WARP
    if named and "ALL" not in step.modifiers:
        mask = named[0].detail if named[0].op == "constant" else party.lane().integer(named[0])
    return [mate for mate in siblings if mate.threads >> WARP_SIZE * warp & (mask or 0)]


def _is_inside(party: Party, kernel: Kernel, sync_site: int) -> bool:
    position = party.position
    if not position or position.kernel is not kernel:
        return True
    return position.sync_site != sync_site and must_converge(kernel, position.site, sync_site)


def _cluster_awaited(roster: Roster, party: Party) -> list[Party]:
    members = (roster.by_cta.get(cta, []) for cta in roster.clusters[roster.launch.cluster_of(party.cta)])
    others = (other for mates in members for other in mates if other.state is not State.CLUSTER_BARRIER)
    return [other for other in others if not has_arrived_at_cluster(other.position)]


class Barrier(Need):
    """One of a CTA's sixteen barriers, with the parties that wait at it. It needs those that could still come."""

    def __init__(self, roster: Roster, waiting: list[Party], mates: list[Party]) -> None:
        assert waiting[0].position
        self.roster, self.waiting, self.mates, self.kernel = roster, waiting, mates, waiting[0].position.kernel
        self.number, self.count = waiting[0].barrier_id, waiting[0].barrier_count
        self.sites = barrier_sites(self.kernel, self.number)
        self.others = [mate for mate in mates if mate not in waiting]
        self.owing = [mate for mate in self.others if not self.count or self._may_arrive(mate)]
        super().__init__(self.owing)

    def is_met(self, free: Collection[Node]) -> bool:
        coming = [mate for mate in self.owing if mate in free]
        if self.count is None or self.number is None or (self.count and not self.roster.launch.complete):
            return bool(coming) or not self.owing
        if not self.count:
            return len(coming) == len(self.owing)
        if len(self.warps_wholly_in(self.waiting + coming)) * WARP_SIZE >= self.count:
            return True
        # A warp that only arrived leaves no trace, so any that may still come could be the last.
        return bool(self.has_arrivals and coming) or self._has_just_completed or self._has_its_turn

    @property
    def has_arrivals(self) -> bool:
        return any(only_arrives(self.kernel.instruction(site)) for site in self.sites)

    @property
    def in_a_loop(self) -> bool:
        return any(self.kernel.flow.block_of[site].loop for site in self.sites)

    def warps_wholly_in(self, parties: list[Party]) -> set[int]:
        inside = set(parties)
        outside = {warp for mate in self.mates if mate not in inside for warp in mate.warps}
        return {warp for party in parties for warp in party.warps} - outside

    @cached_property
    def _has_just_completed(self) -> bool:
        """The arrivals since the launch, where the code fixes their number, have filled it a whole number of times."""
        if self.in_a_loop or not self.count:
            return False
        row, arrivals = self.roster.census.row_of[self.waiting[0].cta], 0
        for site in self.sites:
            passed = self.roster.passed(self.kernel, site, self.kernel.operands_at(site).guard)[row]
            here = (party for party in self.waiting if party.position and party.position.sync_site == site)
            arrivals += len({warp for party in here for warp in party.warps}.union(passed.nonzero()[0].tolist()))
        return arrivals * WARP_SIZE % self.count == 0

    @cached_property
    def _has_its_turn(self) -> bool:
        """All that it lacks are warps that pass a buffer back and forth with its waiters."""
        held = [mate for mate in self.owing if mate.state is State.BARRIER]
        if not held or not self.in_a_loop or len(self.warps_wholly_in(self.waiting + held)) * WARP_SIZE != self.count:
            return False
        return all(mate.barrier_count == self.count and take_turns(self.waiting[0], mate) for mate in held)

    def _may_arrive(self, mate: Party) -> bool:
        position = mate.position
        if not position or position.kernel is not self.kernel or position.kernel is not mate.launch.kernel:
            return True
        ahead, census = self.roster.ahead(position.kernel), self.roster.census
        sites = self.sites - {None if position.block.loop else position.sync_site}
        return any(census.threads_in(ahead.at(site), mate.cta) & mate.threads for site in sites if site is not None)
