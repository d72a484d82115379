"""Records what a diagnosis is likely to need, without doing one: a capture must not depend on the analysis."""

import math
import struct
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from hangscope._live.encoding import Code
from hangscope._read.modules import cubin_of
from hangscope._sass.abi import WINDOW_OFFSET_MASK, parameters_offset
from hangscope._snapshot.model import GLOBAL, WARP_SIZE, Registers, Snapshot, Source, Space, Thread, set_bits

_BLOCK = 256  # allocations are aligned to it
_PARAMETER_WINDOW, _FOLLOWED_WINDOW = 4096, 1024
_STACK_BYTES, _BANK_BYTES, _SMALL_SHARED = 1024, 4096, 2048
_COMPILER_BANKS = (3, 4)  # __constant__ data, and the addresses of __device__ variables
_BATCH = 64
# For each grid.
_MAX_RUNNING, _MAX_PARKED, _MAX_OTHER_LANES = 4096, 768, 512
_MAX_BLOCKS, _MAX_MISSES, _MAX_FOLLOWED = 4096, 128, 64


class _Lane(NamedTuple):
    thread: Thread
    pc: int


def record_baseline(snapshot: Snapshot, seconds: float = math.inf) -> None:
    """Reads through `snapshot.source`, the most telling first. After `seconds` it takes on no more threads."""
    source, stop_at = snapshot.source, time.monotonic() + seconds
    if not source:
        return
    recorders = [_Recorder(snapshot, source, number) for number, grid in enumerate(snapshot.grids) if grid.ctas]
    steps = [recorder.steps() for recorder in recorders]
    while steps := [step for step in steps if next(step, False)]:
        if time.monotonic() > stop_at:
            return snapshot.warn("To keep the pause short, the registers of some threads were left out.")


class _Recorder:
    def __init__(self, snapshot: Snapshot, source: Source, number: int) -> None:
        self._snapshot, self._source, self._number = snapshot, source, number
        self._grid = grid = snapshot.grids[number]
        self._cubin = None if grid.module is None else cubin_of(snapshot.modules[grid.module])
        self._section = self._cubin.section_at(grid.entry) if self._cubin and grid.entry is not None else None
        self._code = Code(self._cubin)
        self._tried: dict[tuple[Space, int], bytes] = {}
        self._blocks: Counter[str] = Counter()
        self._regions: set[int] = set()  # the high words of addresses that could be read
        self._misses = self._followed = 0
        self._in_callee: dict[int, bool] = {}
        self._stack_bytes: dict[int, int] = {}

    def steps(self) -> Iterator[bool]:
        """Yields between batches, so that the grids take turns."""
        for address in self._addresses(self._record_banks()):
            self._record_window(address, _PARAMETER_WINDOW)
        lanes = self._lanes()
        for start in range(0, len(lanes), _BATCH):
            if start:
                yield True
            for lane in lanes[start : start + _BATCH]:
                self._record_lane(lane)

    def _lanes(self) -> list[_Lane]:
        running, others = [], []
        parked: dict[object, _Lane] = {}
        for cta in self._grid.ctas:
            for group in cta.groups:
                first = _Lane(Thread(self._number, cta.index, group.first_thread), group.pc)
                if self._code.is_parked(group.pc) and not group.exception:
                    parked.setdefault((cta.index, group.pc), first)
                else:
                    running.append(first)
                    others.append((first, group))
        siblings = (
            _Lane(first.thread._replace(number=group.warp * WARP_SIZE + lane), group.pc)
            for first, group in others
            for lane in islice(set_bits(group.lanes), 1, None)
        )
        faulted = [first for first, group in others if group.exception]
        one_at_each_pc = {lane.pc: lane for lane in reversed([*running, *parked.values()])}.values()
        # A thread of every CTA comes before a second of any.
        one_in_each_cta = {(lane.thread.cta, lane.pc): lane for lane in reversed(running)}.values()
        ordered = dict.fromkeys([*faulted[:8], *one_at_each_pc, *reversed(one_in_each_cta), *running])
        extra = [*islice(parked.values(), _MAX_PARKED), *islice(siblings, _MAX_OTHER_LANES)]
        return list(dict.fromkeys([*islice(ordered, _MAX_RUNNING), *extra]))

    def _record_banks(self) -> list[int]:
        """Returns the 64-bit words that may be pointers."""
        start = parameters_offset(self._snapshot.device_of(self._grid).architecture)
        size = self._cubin.constant_bank_size(self._section) if self._cubin and self._section else None
        bank = Space("constant", self._number, 0)
        # Two reads, as an older core has the parameters and not the rest of the bank.
        self._record_run(bank, 0, start)
        found = _pairs(self._record_run(bank, start, -(-(size or start + _BANK_BYTES) // 4) * 4 - start))
        for number in _COMPILER_BANKS:
            found += _pairs(self._record_run(bank._replace(bank=number), 0, _BANK_BYTES))[:_MAX_FOLLOWED]
        return found

    def _record_lane(self, lane: _Lane) -> None:
        thread, pc = lane
        registers = self._snapshot.lane_registers.get(thread) or self._source.registers(thread)
        if not registers:
            return
        self._snapshot.lane_registers[thread] = registers
        values, wide = _values(registers)
        if stack := self._record_calls(lane, registers):
            wide += _pairs(stack)
        displacements = self._code.displacements_near(pc)
        for address in self._addresses(wide):
            for displacement in displacements:
                self._record_window(address + displacement, _BLOCK)
        self._record_shared(thread, values, displacements)

    def _record_calls(self, lane: _Lane, registers: Registers) -> bytes:
        """A subroutine can share its kernel's section, so the first thread at each PC is asked for its callers."""
        thread, pc = lane
        is_outside = not self._section or not 0 <= pc - self._section.address < self._section.size
        if self._in_callee.get(pc, True):
            self._in_callee[pc] = bool(self._snapshot.return_addresses(thread)) or is_outside
        if "R1" not in registers or not (self._in_callee[pc] or self._code.uses_stack(pc)):
            return b""
        space = Space("local", thread.grid, cta=thread.cta, thread=thread.number)
        pointer = registers["R1"]  # threads with the same one have as much stack above it
        stack = self._record_run(space, pointer, self._stack_bytes.get(pointer, _STACK_BYTES))
        self._stack_bytes[pointer] = len(stack)
        return stack

    def _record_shared(self, thread: Thread, values: set[int], displacements: Iterable[int]) -> None:
        space, size = Space("shared", thread.grid, cta=thread.cta), self._grid.shared_bytes or 0
        offsets = {(value & WINDOW_OFFSET_MASK) + each for value in values if value % 4 == 0 for each in displacements}
        blocks = range(0, size, _BLOCK) if size <= _SMALL_SHARED else {at - at % _BLOCK for at in offsets}
        for block in sorted(blocks):
            if 0 <= block < size:
                self._record_block(space, block, min(_BLOCK, size - block))

    def _addresses(self, values: Iterable[int]) -> Iterator[int]:
        """Most pairs of registers are no address, so guesses in unknown regions end after some misses."""
        for value in dict.fromkeys(values):
            if 2**33 <= value < 2**48 and (value >> 32 in self._regions or self._misses < _MAX_MISSES):
                yield value

    def _record_window(self, address: int, size: int, follow: bool = True) -> None:
        """`size` bytes from the address on, and a margin before it."""
        first = address - address % _BLOCK
        is_new = (GLOBAL, first) not in self._tried
        data = self._record_block(GLOBAL, first)
        if not data:
            self._misses += is_new
            return
        self._regions.add(address >> 32)
        self._record_block(GLOBAL, first - _BLOCK)
        for block in range(first + _BLOCK, address + size, _BLOCK):
            if not self._record_block(GLOBAL, block):
                break
        for pointer in self._addresses(_pairs(data)) if follow and is_new else ():
            if self._followed < _MAX_FOLLOWED:
                self._followed += 1
                self._record_window(pointer, _FOLLOWED_WINDOW, follow=False)

    def _record_block(self, space: Space, block: int, size: int = _BLOCK) -> bytes:
        if (space, block) not in self._tried and self._blocks[space.kind] < _MAX_BLOCKS:
            self._blocks[space.kind] += 1
            self._tried[space, block] = self._record_run(space, block, size)
        return self._tried.get((space, block), b"")

    def _record_run(self, space: Space, address: int, size: int) -> bytes:
        """As much as can be read from `address` on. Not through Snapshot.read, where a miss counts as a need."""
        read = self._source.read
        data = read(space, address, size) if size > 0 else None
        if data is None and size > 4 and read(space, address, 4):
            words = bisect_left(range(size // 4), True, key=lambda word: read(space, address + 4 * word, 4) is None)
            data = read(space, address, 4 * words) if words else None
        if data:
            self._snapshot.record(space, address, data)
        return data or b""


def _pairs(data: bytes) -> list[int]:
    return list(struct.unpack_from(f"<{len(data) // 8}Q", data))


def _values(registers: Registers) -> tuple[set[int], list[int]]:
    """What the registers hold one at a time, and in aligned pairs."""
    values, wide = {0}, []
    for prefix in ("R", "UR"):
        for number in range(0, 256, 2):
            if (low := registers.get(f"{prefix}{number}")) is None:
                break
            high = registers.get(f"{prefix}{number + 1}", 0)
            values |= {low, high}
            wide.append(high << 32 | low)
    return values, wide
