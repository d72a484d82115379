"""What a capture holds. Anything that was not captured is None, never zero."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from hangscope._snapshot.memory import Memory
from hangscope._snapshot.module import Module

Dim3 = tuple[int, int, int]
Registers = dict[str, int]
WARP_SIZE = 32


def volume(size: Dim3) -> int:
    return size[0] * size[1] * size[2]


def flatten(index: Dim3, size: Dim3) -> int:
    return index[0] + size[0] * (index[1] + size[1] * index[2])


def unflatten(number: int, size: Dim3) -> Dim3:
    return number % size[0], number // size[0] % size[1], number // (size[0] * size[1])


def set_bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


@dataclass
class Device:
    index: int
    name: str | None = None
    chip: str | None = None
    architecture: int | None = None  # 89 for sm_89
    sm_count: int | None = None
    warps_per_sm: int | None = None
    pci: str | None = None


@dataclass(slots=True)
class LaneGroup:
    """The lanes of one warp that share a PC."""

    warp: int  # within the CTA
    lanes: int  # a bit for each
    pc: int
    exception: str | None = None
    error_pc: int | None = None

    @property
    def first_thread(self) -> int:
        return self.warp * WARP_SIZE + next(set_bits(self.lanes))


@dataclass(slots=True)
class Cta:
    index: Dim3
    sm: int | None = None
    groups: list[LaneGroup] = field(default_factory=list)


@dataclass(eq=False)
class Grid:
    """A kernel launch, with the CTAs that were resident."""

    id: int
    device: int
    name: str
    size: Dim3
    block: Dim3
    module: int | None = None  # index into Snapshot.modules
    entry: int | None = None
    cluster: Dim3 | None = None
    registers_per_thread: int | None = None
    shared_bytes: int | None = None
    complete: bool = True  # False where live threads may be missing from `ctas`
    ctas: list[Cta] = field(default_factory=list)
    source_lines: list[tuple[int, str]] = field(default_factory=list)  # PCs with their file:line, where a log has them


@dataclass
class HostFrame:
    pc: int | None = None
    function: str | None = None
    library: str | None = None
    source: str | None = None


@dataclass
class HostThread:
    id: int | None
    name: str | None = None
    frames: list[HostFrame] = field(default_factory=list)
    code_before_pc: str | None = None  # hexadecimal
    code_at_pc: str | None = None


class Thread(NamedTuple):
    grid: int  # index into Snapshot.grids
    cta: Dim3
    number: int  # flat, within the CTA


class Space(NamedTuple):
    """An address space, with as much of its owner as tells it from the others of its kind."""

    kind: str  # global, constant, shared or local
    grid: int | None = None
    bank: int | None = None
    cta: Dim3 | None = None
    thread: int | None = None


GLOBAL = Space("global")


class Source(Protocol):
    """Answers reads from a core file or a stopped process; None where it cannot."""

    def registers(self, thread: Thread) -> Registers | None: ...

    def return_addresses(self, thread: Thread) -> list[int] | None: ...

    def read(self, space: Space, address: int, size: int) -> bytes | None: ...


@dataclass(eq=False)
class Snapshot:
    """A process's GPU state at one instant. What is read through it is kept, and saved with it."""

    origin: str  # attach, core or log
    captured_at: float | None = None
    pid: int | None = None
    gpu_state: str = "captured"  # or no-cuda, or unknown where the capture failed
    paused_seconds: float | None = None
    tools: dict[str, str] = field(default_factory=dict)
    devices: list[Device] = field(default_factory=list)
    modules: list[Module] = field(default_factory=list)
    loaded_modules: int | None = None
    grids: list[Grid] = field(default_factory=list)
    host_threads: list[HostThread] = field(default_factory=list)
    evidence: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    mi_log: str = ""
    lane_registers: dict[Thread, Registers] = field(default_factory=dict)
    call_stacks: dict[Thread, list[int]] = field(default_factory=dict)
    memory: dict[Space, Memory] = field(default_factory=dict)
    host_visible: list[tuple[int, int]] = field(default_factory=list)  # host and managed memory: starts and sizes
    source: Source | None = None
    used_registers: set[tuple[Thread, str]] = field(default_factory=set)  # a bundle keeps only these
    # What was asked for and is not there: the list for the next capture.
    absent_registers: set[Thread] = field(default_factory=set)
    absent_memory: set[tuple[Space, int, int]] = field(default_factory=set)

    def device_of(self, grid: Grid) -> Device:
        return next((device for device in self.devices if device.index == grid.device), Device(grid.device))

    def registers(self, thread: Thread) -> Registers | None:
        if thread not in self.lane_registers and thread not in self.absent_registers:
            if found := self.source and self.source.registers(thread):
                self.lane_registers[thread] = found
            else:
                self.absent_registers.add(thread)
        return self.lane_registers.get(thread)

    def register(self, thread: Thread, name: str) -> int | None:
        value = (self.registers(thread) or {}).get(name)
        if value is not None:
            self.used_registers.add((thread, name))
        return value

    def return_addresses(self, thread: Thread) -> list[int] | None:
        """Innermost first."""
        if thread not in self.call_stacks and self.source and (found := self.source.return_addresses(thread)):
            self.call_stacks[thread] = found
        return self.call_stacks.get(thread)

    def read(self, space: Space, address: int, size: int) -> bytes | None:
        data = self.memory[space].read(address, size) if space in self.memory else None
        if data is None and (space, address, size) not in self.absent_memory and 0 <= address <= 2**64 - size:
            data = self.source.read(space, address, size) if self.source else None
            if data is None:
                self.absent_memory.add((space, address, size))
            else:
                self.record(space, address, data)
        return data

    def read_integer(self, space: Space, address: int, size: int) -> int | None:
        data = self.read(space, address, size)
        return None if data is None else int.from_bytes(data, "little")

    @contextmanager
    def wanting_nothing(self) -> Iterator[None]:
        """For reads that a diagnosis can do without: what they miss is not put on the list for the next capture."""
        registers, memory = set(self.absent_registers), set(self.absent_memory)
        try:
            yield
        finally:
            self.absent_registers, self.absent_memory = registers, memory

    def record(self, space: Space, address: int, data: bytes) -> None:
        self.memory.setdefault(space, Memory()).write(address, data)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
