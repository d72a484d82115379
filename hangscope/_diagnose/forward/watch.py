"""Notices when threads go round without getting anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hangscope._diagnose.forward.lanes import Lanes, Varying, agree
from hangscope._diagnose.forward.memory import Cell, Cells, stamp, words_of
from hangscope._diagnose.forward.origin import Origin
from hangscope._diagnose.forward.plan import Plan, Step
from hangscope._diagnose.forward.strand import Strand
from hangscope._sass.demand import Demand
from hangscope._sass.flow import Block

_MOST_REMEMBERED = 2**17  # words; a loop that touches more is at work


class Read(NamedTuple):
    """One address that one warp reads by one instruction."""

    origin: Origin
    step: Step
    cells: Cells
    address: int
    size: int

    @property
    def words(self) -> list[Cell]:
        return [(self.cells, at) for at in words_of(self.address, self.size)]


@dataclass(frozen=True, eq=False)
class Cycle:
    """Threads come back to where they were, and will again until one of the words that they read changes."""

    blocks: dict[tuple[Origin, Block], Lanes]
    reads: dict[Read, Lanes]  # those that decide where they go
    stamps: dict[Cell, int | None]  # of the words in `reads`
    written: frozenset[Cell]
    restored: frozenset[Cell]  # changed on the way round, and changed back
    altered: frozenset[Cell]  # changed further by each turn
    by_matcher: bool  # in a known spin loop, whose count of turns and clock are not compared

    @property
    def is_disturbed(self) -> bool:
        return any(stamp(cell) != before for cell, before in self.stamps.items())


class Watch:
    """Brent's method: it compares each state with one that it keeps, and keeps a new one at doubling distances."""

    def __init__(self) -> None:
        self._checks, self._next_anchor = 0, 1
        self._demands: dict[tuple[Plan, frozenset[Block], frozenset[int]], Demand] = {}
        self._keep(())

    def _keep(self, strands: Sequence[Strand]) -> None:
        self._places = [(strand.lanes, strand.place) for strand in strands]
        self._registers: list[dict[str, Varying]] = [dict(strand.registers) for strand in strands]
        self._blocks: dict[tuple[Origin, Block], Lanes] = {}
        self._plans: dict[Plan, frozenset[Block]] = {}
        self._reads: dict[Read, Lanes] = {}
        self._writes: dict[Step, set[Cell]] = {}
        self._before: dict[Cell, int | None] = {}
        self._changed: set[Cell] = set()
        self._spun_once: dict[Origin, Lanes] = {}
        self._spun_twice: dict[Origin, Lanes] = {}
        self.left_a_spin_loop = False

    def enter(self, strand: Strand, block: Block, starts_a_spin: bool) -> None:
        origin, lanes = strand.origin, strand.lanes
        if (origin, block) not in self._blocks:
            self._plans[strand.plan] = self._plans.get(strand.plan, frozenset()) | {block}
        self._blocks[origin, block] = self._blocks.get((origin, block), 0) | lanes
        if starts_a_spin:
            self._spun_twice[origin] = self._spun_twice.get(origin, 0) | self._spun_once.get(origin, 0) & lanes
            self._spun_once[origin] = self._spun_once.get(origin, 0) | lanes

    def note_read(self, read: Read, lanes: Lanes) -> None:
        if read not in self._reads:
            self._before.update((cell, stamp(cell)) for cell in read.words if cell not in self._before)
        self._reads[read] = self._reads.get(read, 0) | lanes

    def note_write(self, step: Step, cell: Cell, before: int | None) -> None:
        self._writes.setdefault(step, set()).add(cell)
        self._before.setdefault(cell, before)
        if stamp(cell) != before:
            self._changed.add(cell)

    def check(self, strands: Sequence[Strand]) -> Cycle | None:
        if self._blocks and (cycle := self._spinning(strands) or self._repeating(strands)):
            return cycle
        self._checks += 1
        if self._checks >= self._next_anchor or len(self._before) > _MOST_REMEMBERED:
            self._next_anchor = 2 * self._checks
            self._keep(strands)
        return None

    def _spinning(self, strands: Sequence[Strand]) -> Cycle | None:
        """All have been round a spin loop twice, and its polls found the same."""
        if not self._spun_twice or self.left_a_spin_loop:
            return None
        if any(strand.can_run and strand.lanes & ~self._spun_twice.get(strand.origin, 0) for strand in strands):
            return None
        reads = [read for read in self._reads if read.step.spin and read.cells.space.kind != "local"]
        return self._cycle(reads, by_matcher=True) if reads else None

    def _repeating(self, strands: Sequence[Strand]) -> Cycle | None:
        """What a turn stores counts only where a deciding read sees it, so a growing sum does not."""
        if self._places != [(strand.lanes, strand.place) for strand in strands]:
            return None
        stored: frozenset[Step] = frozenset()
        while True:
            demands = {plan: self._demand(plan, stored) for plan in self._plans}
            if not all(self._is_as_kept(*pair, demands) for pair in zip(strands, self._registers, strict=True)):
                return None
            reads = [read for read in self._reads if self._decides(read, demands)]
            seen = {cell for read in reads for cell in read.words}
            feeding = frozenset(step for step, cells in self._writes.items() if not seen.isdisjoint(cells))
            if feeding <= stored:
                return self._cycle(reads, by_matcher=False)
            stored |= feeding

    def _demand(self, plan: Plan, stored: frozenset[Step]) -> Demand:
        key = (plan, self._plans[plan], frozenset(step.site for step in stored if step.plan is plan))
        if key not in self._demands:
            self._demands[key] = Demand(plan.flow, *key[1:])
        return self._demands[key]

    @staticmethod
    def _decides(read: Read, demands: dict[Plan, Demand]) -> bool:
        return read.step.plan not in demands or read.step.site in demands[read.step.plan].used

    def _is_as_kept(self, strand: Strand, kept: dict[str, Varying], demands: dict[Plan, Demand]) -> bool:
        demand = demands.get(strand.plan, strand.plan.demand)
        for name, mask in demand.at(strand.site).items():
            old, new = kept.get(name), strand.registers.get(name)
            if old is not new and (old is None or new is None or not agree(old, new, mask, strand.lanes)):
                return False
        return True

    def _cycle(self, reads: list[Read], by_matcher: bool) -> Cycle | None:
        stamps = {cell: self._before[cell] for read in reads for cell in read.words}
        if any(stamp(cell) != before for cell, before in stamps.items()):
            return None
        restored = frozenset(cell for cell in self._changed if stamp(cell) == self._before[cell])
        written = frozenset(cell for cells in self._writes.values() for cell in cells)
        lanes = {read: self._reads[read] for read in reads}
        return Cycle(self._blocks, lanes, stamps, written, restored, frozenset(self._changed - restored), by_matcher)
