"""A private copy of the captured memory: what the run writes lies over what the snapshot holds."""

from collections.abc import Iterator

from hangscope._sass.arithmetic import MASK32
from hangscope._snapshot.model import Snapshot, Space

ORIGINAL = -1  # in place of a word's value: it has not been written


class Cells:
    """The words of one address space. A value of None is unknown."""

    def __init__(self, memory: "PrivateMemory", space: Space) -> None:
        self.space, self._memory = space, memory
        self.written: dict[int, int | None] = {}
        self._original: dict[int, int | None] = {}

    def read(self, address: int, size: int) -> int | None:
        words = [self._word(at) for at in words_of(address, size)]
        if None in words:
            return None
        whole = words[0] if len(words) == 1 else sum((word or 0) << 32 * at for at, word in enumerate(words))
        return (whole or 0) >> 8 * (address & 3) & (1 << 8 * size) - 1

    def write(self, address: int, size: int, value: int | None) -> None:
        if size < 4 and value is not None:
            old, mask = self._word(address & ~3), (1 << 8 * size) - 1 << 8 * (address & 3)
            value = None if old is None else old & ~mask | value << 8 * (address & 3) & mask
        for index, at in enumerate(words_of(address, size)):
            word = None if value is None else value >> 32 * index & MASK32
            if word != self.written.get(at, self._original.get(at, ORIGINAL)):
                self.written[at] = word
                self._memory.changed.add((self, at))

    def _word(self, address: int) -> int | None:
        if address in self.written:
            return self.written[address]
        if address not in self._original:
            self._original[address] = self._memory.snapshot.read_integer(self.space, address, 4)
        return self._original[address]


Cell = tuple[Cells, int]  # one aligned word


def words_of(address: int, size: int) -> range:
    return range(address & ~3, address + size, 4)


def stamp(cell: Cell) -> int | None:
    """Equal stamps mean an equal value. It costs no read of the snapshot."""
    return cell[0].written.get(cell[1], ORIGINAL)


class PrivateMemory:
    """All the spaces that a run touches."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.changed: set[Cell] = set()  # since the scheduler last looked
        self._spaces: dict[Space, Cells] = {}

    def __getitem__(self, space: Space) -> Cells:
        if space not in self._spaces:
            self._spaces[space] = Cells(self, space)
        return self._spaces[space]

    def __iter__(self) -> Iterator[Cells]:
        return iter(self._spaces.values())
