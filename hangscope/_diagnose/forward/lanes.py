"""Values in the lanes of a warp: an integer where all agree, an array of 32, or a Value where some are unknown."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hangscope._sass.evaluate import UNKNOWN, Value
from hangscope._snapshot.model import WARP_SIZE, set_bits

Lanes = int  # a bit for each
Varying = Any
LANE_NUMBERS = np.arange(WARP_SIZE, dtype=np.uint64)
_BITS = np.uint64(1) << LANE_NUMBERS


@lru_cache(maxsize=4096)
def numbers_of(lanes: Lanes) -> list[int]:
    return list(set_bits(lanes))


@lru_cache(maxsize=4096)
def flags_of(lanes: Lanes) -> NDArray[np.bool_]:
    return _BITS & np.uint64(lanes) != 0


def as_value(value: Varying) -> Value:
    return value if type(value) is Value else Value(value, True)


def simplest(value: Varying, lanes: Lanes) -> Varying:
    """The same in these lanes, in the cheapest form."""
    if type(value) is Value and value.known is True:
        value = value.number
    if type(value) is int:
        return value
    if type(value) is Value:
        known = np.broadcast_to(value.known, WARP_SIZE)[flags_of(lanes)]
        if not known.all():
            return value if known.any() else UNKNOWN
        value = value.number
    if not np.ndim(value):
        return int(value)
    own = value[flags_of(lanes)]
    return int(own[0]) if (own == own[0]).all() else value


def merged(lanes: Lanes, inside: Varying, outside: Varying) -> Varying:
    if inside is outside or (type(inside) is type(outside) is int and inside == outside):
        return inside
    flags, first, second = flags_of(lanes), as_value(inside), as_value(outside)
    numbers = np.where(flags, np.asarray(first.number, np.uint64), np.asarray(second.number, np.uint64))
    if first.known is second.known is True:
        return numbers
    return Value(numbers, np.where(flags, first.known, second.known))


def where_true(value: Varying, lanes: Lanes) -> Lanes | None:
    """None if it is unknown in any of them."""
    value = simplest(value, lanes) if type(value) is Value else value
    if type(value) is int:
        return lanes if value else 0
    return None if type(value) is Value else int(_BITS @ (value != 0)) & lanes


def listed(value: Varying, lanes: Lanes) -> Sequence[int | None]:
    """For each of these lanes."""
    if type(value) is int:
        return [value] * lanes.bit_count()
    if type(value) is np.ndarray:
        return value[flags_of(lanes)].tolist()
    numbers, known = (np.broadcast_to(part, WARP_SIZE)[flags_of(lanes)].tolist() for part in as_value(value))
    return [number if is_known else None for number, is_known in zip(numbers, known, strict=True)]


def gathered(values: Sequence[int | None], lanes: Lanes) -> Varying:
    """The inverse of `listed`."""
    if len(set(values)) == 1:
        return UNKNOWN if values[0] is None else values[0]
    numbers, known = np.zeros(WARP_SIZE, np.uint64), np.zeros(WARP_SIZE, bool)
    numbers[flags_of(lanes)] = [value or 0 for value in values]
    if None not in values:
        return numbers
    known[flags_of(lanes)] = [value is not None for value in values]
    return Value(numbers, known)


def agree(first: Varying, second: Varying, mask: int, lanes: Lanes) -> bool:
    """In the bits of `mask`. Two unknown values agree: neither can have decided anything."""
    if type(first) is type(second) is int:
        return not (first ^ second) & mask
    if type(first) is Value or type(second) is Value:
        pairs = zip(listed(first, lanes), listed(second, lanes), strict=True)
        return all(a == b if a is None or b is None else not (a ^ b) & mask for a, b in pairs)
    return not ((first ^ second) & mask)[flags_of(lanes)].any()
