"""A kernel launch, its blocks, their warps and their threads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from hangscope._errors import HangscopeError
from hangscope._inspect.code import Code, Location
from hangscope._inspect.errors import NotCaptured
from hangscope._inspect.memory import Memory
from hangscope._sass.abi import parameters_offset
from hangscope._sass.mbarrier import FIRST_ARCHITECTURE, Mbarrier, decode_mbarrier
from hangscope._sass.names import demangle
from hangscope._snapshot import model
from hangscope._snapshot.model import GLOBAL, WARP_SIZE, Dim3, Snapshot, Space, flatten, set_bits, unflatten, volume

_REGISTER = re.compile(r"(U?[RP])(\d{1,3})(\.64)?")
_REGISTER_FILES = {"R": 255, "P": 7, "UR": 255, "UP": 7}  # the most that an instruction can name
_CONSTANT_REGISTERS = {"RZ": 0, "URZ": 0, "PT": 1, "UPT": 1}


def kernels_of(captures: Iterable[tuple[str, Snapshot]]) -> "list[Kernel]":
    """Raises NotCaptured where an empty list would pass a failed capture off as an idle GPU."""
    captures = [(source, _apart(snapshot)) for source, snapshot in captures]
    kernels = [
        Kernel(source, snapshot, number) for source, snapshot in captures for number in range(len(snapshot.grids))
    ]
    if not kernels and (not captures or any(snapshot.gpu_state == "unknown" for _, snapshot in captures)):
        raise NotCaptured("the dump does not hold the GPU's state")
    return kernels


def _apart(snapshot: Snapshot) -> Snapshot:
    """A report lists what its own reads missed, so looking around must not add to that."""
    return replace(
        snapshot,
        memory=dict(snapshot.memory),
        lane_registers=dict(snapshot.lane_registers),
        absent_memory=set(),
        absent_registers=set(),
    )


class Kernel:
    """One launch that was running."""

    def __init__(self, source: str, snapshot: Snapshot, number: int) -> None:
        self._snapshot, self._number = snapshot, number
        self._grid = grid = snapshot.grids[number]
        self._code = Code(snapshot, grid)
        self.source: str = source
        self.symbol: str = grid.name
        self.name: str = demangle(grid.name)
        self.device: int = grid.device
        self.architecture: int | None = snapshot.device_of(grid).architecture
        self.grid_dim: Dim3 = grid.size
        self.block_dim: Dim3 = grid.block
        self.entry: int | None = grid.entry
        self.is_complete: bool = grid.complete and all(cta.groups for cta in grid.ctas)
        self.global_memory: Memory = Memory(snapshot, GLOBAL)
        self.parameters: Memory = self.constant_bank(0)

    def __repr__(self) -> str:
        return f"<Kernel {self.name!r}, grid {self.grid_dim}, block {self.block_dim}>"

    @cached_property
    def blocks(self) -> "list[Block]":
        """Those that were resident, in launch order."""
        return [Block(self, cta) for cta in sorted(self._grid.ctas, key=lambda cta: flatten(cta.index, self.grid_dim))]

    def block(self, x: int, y: int = 0, z: int = 0) -> "Block":
        """Raises NotCaptured for one that was not resident."""
        index = x, y, z
        if not all(0 <= at < size for at, size in zip(index, self.grid_dim, strict=True)):
            raise HangscopeError(f"there is no block {index} in a grid of {self.grid_dim}")
        if index not in self._by_index:
            why = "had exited, or had not started" if self.is_complete else "is not in the dump, which may lack some"
            raise NotCaptured(f"block {index} {why}")
        return self._by_index[index]

    @cached_property
    def _by_index(self) -> "dict[Dim3, Block]":
        return {block.index: block for block in self.blocks}

    @property
    def parameters_start(self) -> int:
        """The address of the first parameter in `parameters`. The driver's own words come before it."""
        return parameters_offset(self._known_architecture())

    def constant_bank(self, bank: int) -> Memory:
        return Memory(self._snapshot, Space("constant", self._number, bank))

    def address_of(self, offset: int, function: str | None = None) -> int:
        """The PC of a report's "+offset" or "+offset in function"."""
        if function is not None:
            return self._code.start_of(function) + offset
        if self.entry is None:
            raise NotCaptured("the dump does not say where the kernel starts")
        return self.entry + offset

    def disassemble(self, pc: int, around: int = 8) -> list[Location]:
        """The instruction at `pc`, and up to `around` of its code section on each side."""
        return self._code.around(pc, around)

    def _known_architecture(self) -> int:
        if self.architecture is None:
            raise NotCaptured("the dump does not name the GPU's architecture")
        return self.architecture


@dataclass(frozen=True)
class Lanes:
    """The lanes of a warp that stand at one place."""

    lanes: tuple[int, ...]
    location: Location
    exception: str | None


@dataclass(frozen=True)
class Warp:
    """A warp with live lanes. It has several groups if they have diverged."""

    index: int  # within its block
    groups: tuple[Lanes, ...]


class Block:
    """A resident thread block, which reports call a CTA."""

    def __init__(self, kernel: Kernel, cta: model.Cta) -> None:
        self._cta = cta
        self.kernel: Kernel = kernel
        self.index: Dim3 = cta.index
        self.sm: int | None = cta.sm
        self.shared: Memory = Memory(kernel._snapshot, Space("shared", kernel._number, cta=cta.index))

    def __repr__(self) -> str:
        return f"<Block {self.index} of {self.kernel.name!r}>"

    @cached_property
    def warps(self) -> list[Warp]:
        groups: dict[int, list[Lanes]] = {}
        for group in sorted(self._cta.groups, key=lambda group: group.first_thread):
            lanes = Lanes(tuple(set_bits(group.lanes)), self.kernel._code.locate(group.pc), group.exception)
            groups.setdefault(group.warp, []).append(lanes)
        return [Warp(index, tuple(found)) for index, found in groups.items()]

    @property
    def threads(self) -> "list[Thread]":
        """Those that were alive."""
        threads = (
            Thread(self, group.warp * WARP_SIZE + lane, group)
            for group in self._cta.groups
            for lane in set_bits(group.lanes)
        )
        return sorted(threads, key=lambda thread: thread.number)

    def thread(self, x: int, y: int = 0, z: int = 0) -> "Thread":
        """By its threadIdx or, given `x` alone, by its number in the block. Raises NotCaptured if it had exited."""
        size = self.kernel.block_dim
        limits = size if y or z else (volume(size), 1, 1)
        if not all(0 <= at < limit for at, limit in zip((x, y, z), limits, strict=True)):
            raise HangscopeError(f"there is no thread {(x, y, z)} in a block of {size}")
        number = flatten((x, y, z), size)
        warp, lane = divmod(number, WARP_SIZE)
        for group in self._cta.groups:
            if group.warp == warp and group.lanes >> lane & 1:
                return Thread(self, number, group)
        why = "had exited" if self.kernel.is_complete else "is not in the dump, which may lack some"
        raise NotCaptured(f"thread {number} of block {self.index} {why}")

    def mbarrier(self, address: int) -> Mbarrier:
        """Decodes the word at this offset in shared memory."""
        architecture = self.kernel._known_architecture()
        if architecture < FIRST_ARCHITECTURE:
            raise HangscopeError(f"sm_{architecture} has no mbarriers")
        if address % 8:
            raise HangscopeError(f"no mbarrier can be at {address:#x}, which is not a multiple of 8")
        return decode_mbarrier(self.shared.read(address, "uint64"), architecture)


class Thread:
    """A live GPU thread."""

    def __init__(self, block: Block, number: int, group: model.LaneGroup) -> None:
        kernel = block.kernel
        self._snapshot, self._code, self._pc = kernel._snapshot, kernel._code, group.pc
        self._key = model.Thread(kernel._number, block.index, number)
        self.block: Block = block
        self.number: int = number
        self.index: Dim3 = unflatten(number, kernel.block_dim)
        self.exception: str | None = group.exception
        self.local: Memory = Memory(self._snapshot, Space("local", kernel._number, cta=block.index, thread=number))

    def __repr__(self) -> str:
        return f"<Thread {self.number} of block {self.block.index}>"

    @property
    def location(self) -> Location:
        return self._code.locate(self._pc)

    def registers(self) -> dict[str, int]:
        """Those that the dump holds, unsigned. Raises NotCaptured if it holds none."""
        held = self._snapshot.registers(self._key) or {}
        names = [found for found in map(_REGISTER.fullmatch, held) if found]
        if not names:
            raise NotCaptured(f"the dump holds no register of thread {self.number} of block {self.block.index}")
        names.sort(key=lambda name: (list(_REGISTER_FILES).index(name[1]), int(name[2])))
        return {name[0]: held[name[0]] for name in names}

    def register(self, name: str) -> int:
        """Such as R4, UR6 or P0. R2.64 is the pair R2 and R3."""
        if name.upper() in _CONSTANT_REGISTERS:
            return _CONSTANT_REGISTERS[name.upper()]
        found = _REGISTER.fullmatch(name.upper())
        if not found or int(found[2]) > _REGISTER_FILES[found[1]] or (found[3] and "P" in found[1]):
            raise HangscopeError(f"{name!r} is not a register", "Name one as R4, R2.64, UR6 or P0.")
        held, value = self.registers(), 0
        for word in range(2 if found[3] else 1):
            part = f"{found[1]}{int(found[2]) + word}"
            if part not in held:
                raise NotCaptured(f"the dump does not hold {part} of thread {self.number} of block {self.block.index}")
            value |= held[part] << 32 * word
        return value

    def stack(self) -> list[Location]:
        """Its own location, then each caller's call. Raises NotCaptured if it may have callers that the dump lacks."""
        returns = self._snapshot.return_addresses(self._key) or []
        is_outermost = self.location.instruction and self.location.function == self.block.kernel.name
        if not returns and not is_outermost:
            raise NotCaptured(f"the dump does not hold the callers of thread {self.number} of block {self.block.index}")
        return [self.location, *map(self._code.call_before, returns)]
