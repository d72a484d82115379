"""Says where a grid's threads stand, with CTAs that stand alike put together."""

from collections.abc import Collection

from hangscope._diagnose.findings import Diagnosis, KernelState, Layout, LoopNote
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.places import by_place, threads_at
from hangscope._diagnose.threads.party import Party, State
from hangscope._diagnose.threads.roster import Roster, locate_threads
from hangscope._sass.names import demangle
from hangscope._snapshot.model import Snapshot, flatten, volume

_TENSOR_MEMORY_OPCODES = ("UTC", "LDTM", "STTM")  # tcgen05
_NO_TENSOR_MEMORY = (120, 121)


def kernel_state(roster: Roster, stuck: Collection[Party], loops: list[LoopNote]) -> KernelState:
    launch, grid, total = roster.launch, roster.launch.grid, volume(roster.launch.grid.size)
    how = _how_absent_ctas_are_known(roster)
    started = roster.occupancy.last_resident + 1 if how == "launch-order" else total
    unplaced = {(party.cta, warp) for party in roster.parties if not party.position for warp in party.warps}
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
        started=started if how else None,
        inferred_from=how,
        layouts=_layouts(roster, stuck),
        code_problem=_code_problem(roster),
        invalid_for_device=_invalid_opcodes(launch),
        unanalysed_warps=len(unplaced),
        loops=loops,
    )


def bare_diagnosis(snapshot: Snapshot) -> Diagnosis:
    """Where the threads are, with no use of the code."""
    return Diagnosis([], [kernel_state(roster, (), []) for roster in locate_threads(snapshot, None)])


def _how_absent_ctas_are_known(roster: Roster) -> str | None:
    if not roster.launch.complete:
        return None
    if roster.occupancy.resident == roster.occupancy.launched:
        return "all-resident"
    return "free-sms" if roster.occupancy.has_room else "launch-order"


def _layouts(roster: Roster, stuck: Collection[Party]) -> list[Layout]:
    layouts: dict[object, Layout] = {}
    for cta, parties in sorted(roster.by_cta.items(), key=lambda item: flatten(item[0], roster.launch.grid.size)):
        state = _state_of(parties, stuck)
        key = (state, frozenset((place, threads) for place, (_, threads) in by_place(parties).items()))
        if key not in layouts:
            layouts[key] = Layout([], state, threads_at(parties))
        layouts[key].ctas.append(cta)
    return sorted(layouts.values(), key=lambda layout: (layout.state != "stuck", -len(layout.ctas)))


def _state_of(parties: list[Party], stuck: Collection[Party]) -> str:
    if any(party in stuck for party in parties):
        return "stuck"
    return "waiting" if any(party.state is State.SPIN or party.gives_up for party in parties) else "running"


def _code_problem(roster: Roster) -> str | None:
    if roster.launch.code_problem or not roster.launch.kernel:
        return roster.launch.code_problem or "the kernel's code was not captured"
    if any(block.end == "switch" and not block.taken for kernel in roster.kernels for block in kernel.flow.blocks):
        return "it has a jump table whose targets are not in the capture"
    return None


def _invalid_opcodes(launch: Launch) -> list[str]:
    if not launch.kernel or launch.device.architecture not in _NO_TENSOR_MEMORY:
        return []
    return sorted({at.opcode for at in launch.kernel.flow.instructions if at.opcode.startswith(_TENSOR_MEMORY_OPCODES)})
