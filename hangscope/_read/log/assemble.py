"""Joins what the files of one capture show into a Snapshot."""

from collections.abc import Iterator
from dataclasses import fields

from hangscope._errors import HangscopeError
from hangscope._read.log.code import Code
from hangscope._read.log.linking import Linker
from hangscope._read.log.positions import Effort, Positions
from hangscope._read.log.sitting import Focus, Launch, Read, Sitting, Stop, WarpSlot
from hangscope._snapshot.checks import launch_problem
from hangscope._snapshot.model import GLOBAL, WARP_SIZE, Dim3, Grid, Snapshot, Space, Thread

MAX_KERNELS = 256


def assemble(sittings: list[Sitting]) -> Snapshot:
    return _Assembly(sittings).snapshot


class _Assembly:
    def __init__(self, sittings: list[Sitting]) -> None:
        self.snapshot = Snapshot("log")
        self._stops = [sitting.main_stop() for sitting in sittings]
        self._launches = _merge_launches(sittings)
        self._positions: dict[int | None, Positions] = {}
        self._numbers: dict[int | None, int] = {}  # from cuda-gdb's kernel number to the index in `grids`
        self._moved = False
        self._source_lines = {pc: place for sitting in sittings for pc, place in sitting.source_lines.items()}
        focuses = {focus for stop in self._stops for focus in stop.visited if None not in focus[1:]}
        self._only_focus = focuses.pop() if len(focuses) == 1 else None
        code = Code()
        for sitting in sittings:
            code.merge(sitting.code)
            self._add_surroundings(sitting)
        linker = Linker(self.snapshot, code.functions())
        self._add_grids(linker)
        linker.add_module()
        self._add_positions()
        for stop in self._stops:
            self._add_threads_state(stop)
        self._add_memory(sittings)
        self._finish()

    def _add_surroundings(self, sitting: Sitting) -> None:
        snapshot, main = self.snapshot, sitting.main_stop()
        devices = {device.index: device for device in snapshot.devices} | sitting.devices
        snapshot.devices = [devices[index] for index in sorted(devices)]
        snapshot.host_threads += main.host_threads.values()
        if sitting.version:
            snapshot.tools["cuda-gdb"] = sitting.version
        if sitting.target and sitting.target.isdecimal() and len(sitting.target) < 10:
            snapshot.pid = int(sitting.target)
        for warning in sitting.warnings:
            snapshot.warn(warning)
        if any(stop is not main and (stop.has_tables or stop.has_values) for stop in sitting.stops):
            snapshot.warn("The program ran on during the log. Only the stop with the last full table was read.")

    def _kernel(self, kernel: int | None) -> int | None:
        """Rows and values that name no kernel belong to the only one."""
        return next(iter(self._launches)) if len(self._launches) == 1 and None in (kernel, *self._launches) else kernel

    def _add_grids(self, linker: Linker) -> None:
        pcs: dict[int | None, set[int]] = {}
        for kernel, pc in self._shown_pcs():
            pcs.setdefault(self._kernel(kernel), set()).add(pc)
        self._drop_finished_launches(set(pcs))
        if len(self._launches) > MAX_KERNELS:
            raise HangscopeError(f"it lists more than {MAX_KERNELS} kernels, which is the limit")
        effort = Effort()
        for kernel, launch in sorted(self._launches.items(), key=lambda item: item[0] or 0):
            if not launch.size or not launch.block:
                continue
            grid = _grid_of(launch, launch.size, launch.block)
            linker.link(grid, launch.pc_in_kernel, pcs.get(kernel, set()))
            self._numbers[kernel] = len(self.snapshot.grids)
            self._positions[kernel] = Positions(grid, effort)
            self.snapshot.grids.append(grid)
        if self.snapshot.grids and set(pcs) - set(self._positions):
            self.snapshot.warn("The log shows threads of a kernel whose launch it does not show. They were left out.")
            self._moved = True

    def _drop_finished_launches(self, with_threads: set[int | None]) -> None:
        """A kernels table lists those that are alive."""
        mentioned = {focus.kernel for stop in self._stops for focus in stop.visited} | with_threads
        ran_on = [kernel for kernel, launch in self._launches.items() if launch.sm_count is None]
        if len(ran_on) < len(self._launches):
            self._launches = {k: v for k, v in self._launches.items() if k not in ran_on or k in mentioned}

    def _shown_pcs(self) -> Iterator[tuple[int | None, int]]:
        for stop in self._stops:
            yield from ((table.kernel, row.pc) for table in stop.threads for row in table.rows)
            yield from ((row.kernel, row.pc) for row in stop.warps.values())
            yield from ((focus.kernel, pc) for focus, pc in stop.pcs.items() if focus.kernel is not None)

    def _of(self, kernel: int | None) -> Positions | None:
        return self._positions.get(self._kernel(kernel))

    def _add_positions(self) -> None:
        tables = [table for stop in self._stops for table in stop.threads]
        for kernel, each in self._positions.items():
            each.add_tables([table for table in tables if self._kernel(table.kernel) == kernel])
        owners = {slot: focus for stop in self._stops for slot, focus in stop.owners.items()}
        self._add_warps_and_blocks(self._add_lanes(owners))
        for (_, sm, _), focus in owners.items():
            if (positions := self._of(focus.kernel)) and focus.block and (cta := positions.cta(focus.block)):
                cta.sm = sm if sm >= 0 else cta.sm

    def _add_lanes(self, owners: dict[WarpSlot, Focus]) -> dict[WarpSlot, Dim3]:
        """Returns one thread of each warp that a lanes table shows."""
        lanes = [(slot, lane) for stop in self._stops for slot, lane in stop.lanes if slot and slot in owners]
        for slot, lane in lanes:
            if thread := self._thread(owners[slot]._replace(thread=lane.thread)):
                self._place(thread, lane.pc, (lane.exception, None) if lane.exception else None)
        return {slot: lane.thread for slot, lane in lanes}

    def _add_warps_and_blocks(self, a_thread: dict[WarpSlot, Dim3]) -> None:
        for stop in self._stops:
            for slot, warp in stop.warps.items():
                if positions := self._of(warp.kernel):
                    positions.add_warp(warp, a_thread.get(slot))
            for row in stop.blocks:
                if positions := self._of(row.kernel):
                    positions.add_blocks(row)

    def _thread(self, focus: Focus) -> Thread | None:
        positions = self._of(focus.kernel)
        number = positions.number(focus.thread) if positions and focus.thread else None
        if not positions or not focus.block or number is None or not positions.cta(focus.block):
            return None
        return Thread(self._numbers[self._kernel(focus.kernel)], focus.block, number)

    def _positions_of(self, thread: Thread) -> Positions:
        return self._positions[list(self._numbers)[thread.grid]]

    def _place(self, thread: Thread, pc: int, exception: tuple[str, int | None] | None = None) -> None:
        positions = self._positions_of(thread)
        positions.place(thread.cta, thread.number // WARP_SIZE, 1 << thread.number % WARP_SIZE, pc)
        if exception and (group := positions.group(thread.cta, thread.number)):
            group.exception, group.error_pc = exception

    def _add_threads_state(self, stop: Stop) -> None:
        for focus, pc in stop.pcs.items():
            if thread := self._thread(focus):
                self._place(thread, pc)
        for focus, callers in stop.callers.items():
            if thread := self._thread(focus):
                self.snapshot.call_stacks[thread] = callers
        for focus, shown in stop.registers.items():
            self._add_registers(focus, dict(shown), stop.pcs.get(focus))
        for focus, (name, error_pc) in stop.exceptions.items():
            thread = self._thread(focus)
            if thread and (group := self._positions_of(thread).group(thread.cta, thread.number)):
                group.exception, group.error_pc = name, error_pc or group.error_pc

    def _add_registers(self, focus: Focus, registers: dict[str, int], frame_pc: int | None) -> None:
        pc, error_pc = registers.pop("pc", frame_pc), registers.pop("errorpc", None)
        is_assumed = None in focus[1:]
        thread = self._thread(self._only_focus or focus if is_assumed else focus)
        if thread and pc is not None and not is_assumed:
            self._place(thread, pc)
        group = self._positions_of(thread).group(thread.cta, thread.number) if thread else None
        if not thread or (is_assumed and not (group and pc == group.pc)):
            if self.snapshot.grids and registers:
                self.snapshot.warn("Some registers were not used: the log does not show which thread they are of.")
            return
        if group and pc is not None and pc != group.pc:
            # A later attach finds a spinning thread elsewhere in its loop, and its registers belong to that place.
            group.pc = pc
            self.snapshot.warn("Threads moved between two parts of the log, so it shows more than one moment.")
        if group and group.exception:
            group.error_pc = group.error_pc or error_pc
        if registers:
            self.snapshot.lane_registers.setdefault(thread, {}).update(registers)

    def _add_memory(self, sittings: list[Sitting]) -> None:
        reads: list[tuple[Space, Read]] = []
        for sitting, main in zip(sittings, self._stops, strict=True):
            for stop in sitting.stops:
                for read in stop.reads:
                    # A launch's parameters never change.
                    if stop is not main and (read.space != "constant" or read.focus.kernel is None):
                        continue
                    if space := self._space(read):
                        reads.append((space, read))
                    elif self.snapshot.grids:
                        self.snapshot.warn("Some memory was not used: the log does not show whose it is.")
        for space, read in sorted(reads, key=lambda pair: pair[1].address):
            self.snapshot.record(space, read.address, read.data)
        changed = [
            read for space, read in reads if self.snapshot.read(space, read.address, len(read.data)) != read.data
        ]
        if changed:
            self._moved = True
            address = min(read.address for read in changed)
            self.snapshot.warn(f"The log shows different values for the memory at or just after {address:#x}.")

    def _space(self, read: Read) -> Space | None:
        if read.space == "global":
            return GLOBAL
        grid = self._numbers.get(self._kernel(read.focus.kernel))
        if grid is None:
            return None
        if read.space == "constant":
            return Space("constant", grid, read.bank)
        if read.space == "shared":
            return Space("shared", grid, cta=read.focus.block) if read.focus.block else None
        thread = self._thread(read.focus)
        return Space("local", grid, cta=thread.cta, thread=thread.number) if thread else None

    def _finish(self) -> None:
        for kernel, positions in self._positions.items():
            grid = positions.grid
            positions.finish(self._launches[kernel].sm_count)
            grid.complete &= not self._moved
            pcs = {group.pc for cta in grid.ctas for group in cta.groups}
            grid.source_lines = [(pc, self._source_lines[pc]) for pc in sorted(pcs & self._source_lines.keys())]
            if positions.disagrees:
                self.snapshot.warn(f"Some rows for {grid.name[:200]} contradict others, or the size of its launch.")
            if problem := launch_problem(grid):
                raise HangscopeError(f"it is damaged: {problem}")
        if self.snapshot.grids:
            return
        self.snapshot.gpu_state = "unknown"
        if any(stop.says_no_kernels for stop in self._stops):
            self.snapshot.evidence["kernels_table"] = {"value": "empty"}
            # A failed attach prints the same empty table as an idle GPU, but lists no device.
            self.snapshot.gpu_state = "captured" if self.snapshot.devices else "unknown"


def _grid_of(launch: Launch, size: Dim3, block: Dim3) -> Grid:
    grid_id = launch.grid_id if 0 < (launch.grid_id or 0) < 2**64 else 0
    grid = Grid(grid_id or 0, max(launch.device or 0, 0), launch.name or "(unnamed)", size, block)
    grid.cluster = launch.cluster if launch.cluster and all(launch.cluster) else None
    if problem := launch_problem(grid):
        raise HangscopeError(f"it is damaged: {problem}")
    return grid


def _merge_launches(sittings: list[Sitting]) -> dict[int | None, Launch]:
    merged: dict[int | None, Launch] = {}
    for sitting in sittings:
        for kernel, launch in sitting.launches.items():
            if not _absorb(merged.setdefault(kernel, Launch()), launch):
                raise HangscopeError(
                    f"the logs are of different captures: they disagree on the launch of kernel {kernel or 0}",
                    "Analyze each on its own.",
                )
    if None in merged and len(merged) > 1:
        unnumbered = merged.pop(None)
        if len(merged) == 1:
            _absorb(next(iter(merged.values())), unnumbered)
    return merged


def _absorb(known: Launch, more: Launch) -> bool:
    """False, with nothing changed, where the two cannot be the same launch."""
    pairs = {field.name: (getattr(known, field.name), getattr(more, field.name)) for field in fields(Launch)}
    if any(None not in pairs[name] and len(set(pairs[name])) > 1 for name in ("grid_id", "device", "size", "block")):
        return False
    for name, (old, new) in pairs.items():
        setattr(known, name, new if old is None else old)
    return True
