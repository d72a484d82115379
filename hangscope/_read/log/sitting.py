"""What one cuda-gdb run on one process showed, still in cuda-gdb's own coordinates."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hangscope._read.log.code import Code
from hangscope._snapshot.model import Device, Dim3, HostThread, Registers

_MAX_SOURCE_LINES = 4096


class Focus(NamedTuple):
    kernel: int | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None


@dataclass
class Launch:
    grid_id: int | None = None
    device: int | None = None
    name: str | None = None
    size: Dim3 | None = None
    block: Dim3 | None = None
    cluster: Dim3 | None = None
    sm_count: int | None = None
    pc_in_kernel: int | None = None  # of the outermost frame


class ThreadRange(NamedTuple):
    first_block: Dim3
    first_thread: Dim3
    last_block: Dim3
    last_thread: Dim3
    threads: int
    pc: int


@dataclass
class ThreadsTable:
    """The rows of one kernel."""

    kernel: int | None
    is_whole: bool
    rows: list[ThreadRange] = field(default_factory=list)


class BlockRange(NamedTuple):
    kernel: int | None
    first: Dim3
    last: Dim3
    blocks: int
    sm: int | None = None


class WarpRow(NamedTuple):
    kernel: int
    block: Dim3
    first_active: Dim3 | None
    active: int
    divergent: int
    pc: int


class LaneRow(NamedTuple):
    thread: Dim3
    pc: int
    exception: str | None


class Read(NamedTuple):
    focus: Focus
    space: str
    bank: int | None
    address: int
    data: bytes


WarpSlot = tuple[int, int, int]  # device, SM and warp


@dataclass
class Stop:
    """The state between two resumptions of the program."""

    threads: list[ThreadsTable] = field(default_factory=list)
    blocks: list[BlockRange] = field(default_factory=list)
    warps: dict[WarpSlot, WarpRow] = field(default_factory=dict)
    lanes: list[tuple[WarpSlot | None, LaneRow]] = field(default_factory=list)
    owners: dict[WarpSlot, Focus] = field(default_factory=dict)
    visited: dict[Focus, None] = field(default_factory=dict)
    pcs: dict[Focus, int] = field(default_factory=dict)
    registers: dict[Focus, Registers] = field(default_factory=dict)  # with pc and errorpc
    callers: dict[Focus, list[int]] = field(default_factory=dict)
    exceptions: dict[Focus, tuple[str, int | None]] = field(default_factory=dict)
    reads: list[Read] = field(default_factory=list)
    host_threads: dict[int | str, HostThread] = field(default_factory=dict)  # by id, or by frames where it has none
    says_no_kernels: bool = False

    @property
    def has_tables(self) -> bool:
        return bool(self.threads or self.blocks or self.warps or self.lanes or self.says_no_kernels)

    @property
    def has_values(self) -> bool:
        return bool(self.registers or self.reads)


@dataclass
class Sitting:
    target: str | None = None
    version: str | None = None
    devices: dict[int, Device] = field(default_factory=dict)
    launches: dict[int | None, Launch] = field(default_factory=dict)  # by cuda-gdb's kernel number
    code: Code = field(default_factory=Code)
    stops: list[Stop] = field(default_factory=lambda: [Stop()])
    source_lines: dict[int, str] = field(default_factory=dict)  # file:line, by PC
    warnings: dict[str, None] = field(default_factory=dict)

    @property
    def shows_something(self) -> bool:
        in_stops = any(stop.has_tables or stop.has_values or stop.host_threads for stop in self.stops)
        return in_stops or bool(self.launches or self.devices or self.code.has_instructions)

    def launch(self, kernel: int | None) -> Launch:
        return self.launches.setdefault(kernel, Launch())

    def note_source(self, pc: int, place: str | None) -> None:
        if place and len(self.source_lines) < _MAX_SOURCE_LINES:
            self.source_lines[pc] = place

    def main_stop(self) -> Stop:
        """The last one that shows the most: states of different moments must not be mixed."""
        return max(reversed(self.stops), key=lambda stop: (bool(stop.threads), stop.has_tables, stop.has_values))
