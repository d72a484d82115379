"""A warp's registers. A value is a vector of 32 unsigned 64-bit numbers, one for each lane."""

from functools import lru_cache

import numpy as np

from stage.simulator.instruction import TRUE_PREDICATE, ZERO_REGISTER

ALL_LANES = 0xFFFFFFFF
LANES = np.arange(32, dtype=np.uint64)
WORD = np.uint64(0xFFFFFFFF)
HALF = np.uint64(32)
# A register that was never written holds this plus its number, so a guess from a stale register shows.
UNWRITTEN = 0xCDCD0000


@lru_cache(4096)
def broadcast(number):
    return np.full(32, number % 2**64, np.uint64)


@lru_cache(4096)
def flags_of(mask):
    return (np.uint64(mask) >> LANES & np.uint64(1)).astype(bool)


@lru_cache(4096)
def lanes_of(mask):
    return tuple(lane for lane in range(32) if mask >> lane & 1)


def mask_of(flags):
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def signed(value, wide=False):
    return value.astype(np.int64) if wide else value.astype(np.int32).astype(np.int64)


class Registers:
    """Reads and writes operands. Only the lanes in `executing` are written."""

    def __init__(self, banks, count=255):
        self.banks = banks
        self.executing = ALL_LANES
        general = np.arange(UNWRITTEN, UNWRITTEN + count, dtype=np.uint64)
        self.files = {
            "R": np.repeat(general[:, None], 32, axis=1),
            "UR": np.zeros((80, 32), np.uint64),
            "P": np.zeros((8, 32), bool),
            "UP": np.zeros((8, 32), bool),
        }
        self.files["P"][TRUE_PREDICATE] = self.files["UP"][TRUE_PREDICATE] = True

    def read(self, operand, wide=False):
        """A negated word is its complement plus one, not cut to 32 bits: `a - 0` must carry."""
        if operand.kind == "immediate":
            return broadcast(operand.number if wide else operand.number % 2**32)
        value = self.constant(operand, 8 if wide else 4) if operand.kind == "constant" else self.stored(operand, wide)
        if operand.prefix:
            value = ~value if wide else value ^ WORD
        return value + np.uint64(1) if operand.prefix == "-" else value

    def word(self, operand):
        return self.read(operand) & WORD if operand.prefix else self.read(operand)

    def stored(self, operand, wide):
        if operand.number == ZERO_REGISTER:
            return broadcast(0)
        file = self.files[operand.kind]
        return file[operand.number] | file[operand.number + 1] << HALF if wide else file[operand.number].copy()

    def constant(self, operand, size):
        bank = self.banks[operand.number]
        offsets = sum(self.read(term) for term in operand.terms) & WORD
        value = broadcast(0)
        for offset in set(offsets[flags_of(self.executing)].tolist()):
            assert offset + size <= len(bank), f"{operand.text} is past the end of the bank"
            value = np.where(
                offsets == offset, np.uint64(int.from_bytes(bank[offset : offset + size], "little")), value
            )
        return value

    def test(self, operand):
        if operand.suffix == "SIGN":
            return signed(self.stored(operand, False)) < 0
        return self.files[operand.kind][operand.number] ^ (operand.prefix == "!")

    def write(self, operand, value, wide=False):
        if operand.number == (TRUE_PREDICATE if operand.is_predicate else ZERO_REGISTER):
            return
        value = broadcast(int(value)) if np.isscalar(value) else np.asarray(value).astype(np.uint64, copy=False)
        if operand.is_predicate:
            self.store(operand.kind, operand.number, value != 0)
            return
        self.store(operand.kind, operand.number, value & WORD)
        if wide:
            self.store(operand.kind, operand.number + 1, value >> HALF)

    def store(self, kind, number, value):
        if kind.startswith("U"):
            self.files[kind][number] = value[lanes_of(self.executing)[0]]
        else:
            np.copyto(self.files[kind][number], value, where=flags_of(self.executing))
