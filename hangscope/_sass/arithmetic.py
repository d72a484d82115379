"""What each operation computes. Operands are Python integers or numpy uint64 arrays, alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

MASK32, MASK64 = 2**32 - 1, 2**64 - 1
Number = Any


def _integer(value: Number) -> Number:
    return value.astype(np.uint64) if isinstance(value, np.ndarray) and value.ndim else int(value)


def choose(condition: Number, chosen: Number, other: Number) -> Number:
    if isinstance(condition, np.ndarray):
        return np.where(condition != 0, np.asarray(chosen, np.uint64), np.asarray(other, np.uint64))
    return chosen if condition else other


def _at_most(value: Number, limit: int) -> Number:
    return choose(value > limit, limit, value)


def _arithmetic_shift(bits: int) -> Callable[[Number, Number], Number]:
    def shift(value: Number, amount: Number) -> Number:
        fill = (value >> (bits - 1)) * ((1 << bits) - 1)
        return (value ^ fill) >> _at_most(amount, bits - 1) ^ fill

    return shift


def _population_count(value: Number) -> Number:
    return _integer(np.bitwise_count(np.asarray(value, np.uint64)))


def _highest_bit(value: Number) -> Number:
    for distance in (1, 2, 4, 8, 16):
        value = value | value >> distance
    return (_population_count(value) + MASK32) & MASK32


def _permute(source: Number, selector: Number) -> Number:
    result = 0
    for position in range(4):
        nibble = selector >> 4 * position & 15
        byte = source >> 8 * (nibble & 7) & 0xFF
        result = result | choose(nibble & 8, (byte >> 7) * 0xFF, byte) << 8 * position
    return result


def _as_float(bits: Number) -> Number:
    return np.asarray(bits, np.uint64).astype(np.uint32).view(np.float32)


def _float_bits(value: Number) -> Number:
    return _integer(np.asarray(value, np.float32).view(np.uint32))


def _reciprocal(bits: Number) -> Number:
    with np.errstate(all="ignore"):
        return _float_bits(np.float32(1) / _as_float(bits))


def _truncate(bits: Number, largest: int = MASK32) -> Number:
    with np.errstate(all="ignore"):
        return _integer(np.clip(np.nan_to_num(_as_float(bits).astype(np.float64)), 0, largest))


def _float_rounded_up(value: Number) -> Number:
    bits = _float_bits(np.asarray(value, np.uint64).astype(np.float32))
    return bits + _integer(_as_float(bits).astype(np.float64) < value)


def _on_doubles(operation: Callable[..., Number]) -> Callable[..., Number]:
    def apply(*operands: Number) -> Number:
        with np.errstate(all="ignore"):
            result = operation(*(np.asarray(bits, np.uint64).view(np.float64) for bits in operands))
        return _integer(result if result.dtype == bool else np.asarray(result).view(np.uint64))

    return apply


def _widen_float(bits: Number) -> Number:
    with np.errstate(all="ignore"):
        return _integer(_as_float(bits).astype(np.float64).view(np.uint64))


def _narrow_float(bits: Number) -> Number:
    """A GPU has one NaN for all results."""
    with np.errstate(all="ignore"):
        value = np.asarray(bits, np.uint64).view(np.float64).astype(np.float32)
    return choose(_integer(np.isnan(value)), MASK32 >> 1, _float_bits(value))


OPERATIONS: dict[str, Callable[..., Number]] = {
    "add": lambda a, b: (a + b) & MASK32,
    "mul": lambda a, b: (a * b) & MASK32,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "shr": lambda a, n: a >> _at_most(n, 32),
    "sar": _arithmetic_shift(32),
    "pack": lambda low, high: low | high << 32,
    "low": lambda a: a & MASK32,
    "high": lambda a: a >> 32,
    "add64": lambda a, b: (a + b) & MASK64,
    "mul64": lambda a, b: (a * b) & MASK64,
    "shl64": lambda a, n: choose(n > 63, 0, a << _at_most(n, 63) & MASK64),
    "shr64": lambda a, n: choose(n > 63, 0, a >> _at_most(n, 63)),
    "sar64": _arithmetic_shift(64),
    "eq": lambda a, b: _integer(a == b),
    "lt": lambda a, b: _integer(a < b),
    "lts": lambda a, b: _integer(a ^ 1 << 31 < b ^ 1 << 31),
    "lts64": lambda a, b: _integer(a ^ 1 << 63 < b ^ 1 << 63),
    "ltf": lambda a, b: _integer(_as_float(a) < _as_float(b)),
    "lef": lambda a, b: _integer(_as_float(a) <= _as_float(b)),
    "eqf": lambda a, b: _integer(_as_float(a) == _as_float(b)),
    "select": choose,
    "min": lambda a, b: choose(a < b, a, b),
    "popcount": _population_count,
    "highest_bit": _highest_bit,
    "reverse_bits": lambda a: sum((a >> bit & 1) << (31 - bit) for bit in range(32)),
    "permute": _permute,
    # Integer division compiles to these three, then corrects their estimate.
    "to_float": _float_rounded_up,
    "reciprocal": _reciprocal,
    "truncate": _truncate,
    "truncate64": lambda bits: _truncate(bits, 2**64 - 2**11),  # the largest that a double can hold
    "widen_float": _widen_float,
    "narrow_float": _narrow_float,
    "flush": lambda a: choose(a & 0x7F800000, a, a & 1 << 31),  # a denormal float becomes zero
    "integer_to_double": lambda a: _integer(np.asarray(a, np.uint64).view(np.int64).astype(np.float64).view(np.uint64)),
    "addd": _on_doubles(np.add),
    "muld": _on_doubles(np.multiply),
    "ltd": _on_doubles(np.less),
    "eqd": _on_doubles(np.equal),
}
