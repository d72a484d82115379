"""Says where a grid's threads stand, with CTAs that stand alike put together."""

from hangscope._diagnose.findings import Code, Diagnosis, KernelState, Layout, Threads
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.occupancy import occupancy_of
from hangscope._diagnose.party import Party
from hangscope._diagnose.roster import Roster
from hangscope._diagnose.syncs import Barrier
from hangscope._sass.kernel import Kernel
from hangscope._sass.names import demangle
from hangscope._snapshot.model import Snapshot, flatten, volume

_TENSOR_MEMORY_OPCODES = ("UTC", "LDTM", "STTM")  # tcgen05
_NO_TENSOR_MEMORY = (120, 121)


def code_at(launch: Launch, kernel: Kernel, site: int) -> Code:
    instruction = kernel.instruction(site)
    function = launch.library.functions.get(instruction.function)
    name = function.subroutine_at(instruction.offset) if function else instruction.function
    source = [f"{place.file}:{place.line}" for place in instruction.source]
    return Code(instruction.offset, instruction.text, None if name == launch.grid.name else demangle(name), source)


def standing_site(party: Party) -> int | None:
    """A waiting thread is shown at its poll or its sync, wherever its PC happened to be."""
    if not party.position:
        return None
    if party.state == "spin":
        return party.pollings[0].poll.access.site
    if party.endless:
        return party.endless.header.start
    return party.position.sync_site if party.state not in ("running", "fault") else party.position.site


def threads_of(party: Party, threads: int | None = None) -> Threads:
    site, remaining, runs = standing_site(party), threads or party.threads, []
    while remaining:
        first = (remaining & -remaining).bit_length() - 1
        length = (~(remaining >> first) & (remaining >> first) + 1).bit_length() - 1
        runs.append((first, first + length - 1))
        remaining &= ~0 << first + length
    at = code_at(party.launch, party.position.kernel, site) if party.position and site is not None else None
    if not at and party.launch.grid.entry is not None and 0 <= party.pc - party.launch.grid.entry < 2**24:
        at = Code(party.pc - party.launch.grid.entry, "")
    barrier = next((need for need in party.needs if isinstance(need, Barrier)), None)
    return Threads(
        runs,
        party.state if party.position else "unknown",
        at,
        barrier.number if barrier else None,
        barrier.count or None if barrier else None,
        party.gives_up,
        source=dict(party.launch.grid.source_lines).get(party.pc),
    )


def kernel_state(roster: Roster) -> KernelState:
    launch, grid, occupancy = roster.launch, roster.launch.grid, roster.occupancy
    layouts: dict[object, Layout] = {}
    for cta, parties in sorted(roster.by_cta.items(), key=lambda item: flatten(item[0], grid.size)):
        places: dict[tuple[str, int], tuple[Party, int]] = {}
        for party in parties:
            site = standing_site(party)
            place = (party.state, party.pc if site is None else site)
            places[place] = party, party.threads | places.get(place, (party, 0))[1]
        stuck, waits = (
            any(not party.is_free and party.state != "running" for party in parties),
            any(party.state == "spin" or party.gives_up for party in parties),
        )
        state = "stuck" if stuck else "waiting" if waits else "running"
        key = (state, frozenset((place, threads) for place, (_, threads) in places.items()))
        if key not in layouts:
            layouts[key] = Layout(
                [], state, sorted((threads_of(*pair) for pair in places.values()), key=lambda found: found.threads)
            )
        layouts[key].ctas.append(cta)
    total = volume(grid.size)
    how = "all-resident" if len(grid.ctas) == total else "free-sms" if occupancy.has_room else "launch-order"
    opcodes = (
        {found.opcode for found in launch.kernel.flow.instructions}
        if launch.kernel and launch.device.architecture in _NO_TENSOR_MEMORY
        else set()
    )
    return KernelState(
        kernel=grid.name,
        demangled=demangle(grid.name),
        device=grid.device,
        grid_id=grid.id,
        grid=grid.size,
        block=grid.block,
        cluster=grid.cluster if grid.cluster and volume(grid.cluster) > 1 else None,
        target=None if grid.module is None else launch.snapshot.modules[grid.module].target,
        complete=launch.complete,
        resident=len(grid.ctas),
        started=None if not launch.complete else occupancy.last_resident + 1 if how == "launch-order" else total,
        inferred_from=how if launch.complete else None,
        layouts=sorted(layouts.values(), key=lambda layout: (layout.state != "stuck", -len(layout.ctas))),
        code_problem=launch.code_problem or (None if launch.kernel else "the kernel's code was not captured"),
        invalid_for_device=sorted(opcode for opcode in opcodes if opcode.startswith(_TENSOR_MEMORY_OPCODES)),
        unanalysed_warps=len({(p.cta, warp) for p in roster.parties if not p.position for warp in p.warps}),
    )


def bare_diagnosis(snapshot: Snapshot) -> Diagnosis:
    """Where the threads are, with no use of the code."""
    launches = [Launch(snapshot, number, None) for number in range(len(snapshot.grids))]
    return Diagnosis([], [kernel_state(Roster(launch, occupancy_of(launch, launches))) for launch in launches])
