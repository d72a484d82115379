"""A Snapshot from a GPU core file. Registers and memory stay in the file until they are asked for."""

import mmap
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO, NamedTuple

import numpy as np

from hangscope._elf import Rows
from hangscope._errors import HangscopeError
from hangscope._read.core_file import CoreFile
from hangscope._read.core_layout import EXCEPTIONS, Kind, parse_rows
from hangscope._read.cut_core import is_cut_short, read_cut_core
from hangscope._read.modules import describe_code, prefetch_positions
from hangscope._snapshot.checks import MAX_WARPS, launch_problem
from hangscope._snapshot.model import WARP_SIZE, Cta, Device, Dim3, Grid, LaneGroup, Registers, Snapshot, Space, Thread
from hangscope._snapshot.module import MAX_MODULE_BYTES, Module

_LEAST_MAPPED_BYTES = 16 * 2**20
_MOST_REGISTERS = 256


class _Row(NamedTuple):
    table: int
    row: int


class _Warp(NamedTuple):
    grid: int
    cta: Cta
    place: _Row
    lane_table: int
    error_pc: int | None


@cache
def _register_names(prefix: str) -> list[str]:
    return [f"{prefix}{number}" for number in range(_MOST_REGISTERS)]


def read_core(file: BinaryIO) -> Snapshot:
    try:
        return _Reader(file).hand_over()
    except HangscopeError:
        if not is_cut_short(file):
            raise
    return read_cut_core(file)


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.core = core = CoreFile(file)
        self.snapshot = Snapshot("core", source=self)
        self._grid_rows: list[tuple[_Row, int]] = []  # with the parameters' offset in bank 0
        self._cta_rows: dict[tuple[int, Dim3], _Row] = {}
        self._warps: dict[tuple[int, Dim3, int], tuple[_Warp, int]] = {}  # with its lanes in the table
        self._modules: dict[int, int] = {}
        self._lane_bytes: list[bytes] = []
        self._lane_size = 0
        spans = sorted(core.span(found) for kind in (Kind.GLOBAL, Kind.MANAGED) for found in core.all_of(kind).tolist())
        self._memory = [span for span in spans if span[2]]
        managed = map(core.span, core.all_of(Kind.MANAGED).tolist())
        self.snapshot.host_visible += [(address, size) for address, _, size in managed if size]
        self._read_metadata()
        self._read_devices()
        if core.missing:
            self.snapshot.warn(f"The core is cut short or damaged: {core.missing:,} of its sections are missing.")
        if core.lost_kinds & {Kind.SM, Kind.CTA, Kind.WARP, Kind.LANE, Kind.GRID}:
            self._mark_incomplete()

    def hand_over(self) -> Snapshot:
        """The snapshot refers to its reader. With no reference back, both go as soon as the caller has done."""
        snapshot = self.snapshot
        del self.snapshot
        return snapshot

    def _mark_incomplete(self) -> None:
        for grid in self.snapshot.grids:
            grid.complete = False
        if not self.snapshot.grids:
            self.snapshot.gpu_state = "unknown"

    def _read_metadata(self) -> None:
        for section in self.core.all_of(Kind.METADATA).tolist()[:1]:
            for generator, driver, cuda, time in self.core.table(Kind.METADATA, section).tolist()[:1]:
                self.snapshot.captured_at = time or None
                self.snapshot.tools |= {"driver": "{}.{}".format(*driver), "cuda": "{}.{}".format(*cuda)}
                self.snapshot.tools["core written by"] = self.core.string(generator) or "unknown"

    def _read_devices(self) -> None:
        tables = self.core.all_of(Kind.DEVICE).tolist()
        rows = self.core.table(Kind.DEVICE, tables[0]).tolist()[:256] if tables else []
        if not rows:
            raise HangscopeError("it has no device table: the file is cut short or corrupt")
        self.snapshot.loaded_modules = len(self.core.all_of(Kind.RELOCATED_IMAGE))
        warps: list[_Warp] = []
        for row, (name, chip, _, bus, slot, sms, warps_per_sm, major, minor) in enumerate(rows):
            names = self.core.string(name), self.core.string(chip)
            self.snapshot.devices.append(
                Device(row, *names, major * 10 + minor, sms, warps_per_sm, f"{bus:02x}:{slot:02x}")
            )
            for warp in self._resident_warps(tables[0], row):
                warps.append(warp)
                if len(warps) > MAX_WARPS:
                    raise HangscopeError(f"it lists more than {MAX_WARPS:,} warps, which is the limit")
        self._group_lanes(warps)
        for grid in self.snapshot.grids:
            grid.ctas = [cta for cta in grid.ctas if cta.groups]
            prefetch_positions(self.snapshot, grid)

    def _resident_warps(self, device_table: int, device: int) -> Iterator[_Warp]:
        core = self.core
        grid_table, sm_table = (core.child(kind, device_table, device) for kind in (Kind.GRID, Kind.SM))
        grid_rows = core.table(Kind.GRID, grid_table)
        row_of_grid = {grid_id: row for row, grid_id in enumerate(grid_rows["id"].tolist())}
        grids: dict[int, int] = {}
        for sm_row, sm in enumerate(core.table(Kind.SM, sm_table)["id"].tolist()[:4096]):
            cta_table = core.child(Kind.CTA, sm_table or 0, sm_row)
            for cta_row, (grid_id, index) in enumerate(core.table(Kind.CTA, cta_table).tolist()[:256]):
                if grid_id not in row_of_grid:
                    raise HangscopeError(f"it is corrupt: a CTA belongs to grid {grid_id}, which it does not list")
                if grid_id not in grids:
                    grids[grid_id] = self._add_grid(device, _Row(grid_table or 0, row_of_grid[grid_id]), grid_rows)
                yield from self._add_cta(grids[grid_id], Cta(tuple(index.tolist()), sm), _Row(cta_table or 0, cta_row))

    def _add_grid(self, device: int, place: _Row, rows: Rows) -> int:
        grid_id, entry, handle, parameters, registers, *sizes = rows[place.row].tolist()
        size, block, cluster = (tuple(dimensions.tolist()) for dimensions in sizes)
        grid = Grid(grid_id, device, f"kernel at {entry:#x}", size, block, self._module(handle), entry)
        grid.cluster, grid.registers_per_thread = cluster if all(cluster) else None, registers or None
        if problem := launch_problem(grid):
            raise HangscopeError(f"it is corrupt: {problem}")
        describe_code(self.snapshot, grid, start_disassembly=True)
        self.snapshot.grids.append(grid)
        self._grid_rows.append((place, parameters))
        return len(self.snapshot.grids) - 1

    def _module(self, handle: int) -> int | None:
        if handle not in self._modules:
            for table in self.core.all_of(Kind.MODULE).tolist():
                rows = np.flatnonzero(parse_rows(Kind.MODULE, self.core.data(table, 2**20), 8)["handle"] == handle)
                image = self.core.child(Kind.RELOCATED_IMAGE, table, int(rows[0])) if len(rows) else None
                held = sum(len(module.image or b"") for module in self.snapshot.modules)
                if image is not None and held + self.core.span(image)[2] <= MAX_MODULE_BYTES:
                    self._modules[handle] = len(self.snapshot.modules)
                    self.snapshot.modules.append(Module(self._image(image)))
                    break
        return self._modules.get(handle)

    def _image(self, section: int) -> bytes | memoryview:
        """A large one is mapped: NCCL's has 100 MB, of which a diagnosis reads a few."""
        _, offset, size = self.core.span(section)
        if size < _LEAST_MAPPED_BYTES:
            return self.core.data(section)
        before = offset % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._file.fileno(), before + size, access=mmap.ACCESS_READ, offset=offset - before)
        return memoryview(mapped)[before:]

    def _add_cta(self, number: int, cta: Cta, place: _Row) -> Iterator[_Warp]:
        grid = self.snapshot.grids[number]
        if (number, cta.index) in self._cta_rows or any(
            at >= size for at, size in zip(cta.index, grid.size, strict=True)
        ):
            raise HangscopeError(f"it is corrupt: CTA {cta.index} is listed twice or lies outside its grid")
        grid.ctas.append(cta)
        self._cta_rows[number, cta.index] = place
        warp_table = self.core.child(Kind.WARP, *place)
        rows = self.core.table(Kind.WARP, warp_table).tolist()[:64]
        shared = self.core.child(Kind.SHARED, *place) if len(grid.ctas) == 1 else None
        grid.shared_bytes = grid.shared_bytes or (shared and self.core.span(shared)[2]) or (rows and rows[0][2]) or None
        grid.complete &= bool(rows)
        for row, (error_pc, error_pc_valid, _) in enumerate(rows):
            lane_table = self.core.child(Kind.LANE, warp_table or 0, row)
            data, row_size = (b"", 0) if lane_table is None else self.core.table_bytes(Kind.LANE, lane_table)
            grid.complete &= lane_table is not None
            if data and lane_table:
                self._lane_size = self._lane_size or row_size
                if row_size != self._lane_size or len(data) > WARP_SIZE * row_size:
                    raise HangscopeError(
                        f"it is corrupt: a warp of CTA {cta.index} has a lane table of {len(data):,} bytes"
                    )
                self._lane_bytes.append(data)
                yield _Warp(number, cta, _Row(warp_table or 0, row), lane_table, error_pc if error_pc_valid else None)

    def _group_lanes(self, warps: list[_Warp]) -> None:
        """All lanes at once: a full GPU has 270,000."""
        if not warps:
            return
        lanes = parse_rows(Kind.LANE, b"".join(self._lane_bytes), self._lane_size)
        owner = np.repeat(np.arange(len(warps)), [len(data) // self._lane_size for data in self._lane_bytes])
        self._lane_bytes = []
        block = np.array([self.snapshot.grids[warp.grid].block for warp in warps], np.uint32)[owner]
        index = lanes["thread"]
        if (index >= block).any():
            raise HangscopeError("it is corrupt: a thread lies outside its CTA")
        thread = index[:, 0] + block[:, 0] * (index[:, 1] + block[:, 1] * index[:, 2])
        pc, exception = lanes["pc"], lanes["exception"]
        differs = (owner[1:] != owner[:-1]) | (pc[1:] != pc[:-1]) | (exception[1:] != exception[:-1])
        starts = np.flatnonzero(np.concatenate([[True], differs]))
        masks = np.bitwise_or.reduceat(np.uint32(1) << thread % WARP_SIZE, starts)
        groups: dict[tuple[int, int, int], LaneGroup] = {}
        columns = (owner[starts], thread[starts] // WARP_SIZE, masks, pc[starts], exception[starts])
        for which, number, mask, at, code in zip(*(column.tolist() for column in columns), strict=True):
            warp = warps[which]
            if (which, at, code) not in groups:
                name = EXCEPTIONS.get(code, f"Exception {code}") if code else None
                groups[which, at, code] = LaneGroup(number, 0, at, name, warp.error_pc if code else None)
                warp.cta.groups.append(groups[which, at, code])
            groups[which, at, code].lanes |= mask
            key = (warp.grid, warp.cta.index, number)
            self._warps[key] = warp, mask | self._warps.get(key, (warp, 0))[1]

    def _lane(self, thread: Thread) -> tuple[_Row, _Row] | None:
        """The rows of the thread's warp and of its lane. A lane table lists only live lanes, in order."""
        warp, live = self._warps.get((thread.grid, thread.cta, thread.number // WARP_SIZE), (None, 0))
        bit = 1 << thread.number % WARP_SIZE
        return (warp.place, _Row(warp.lane_table, (live & bit - 1).bit_count())) if warp and live & bit else None

    def registers(self, thread: Thread) -> Registers | None:
        rows = self._lane(thread)
        if not rows:
            return None
        warp, lane = rows
        files = (
            ("R", Kind.REGISTERS, lane),
            ("P", Kind.PREDICATES, lane),
            ("UR", Kind.UNIFORM_REGISTERS, warp),
            ("UP", Kind.UNIFORM_PREDICATES, warp),
        )
        found: Registers = {}
        for prefix, kind, place in files:
            section = self.core.child(kind, *place)
            data = b"" if section is None else self.core.data(section, 4 * _MOST_REGISTERS)
            found.update(
                zip(_register_names(prefix), np.frombuffer(data, "<u4", len(data) // 4).tolist(), strict=False)
            )
        return found

    def return_addresses(self, thread: Thread) -> list[int] | None:
        rows = self._lane(thread)
        frames = self.core.table(Kind.BACKTRACE, rows and self.core.child(Kind.BACKTRACE, *rows[1]))
        return [address for address, _ in sorted(frames.tolist()[:256], key=lambda frame: frame[1])]

    def read(self, space: Space, address: int, size: int) -> bytes | None:
        if space.kind == "global":
            return self._read_global(address, size)
        assert space.grid is not None
        if space.kind == "constant":
            return self._read_bank(space.grid, space.bank or 0, address, size)
        assert space.cta
        if space.kind == "shared":
            return self._read_section(
                self.core.child(Kind.SHARED, *self._cta_rows.get((space.grid, space.cta), _Row(0, 0))), address, size
            )
        rows = self._lane(Thread(space.grid, space.cta, space.thread or 0))
        section = rows and self.core.child(Kind.LOCAL, *rows[1])
        return None if section is None else self._read_section(section, address - self.core.span(section)[0], size)

    def _read_section(self, section: int | None, at: int, size: int) -> bytes | None:
        _, offset, length = (0, 0, 0) if section is None else self.core.span(section)
        return self.core.read(offset + at, size) if 0 <= at <= length - size else None

    def _read_global(self, address: int, size: int) -> bytes | None:
        index = bisect_right(self._memory, address, key=lambda span: span[0]) - 1
        start, offset, length = self._memory[index] if index >= 0 else (0, 0, 0)
        return self.core.read(offset + address - start, size) if address + size <= start + length else None

    def _read_bank(self, grid: int, bank: int, offset: int, size: int) -> bytes | None:
        place, parameters = self._grid_rows[grid]
        if bank == 0 and (
            data := self._read_section(self.core.child(Kind.PARAMETERS, *place), offset - parameters, size)
        ):
            return data
        table = self.core.child(Kind.BANK, *place)
        for address, length, number in parse_rows(
            Kind.BANK, b"" if table is None else self.core.data(table, 1024), 16
        ).tolist():
            if number == bank and offset + size <= length:
                return self._read_global(address + offset, size)
        return None
