"""One warp in a run: its strands, where they have been, and whether it has come to rest."""

from hangscope._diagnose.forward.lanes import Lanes
from hangscope._diagnose.forward.memory import Cells, PrivateMemory, stamp, words_of
from hangscope._diagnose.forward.origin import Origin
from hangscope._diagnose.forward.plan import Step
from hangscope._diagnose.forward.strand import Strand
from hangscope._diagnose.forward.watch import Cycle, Read, Watch
from hangscope._sass.flow import Block


class Warp:
    """The masks say what has become of its lanes."""

    def __init__(self, origin: Origin, strands: list[Strand], memory: PrivateMemory) -> None:
        self.origin, self.strands, self.memory = origin, strands, memory
        self.watches = [Watch()]  # its own, then one that it shares with those that it meets at a barrier
        self.company: list[Warp] = []  # those that share that watch
        self.cycle: Cycle | None = None  # while it has one, it is not run
        self.visited: dict[Block, Lanes] = {}
        self.released: Lanes = 0  # from some sync
        self.exited: Lanes = 0
        self.trapped: Lanes = 0
        self.cluster_arrivals = 0
        self.work = 0  # instructions and addresses, since the scheduler last counted them

    @property
    def can_run(self) -> bool:
        return not self.cycle and any(strand.can_run for strand in self.strands)

    @property
    def alive(self) -> Lanes:
        return sum(strand.lanes for strand in self.strands)

    def part(self, strand: Strand, lanes: Lanes) -> Strand:
        """A strand of just these lanes. If that is a new one, it runs in the next turn."""
        if lanes == strand.lanes:
            return strand
        self.strands.append(strand.split(lanes))
        return self.strands[-1]

    def rejoin(self) -> None:
        if len(self.strands) < 2:
            return
        by_place: dict[object, Strand] = {}
        for strand in sorted(self.strands, key=lambda strand: (strand.site, strand.lanes)):
            first = by_place.setdefault(strand.place, strand)
            if first is not strand:
                first.absorb(strand)
        self.strands = list(by_place.values())

    def enter(self, strand: Strand, block: Block, source: Step) -> None:
        strand.site = block.start
        self.visited[block] = self.visited.get(block, 0) | strand.lanes
        spin = source.spin if source.spin_is_understood else None
        for watch in self.watches:
            watch.enter(strand, block, spin is not None and block is spin.loop.header)
            watch.left_a_spin_loop |= spin is not None and block not in spin.loop.body

    def read(self, step: Step, lanes: Lanes, cells: Cells, address: int, size: int) -> int | None:
        self.work += 1
        read = Read(self.origin, step, cells, address, size)
        for watch in self.watches:
            watch.note_read(read, lanes)
        return cells.read(address, size)

    def write(self, step: Step, cells: Cells, address: int, size: int, value: int | None) -> None:
        before = {(cells, at): stamp((cells, at)) for at in words_of(address, size)}
        self.work += len(before)
        cells.write(address, size, value)
        for watch in self.watches:
            for cell, old in before.items():
                watch.note_write(step, cell, old)
