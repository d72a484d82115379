"""One address space, read as numbers of a given type."""

import struct
from typing import Literal, overload

from hangscope._errors import HangscopeError
from hangscope._inspect.errors import NotCaptured
from hangscope._inspect.types import MOST_VALUES, TYPES, size_of
from hangscope._snapshot.model import Snapshot, Space

_Integer = Literal["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


class Memory:
    """Global, shared, local or constant memory, as far as the dump holds it."""

    def __init__(self, snapshot: Snapshot, space: Space) -> None:
        self._snapshot, self._space = snapshot, space

    @overload
    def read(self, address: int, type: _Integer = "int32") -> int: ...

    @overload
    def read(self, address: int, type: str) -> int | float: ...

    def read(self, address: int, type: str = "int32") -> int | float:
        """Raises NotCaptured if the dump lacks any byte of the value."""
        return _decode(self.read_bytes(address, size_of(type)), type)

    def read_array(self, address: int, type: str, count: int) -> list[int | float | None]:
        """Consecutive values, with None for each that was not captured."""
        if not 0 <= count <= MOST_VALUES:
            raise HangscopeError(f"{count:,} values were asked for, and the limit for one read is {MOST_VALUES:,}")
        size = size_of(type)
        starts = range(0, size * count, size)
        if whole := self._snapshot.read(self._space, address, size * count):
            return [_decode(whole[start : start + size], type) for start in starts]
        values = (self._snapshot.read(self._space, address + start, size) for start in starts)
        return [None if data is None else _decode(data, type) for data in values]

    def read_bytes(self, address: int, size: int) -> bytes:
        """Raises NotCaptured if the dump lacks any of them."""
        if size < 1:
            raise HangscopeError(f"{size} is not a number of bytes to read")
        data = self._snapshot.read(self._space, address, size)
        if data is None:
            raise NotCaptured(f"the dump does not hold the {size}-byte range at {self._space.kind} {address:#x}")
        return data


def _decode(data: bytes, type: str) -> int | float:
    if type == "bfloat16":  # the upper half of a float32
        return struct.unpack("<f", b"\0\0" + data)[0]
    return struct.unpack(TYPES[type], data)[0]
