"""Which threads are held at a fault or a sync. A PC does not say whether a sync has just let its threads go."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from hangscope._diagnose.threads.party import Party, Position, State
from hangscope._diagnose.threads.roster import Roster
from hangscope._sass import expression as x
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Block, Loop, loops_around
from hangscope._sass.kernel import Kernel
from hangscope._sass.opcodes import blocks_at, only_arrives
from hangscope._sass.semantics import barrier_operands

Sites = frozenset[int | None]  # None for the function's start or end


def with_held_threads(located: Roster) -> Roster:
    parties = [_held(party, mates) for mates in located.by_cta.values() for party in mates]
    for state in (State.BARRIER, State.CLUSTER_BARRIER):
        companies: dict[object, list[Party]] = {}
        for party in parties:
            company = party.cta if state is State.BARRIER else located.launch.cluster_of(party.cta)
            companies.setdefault(company, []).append(party)
        parties = [party for company in companies.values() for party in _without_released(located, company, state)]
    return located.with_parties(parties)


def _held(party: Party, mates: list[Party]) -> Party:
    if party.fault or _is_trapped(party):
        return party.but(state=State.FAULT)
    position = party.position
    if not position or position.sync_site is None or not _may_be_blocked(party, position, mates):
        return party
    state = State(blocks_at(position.kernel.instruction(position.sync_site)))
    if state is not State.BARRIER:
        return party.but(state=state)
    operands = _barrier_operands(position.kernel, position.sync_site)
    number, count = (value.detail if value.op == "constant" else party.lane().integer(value) for value in operands)
    return party.but(state=state, barrier_id=number, barrier_count=count)


def _is_trapped(party: Party) -> bool:
    """At a trap, or parked in a handler that the compiler added and named for one."""
    if not party.position:
        return False
    block, instruction = party.position.block, party.position.kernel.instruction(party.position.site)
    if instruction.opcode == "BPT" and block.end == "trap" and not instruction.guard:
        return True
    if not block.calls and instruction.function == party.launch.grid.name:
        return False
    name = party.launch.library.functions[instruction.function].subroutine_at(instruction.offset)
    return name.startswith("__cuda") and "_trap" in name


def _may_be_blocked(party: Party, position: Position, mates: list[Party]) -> bool:
    kernel, site, sync = position.kernel, position.sync_site, position.sync
    assert sync and site is not None
    if sync.guard and party.lane().integer(kernel.operands_at(site).guard) == 0:
        return False
    kind, spin = blocks_at(sync), position.spin
    if site == position.site or (spin and spin is kernel.spin_loop_at(site)):
        return True
    if spin or kind == State.WARP_SYNC:
        # Here it could as well be past the sync. It is not, if a thread that it would wait for has yet to get there.
        company = (mate for mate in mates if kind != State.WARP_SYNC or set(mate.warps) & set(party.warps))
        return any(mate is not party and _is_before(mate.position, kernel, site) for mate in company)
    is_a_join = len(position.block.predecessors) > 1 and position.block.start == position.site
    return not (is_a_join and kind == State.DEPENDENT_LAUNCH)


def _is_before(position: Position | None, kernel: Kernel, site: int) -> bool:
    if not position or position.kernel is not kernel:
        return False
    return kernel.leads_to(position.site, site) and not kernel.leads_to(site, position.site, round_loops=True)


def _without_released(roster: Roster, company: list[Party], state: State) -> list[Party]:
    """A barrier for all has let its waiters go if any other thread can only have got where it is by passing it."""
    places = {_waits_at(party) for party in company if party.state is state and _is_for_all(party)}
    for kernel, site in sorted(places, key=lambda place: place[1]):
        group = [party for party in company if party.state is state and _waits_at(party) == (kernel, site)]
        others = [_has_passed(roster, party, group[0]) for party in company if party not in group]
        if True in others:
            company = [_released(party) if party in group else party for party in company]
        elif others and False not in others:
            company = [party.but(may_be_released=True) if party in group else party for party in company]
    return company


def _waits_at(party: Party) -> tuple[Kernel, int]:
    assert party.position and party.position.sync_site is not None
    return party.position.kernel, party.position.sync_site


def _is_for_all(party: Party) -> bool:
    if party.state is State.CLUSTER_BARRIER or party.barrier_count == 0:
        return True
    kernel = _waits_at(party)[0]
    arrives = (only_arrives(kernel.instruction(site)) for site in barrier_sites(kernel, party.barrier_id))
    return party.barrier_count == party.launch.threads and not any(arrives)


def _has_passed(roster: Roster, mate: Party, waiter: Party) -> bool | None:
    """Whether `mate` has been through this use of the waiter's barrier; None if it may have."""
    kernel, site = _waits_at(waiter)
    if not mate.position or mate.position.kernel is not kernel:
        return False
    sites = barrier_sites(kernel, waiter.barrier_id) if waiter.state is State.BARRIER else _cluster_waits(kernel)
    is_held = mate.state is waiter.state and mate.position.sync_site in sites
    last, following = _nearest(kernel, _waits_at(mate)[1] if is_held else mate.position.site, sites)
    if site in following and site not in last:
        return False
    own = {site} if roster.may_run(mate, site) else _copies_of_another_role(roster, mate, waiter, sites)
    if not own & last:
        return False
    if own & following or any(kernel.instruction(at).guard for at in own):
        return None
    left = (loop for loop in loops_around(kernel.flow.block_of[site]) if mate.position.block not in loop.body)
    if not all(_turns_alike(kernel, loop) for loop in left):
        return None  # it may have made fewer turns than the waiter
    if None in last and roster.census.threads_in(roster.passed(kernel, site, x.TRUE), mate.cta) & mate.threads:
        last -= {None}
    return True if last <= own else None


def _copies_of_another_role(roster: Roster, mate: Party, waiter: Party, sites: Iterable[int]) -> set[int]:
    """The places of the barrier that only `mate` comes to."""
    return {site for site in sites if roster.may_run(mate, site) and not roster.may_run(waiter, site)}


@lru_cache(maxsize=1024)
def _turns_alike(kernel: Kernel, loop: Loop) -> bool:
    """All threads of a CTA go round it equally often."""
    seen: set[Expr] = set()
    pending = [kernel.continues(loop)]
    while pending:
        if pending[-1].flags & (x.THREAD | x.OPAQUE):
            return False
        for node in (node for node in x.walk(pending.pop()) if node.op == "carried" and node not in seen):
            seen.add(node)
            own = kernel.program.header_of(node).loop
            pending += (kernel.program.initial_value(node), kernel.program.next_value(node, own)) if own else ()
    return True


def _released(party: Party) -> Party:
    kernel, site = _waits_at(party)
    block = kernel.flow.block_of[site]
    following = block.following.start if site == block.sites[-1] and block.following else min(site + 1, block.sites[-1])
    return party.but(state=State.RUNNING, position=Position(kernel, following, None))


@lru_cache(maxsize=4096)
def _barrier_operands(kernel: Kernel, site: int) -> tuple[Expr, Expr]:
    return barrier_operands(kernel.operands_at(site))


@lru_cache(maxsize=256)
def barrier_sites(kernel: Kernel, number: int | None) -> frozenset[int]:
    """Those that may use the CTA barrier with this id."""
    return frozenset(
        at for at in kernel.barrier_sites if x.value_of(_barrier_operands(kernel, at)[0]) in (None, number)
    )


@lru_cache(maxsize=256)
def _cluster_waits(kernel: Kernel) -> frozenset[int]:
    return frozenset(site for site in kernel.cluster_barrier_sites if not only_arrives(kernel.instruction(site)))


@lru_cache(maxsize=4096)
def _nearest(kernel: Kernel, site: int, sites: frozenset[int]) -> tuple[Sites, Sites]:
    """Which of `sites` can be the last before this instruction, and which the next from it on."""
    block = kernel.flow.block_of[site]
    last = _first_met(kernel, block, range(site - 1, block.start - 1, -1), sites)
    return frozenset(last), frozenset(_first_met(kernel, block, range(site, block.sites.stop), sites))


def _first_met(kernel: Kernel, start: Block, rest: range, sites: frozenset[int]) -> Iterator[int | None]:
    """It goes backwards if `rest`, the part of the first block to look at, does."""
    pending, seen = [(start, rest)], set()
    while pending:
        block, part = pending.pop()
        met = next((site for site in part if site in sites), None)
        onward = list(filter(kernel.program.is_live, block.successors if rest.step > 0 else block.predecessors))
        if met is not None or not onward:
            yield met
            continue
        pending += ((other, other.sites[:: rest.step]) for other in onward if other not in seen)
        seen.update(onward)


def take_turns(first: Party, second: Party) -> bool:
    """Each waits at a named barrier, and arrives on the other's once between any two of its own waits.

    `second` also does so before its first wait. Then they cannot both be held: one has just been let go.
    """
    (kernel, site), (other_kernel, other_site) = _waits_at(first), _waits_at(second)
    if kernel is not other_kernel or first.barrier_id == second.barrier_id:
        return False
    hands_over = _arrives_before(kernel, site, second.barrier_id, may_start_there=True)
    return hands_over and _arrives_before(kernel, other_site, first.barrier_id, may_start_there=False)


def _arrives_before(kernel: Kernel, wait: int, number: int | None, may_start_there: bool) -> bool:
    arrivals = frozenset(at for at in barrier_sites(kernel, number) if only_arrives(kernel.instruction(at)))
    sites = arrivals | {wait}
    last = _nearest(kernel, wait, sites)[0] - ({None} if may_start_there else set())
    if not last or not last <= arrivals or any(kernel.instruction(at).guard for at in arrivals):
        return False
    return all(arrivals.isdisjoint(_nearest(kernel, at, sites)[0]) for at in arrivals & last)


def has_arrived_at_cluster(position: Position | None) -> bool:
    """It is between its arrival at the cluster barrier and its wait there."""
    if not position:
        return False
    kernel = position.kernel
    earlier = (at for at in kernel.cluster_barrier_sites if at < position.site)
    last = max((at for at in earlier if kernel.flow.block_of[at].dominates(position.block)), default=None)
    return last is not None and only_arrives(kernel.instruction(last))


@lru_cache(maxsize=2**14)
def must_converge(kernel: Kernel, site: int, sync_site: int) -> bool:
    """A lane at `site` is between a BSSY and its BSYNC, so that the BSYNC waits for it."""
    block, opening = kernel.flow.block_of[site], _opening_of(kernel, sync_site)
    if opening is not None and not (opening < site and kernel.flow.block_of[opening].dominates(block)):
        return False
    loop = block.loop
    start = loop.header.start if loop and kernel.flow.block_of[sync_site] not in loop.body else site
    return site == sync_site or kernel.leads_to(start, sync_site)


@lru_cache(maxsize=4096)
def _opening_of(kernel: Kernel, sync_site: int) -> int | None:
    block: Block | None = kernel.flow.block_of[sync_site]
    register = kernel.instruction(sync_site).operands[:1]
    while block:
        for site in (site for site in reversed(block.sites) if site < sync_site):
            if kernel.instruction(site).opcode == "BSSY" and kernel.instruction(site).operands[:1] == register:
                return site
        block = block.dominator
    return None
