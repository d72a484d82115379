"""The state in which a run came to rest, as a snapshot that can be diagnosed in its turn."""

from dataclasses import replace

from hangscope._diagnose.forward.lanes import listed
from hangscope._diagnose.forward.machine import Machine
from hangscope._diagnose.forward.memory import words_of
from hangscope._diagnose.forward.strand import Strand
from hangscope._snapshot.model import WARP_SIZE, Cta, LaneGroup, Registers, Snapshot, Space, Thread


def is_deadlocked(machine: Machine) -> bool:
    """Every thread of the capture was run and none can move, with nothing guessed and nothing left to start."""
    if any(roster.has_unstarted or not roster.launch.complete for roster in machine.rosters):
        return False
    if len(machine.ctas) < sum(len(roster.by_cta) for roster in machine.rosters):
        return False
    warps = [warp for _, warp in machine.warps() if warp.strands]
    is_unsettled = any(warp.can_run or any(strand.gap for strand in warp.strands) for warp in warps)
    return bool(warps) and not is_unsettled and not any(cta.guessed_arrivals for cta in machine.ctas.values())


class EndState:
    """A source that lays a run's registers and memory over those of the capture."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._captured = machine, machine.memory.snapshot
        captured = self._captured
        grids = [
            replace(grid, ctas=[moved for cta in grid.ctas if (moved := self._moved(number, cta)).groups])
            for number, grid in enumerate(captured.grids)
        ]
        self.snapshot = Snapshot(
            captured.origin,
            devices=captured.devices,
            modules=captured.modules,
            grids=grids,
            host_visible=captured.host_visible,
            source=self,
        )

    def _moved(self, grid: int, cta: Cta) -> Cta:
        warps = self._machine.ctas[grid, cta.index].warps
        groups = [
            LaneGroup(warp.origin.first_thread // WARP_SIZE, strand.lanes, _pc_of(strand))
            for warp in warps
            for strand in warp.strands
        ]
        return Cta(cta.index, cta.sm, groups)

    def _strand_of(self, thread: Thread) -> Strand | None:
        cta = self._machine.ctas.get((thread.grid, thread.cta))
        strands = (strand for warp in (cta.warps if cta else ()) for strand in warp.strands)
        return next((s for s in strands if s.lanes << s.origin.first_thread >> thread.number & 1), None)

    def registers(self, thread: Thread) -> Registers | None:
        strand = self._strand_of(thread)
        if not strand:
            return None
        changed = {name: listed(value, 1 << thread.number % WARP_SIZE)[0] for name, value in strand.registers.items()}
        values = {**(self._captured.registers(thread) or {}), **changed}
        return {name: value for name, value in values.items() if value is not None}

    def return_addresses(self, thread: Thread) -> list[int] | None:
        strand = self._strand_of(thread)
        if not strand:
            return None
        functions, calls = strand.origin.launch.library.functions, strand.plan.flow.block_of[strand.site].calls
        return [(functions[function.name].address or 0) + offset for function, offset in reversed(calls)]

    def read(self, space: Space, address: int, size: int) -> bytes | None:
        cells = self._machine.memory[space]
        if not any(at in cells.written for at in words_of(address, size)):
            return self._captured.read(space, address, size)
        value = cells.read(address, size)
        return None if value is None else value.to_bytes(size, "little")


def _pc_of(strand: Strand) -> int:
    instruction = strand.plan.kernel.instruction(strand.site)
    return (strand.origin.launch.library.functions[instruction.function].address or 0) + instruction.offset
