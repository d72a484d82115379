"""The captured parts of one address space."""

from bisect import bisect_right
from collections.abc import Iterator


class Memory:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._runs: list[bytearray] = []

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return zip(self._starts, map(bytes, self._runs), strict=True)

    def read(self, address: int, size: int) -> bytes | None:
        index = bisect_right(self._starts, address) - 1
        if index < 0:
            return None
        offset = address - self._starts[index]
        data = self._runs[index][offset : offset + size]
        return bytes(data) if len(data) == size else None

    def write(self, address: int, data: bytes) -> None:
        """Runs that touch are merged, so that a read never has to span two."""
        index = bisect_right(self._starts, address) - 1
        if index < 0 or self._starts[index] + len(self._runs[index]) < address:
            index += 1
            self._starts.insert(index, address)
            self._runs.insert(index, bytearray())
        start, run = self._starts[index], self._runs[index]
        run[address - start : address - start + len(data)] = data
        while index + 1 < len(self._starts) and self._starts[index + 1] <= start + len(run):
            overlap = start + len(run) - self._starts.pop(index + 1)
            run += self._runs.pop(index + 1)[overlap:]
