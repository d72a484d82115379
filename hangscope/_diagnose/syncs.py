"""What threads at a barrier or a warp sync wait for."""

from hangscope._diagnose.graph import Node
from hangscope._diagnose.party import Party, Position, sync_kind, warp_mask
from hangscope._diagnose.roster import Roster
from hangscope._sass import expression as x
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._sass.operands import is_predicate
from hangscope._snapshot.model import WARP_SIZE


def barrier_operands(kernel: Kernel, site: int) -> tuple[Expr, Expr]:
    """Its id, and the threads it counts: zero for the whole CTA."""
    step = kernel.operands_at(site)
    values = [operand for operand in step.operands if not is_predicate(operand)]
    number, count = (*map(step.word, values), x.ZERO, x.ZERO)[:2]
    if len(values) == 2 and values[0] == values[1] and values[0].startswith("R"):  # both packed in one register
        count = x.make("and", x.make("shr", count, x.constant(16)), x.constant(0xFFF))
    return x.make("and", number, x.constant(15)), count


def blocking_sync(party: Party, mates: list[Party]) -> str | None:
    """The kind of sync that the party may be blocked at."""
    position = party.position
    if not position or position.sync_site is None:
        return None
    kernel, site, kind = position.kernel, position.sync_site, sync_kind(position.sync)
    if position.sync and position.sync.guard and party.lane().integer(kernel.operands_at(site).guard) == 0:
        return None
    if site == position.site:
        return kind
    spin = kernel.spin_loop_at(position.site)
    branched_past = (
        len(kernel.flow.block_of[position.site].predecessors) > 1
        and kernel.flow.block_of[position.site].start == position.site
    )
    if (spin or branched_past or kind == "warp-sync") and not (spin and spin is kernel.spin_loop_at(site)):
        # Here it could as well be past the sync. It is not, if a thread that it would wait for has yet to get there.
        company = [
            mate for mate in mates if mate is not party and (kind != "warp-sync" or set(mate.warps) & set(party.warps))
        ]
        if spin or kind == "warp-sync":
            return kind if any(_is_before(mate.position, kernel, site) for mate in company) else None
        return kind if kind != "dependent-launch" else None
    return kind


def _is_before(position: Position | None, kernel: Kernel, site: int) -> bool:
    if not position or position.kernel is not kernel:
        return False
    return kernel.leads_to(position.site, site) and not kernel.leads_to(site, position.site, round_loops=True)


def lanes_awaited(party: Party, mates: list[Party]) -> list[Node]:
    """For the lanes of one warp at WARPSYNC or BSYNC."""
    position = party.position
    assert position and position.sync and position.sync_site is not None
    warp = party.warps[0]
    siblings = [mate for mate in mates if mate.pc != party.pc and mate.threads & warp_mask(warp)]
    if position.sync.opcode == "BSYNC":
        return [mate for mate in siblings if _is_inside(mate.position, position.kernel, position.sync_site)]
    step = position.kernel.operands_at(position.sync_site)
    named = [step.word(operand) for operand in step.operands if not is_predicate(operand) and operand[0] != "`"]
    named = [] if "ALL" in step.modifiers else named
    mask = party.lane().integer(named[0]) if named else 2**WARP_SIZE - 1
    return [mate for mate in siblings if mate.threads >> WARP_SIZE * warp & (mask or 0)]


def _is_inside(position: Position | None, kernel: Kernel, site: int) -> bool:
    """Between a BSSY and its BSYNC."""
    if not position or position.kernel is not kernel:
        return True
    loop = kernel.flow.block_of[position.site].loop
    start = loop.header.start if loop and kernel.flow.block_of[site] not in loop.body else position.site
    return position.sync_site != site and kernel.leads_to(start, site)


class Barrier(Node):
    """One of a CTA's sixteen barriers."""

    def __init__(
        self, roster: Roster, number: int | None, count: int | None, waiting: list[Party], mates: list[Party]
    ) -> None:
        super().__init__()
        self.roster, self.number, self.count, self.waiting, self.mates = roster, number, count, waiting, mates
        self.others = [mate for mate in mates if mate not in waiting]
        self.needs = [mate for mate in self.others if not count or self._may_arrive(mate)]

    @property
    def waiting_warps(self) -> set[int]:
        return self._warps_wholly_in(self.waiting)

    def can_move(self) -> bool:
        if self.count is None or self.number is None or (self.count and not self.roster.launch.complete):
            return not self.needs or any(need.is_free for need in self.needs)
        if not self.count:
            return super().can_move() or self._was_just_left()
        coming = [mate for mate in self.needs if mate.is_free and isinstance(mate, Party)]
        if len(self._warps_wholly_in(self.waiting + coming)) * WARP_SIZE >= self.count:
            return True
        # A warp that only arrived leaves no trace, so any that may still come could be the last.
        return bool(self.arrive_sites and coming) or self._has_just_completed()

    @property
    def arrive_sites(self) -> list[int]:
        return [site for site in self._sites() if "ARV" in self._kernel.instruction(site).modifiers]

    def arrivals_made(self) -> int | None:
        """In warps, since the launch, if the code fixes their number."""
        kernel, sites = self._kernel, self._sites()
        if self.in_a_loop:
            return None
        row, total = self.roster.census.row_of[self.waiting[0].cta], 0
        for site in sites:
            passed = self.roster.passed(kernel, site, kernel.operands_at(site).guard)[row]
            here = {
                warp
                for party in self.waiting
                if party.position and party.position.sync_site == site
                for warp in party.warps
            }
            total += len(here | {warp for warp, lanes in enumerate(passed.tolist()) if lanes})
        return total

    def _was_just_left(self) -> bool:
        """Warps that have gone on to another barrier have passed this one, so those just behind it are free too."""
        if not all(mate.is_free or mate.state == "barrier" for mate in self.others):
            return False
        kernel, row = self._kernel, self.roster.census.row_of
        sites = {p.position.sync_site for p in self.waiting if p.position and p.position.sync_site != p.position.site}
        ahead = self.roster.census.row_words(sum(mate.threads for mate in self.others))
        passed = (self.roster.passed(kernel, site, x.TRUE) for site in sites if site is not None and not self.in_a_loop)
        return any((mask[row[self.waiting[0].cta]] & ahead).any() for mask in passed)

    @property
    def in_a_loop(self) -> bool:
        return any(self._kernel.flow.block_of[site].loop for site in self._sites())

    def _has_just_completed(self) -> bool:
        made = self.arrivals_made()
        return made is not None and bool(self.count) and made * WARP_SIZE % (self.count or 1) == 0

    @property
    def _kernel(self) -> Kernel:
        assert self.waiting[0].position
        return self.waiting[0].position.kernel

    def _sites(self) -> list[int]:
        kernel = self._kernel
        return [
            site
            for site in kernel.barrier_sites
            if x.value_of(barrier_operands(kernel, site)[0]) in (None, self.number)
        ]

    def _may_arrive(self, mate: Party) -> bool:
        position = mate.position
        if not position or position.kernel is not self._kernel or position.kernel is not mate.launch.kernel:
            return True
        ahead, row, threads = (
            self.roster.ahead(position.kernel),
            self.roster.census.row_of[mate.cta],
            self.roster.census.row_words(mate.threads),
        )
        blocked_at = position.sync_site if not position.kernel.flow.block_of[position.site].loop else None
        return any((ahead.at(site)[row] & threads).any() for site in self._sites() if site != blocked_at)

    def _warps_wholly_in(self, parties: list[Party]) -> set[int]:
        outside = {warp for mate in self.mates if mate not in parties for warp in mate.warps}
        return {warp for party in parties for warp in party.warps} - outside


def barriers_of(roster: Roster, mates: list[Party]) -> list[Barrier]:
    waiting: dict[int | None, list[Party]] = {}
    counts: dict[int | None, int | None] = {}
    for party in mates:
        if party.state == "barrier" and party.position and party.position.sync_site is not None:
            lane = party.lane()
            number, count = map(lane.integer, barrier_operands(party.position.kernel, party.position.sync_site))
            waiting.setdefault(number, []).append(party)
            counts.setdefault(number, count)
    barriers = [Barrier(roster, number, counts[number], parties, mates) for number, parties in waiting.items()]
    for barrier in barriers:
        for party in barrier.waiting:
            party.needs = [barrier]
    return barriers
