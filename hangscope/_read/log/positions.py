"""Where the threads of one grid are, from every table that shows some of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from hangscope._errors import HangscopeError
from hangscope._read.log.sitting import BlockRange, ThreadRange, ThreadsTable, WarpRow
from hangscope._snapshot.checks import MAX_WARPS
from hangscope._snapshot.model import WARP_SIZE, Cta, Dim3, Grid, LaneGroup, flatten, set_bits, unflatten, volume

_LOWEST_ADDRESS = 2**24  # old versions print a warp's PC as an offset
_MAX_STEPS = MAX_WARPS


@dataclass
class Effort:
    """One short row can stand for any number of warps."""

    steps: int = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MAX_STEPS:
            raise HangscopeError(f"its tables list more than {_MAX_STEPS:,} warps and CTAs in all, which is the limit")


class Positions:
    def __init__(self, grid: Grid, effort: Effort) -> None:
        self.grid = grid
        self._effort = effort
        self._ctas: dict[Dim3, Cta] = {}
        self._warps: dict[tuple[Dim3, int], list[LaneGroup]] = {}
        self._is_whole = False
        self.disagrees = False  # whether some row contradicts another, or the launch

    def cta(self, index: Dim3) -> Cta | None:
        if index not in self._ctas:
            if not _within(index, self.grid.size):
                self.disagrees = True
                return None
            self._ctas[index] = Cta(index)
        return self._ctas[index]

    def number(self, thread: Dim3) -> int | None:
        return flatten(thread, self.grid.block) if _within(thread, self.grid.block) else None

    def group(self, block: Dim3, number: int) -> LaneGroup | None:
        groups = self._warps.get((block, number // WARP_SIZE), ())
        return next((group for group in groups if group.lanes >> number % WARP_SIZE & 1), None)

    def add_tables(self, tables: list[ThreadsTable]) -> None:
        """The last whole table counts; without one, the last row that shows a thread."""
        for table in sorted(tables, key=lambda table: table.is_whole)[::-1]:
            sound = [self._add_range(row) for row in table.rows]
            self._is_whole |= table.is_whole and all(sound)

    def _add_range(self, row: ThreadRange) -> bool:
        threads = volume(self.grid.block)
        ends = [(row.first_block, self.number(row.first_thread)), (row.last_block, self.number(row.last_thread))]
        flat = [flatten(at, self.grid.size) * threads + n for at, n in ends if n is not None and self.cta(at)]
        if len(flat) < 2 or flat[1] - flat[0] + 1 != row.threads:
            self.disagrees = True
            return False
        self._effort.spend(row.threads // min(threads, WARP_SIZE))
        for block, warp, lanes in _warps_between(flat[0], flat[1] + 1, threads):
            self.place(unflatten(block, self.grid.size), warp, lanes, row.pc)
        return True

    def add_blocks(self, row: BlockRange) -> None:
        first, last = (flatten(index, self.grid.size) for index in (row.first, row.last))
        if not (self.cta(row.first) and self.cta(row.last)) or last - first + 1 != row.blocks:
            self.disagrees = True
            return
        self._effort.spend(row.blocks)
        for number in range(first, last + 1):
            if (cta := self.cta(unflatten(number, self.grid.size))) and row.sm is not None:
                cta.sm = row.sm

    def add_warp(self, row: WarpRow, lanes_thread: Dim3 | None) -> None:
        """Its divergent lanes are alive, at PCs that only a lanes table gives."""
        thread = row.first_active or lanes_thread
        number = None if thread is None else self.number(thread)
        if self.cta(row.block) and number is not None:
            self.place(row.block, number // WARP_SIZE, row.active, row.pc)
            self.disagrees |= self._is_whole and not all(
                self.group(row.block, number - number % WARP_SIZE + lane) for lane in set_bits(row.divergent)
            )

    def place(self, block: Dim3, warp: int, lanes: int, pc: int) -> None:
        """Lanes that already have a place keep it."""
        if pc < _LOWEST_ADDRESS:
            if self.grid.entry is None:
                return
            pc += self.grid.entry
        if not self.cta(block) or warp * WARP_SIZE + lanes.bit_length() > volume(self.grid.block):
            self.disagrees = True
            return
        groups = self._warps.setdefault((block, warp), [])
        for group in groups:
            lanes &= ~group.lanes
        if not lanes:
            return
        self.disagrees |= self._is_whole
        if same := next((group for group in groups if group.pc == pc), None):
            same.lanes |= lanes
        else:
            groups.append(LaneGroup(warp, lanes, pc))

    def finish(self, sm_count: int | None) -> None:
        for (block, _), groups in sorted(self._warps.items()):
            self._ctas[block].groups += sorted(groups, key=lambda group: group.first_thread)
        self.grid.ctas = sorted(self._ctas.values(), key=lambda cta: cta.index[::-1])
        # Each SM in the kernel's mask holds at least one of its CTAs.
        listed = all(cta.groups for cta in self.grid.ctas) and len(self.grid.ctas) >= (sm_count or 0)
        self.grid.complete &= self._is_whole and listed and not self.disagrees


def _within(index: Dim3, size: Dim3) -> bool:
    return index[0] < size[0] and index[1] < size[1] and index[2] < size[2]


def _warps_between(start: int, end: int, threads: int) -> Iterator[tuple[int, int, int]]:
    """The flat CTA, warp and lane mask of each piece of a run of threads, numbered through the whole grid."""
    while start < end:
        block, number = divmod(start, threads)
        warp, lane = divmod(number, WARP_SIZE)
        count = min(WARP_SIZE - lane, threads - number, end - start)
        yield block, warp, (1 << count) - 1 << lane
        start += count
