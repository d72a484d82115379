"""The fields of an mbarrier's word. NVIDIA does not document them: docs/causes.md says how they are known."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

FIRST_ARCHITECTURE = 80
_FIRST_WITH_BYTES = 90


@dataclass(frozen=True)
class Mbarrier:
    """An mbarrier's current phase, and what that still lacks."""

    word: int
    phase: int  # its parity
    expected_arrivals: int  # in each phase
    pending_arrivals: int
    pending_bytes: int | None  # None before sm_90, which counts none

    @property
    def is_plausible(self) -> bool:
        """False for a word that mbarrier.init and arrivals are not expected to leave."""
        return 0 < self.expected_arrivals < 2**20 and self.pending_arrivals <= self.expected_arrivals


def decode_mbarrier(word: int, architecture: int) -> Mbarrier:
    """Arrivals are stored negated, so that they count up to zero."""
    older, newer = _layouts()
    data = word.to_bytes(8, "big")
    if architecture < _FIRST_WITH_BYTES:
        fields = older.parse(data)
        return Mbarrier(word, fields.phase, -fields.expected % 2**30, -fields.pending % 2**31, None)
    fields = newer.parse(data)
    return Mbarrier(word, fields.phase, -fields.expected % 2**20, -fields.pending % 2**20, abs(fields.bytes))


@lru_cache(maxsize=2**12)
def after_arrivals(word: int, architecture: int, arrivals: int, announced_bytes: int = 0) -> int:
    """The word once these have come. Bytes that land count as negative."""
    older, newer = _layouts()
    layout = older if architecture < _FIRST_WITH_BYTES else newer
    fields, state = layout.parse(word.to_bytes(8, "big")), decode_mbarrier(word, architecture)
    pending = state.pending_arrivals - arrivals
    if layout is newer:
        fields.bytes = (fields.bytes - announced_bytes + 2**20) % 2**21 - 2**20
    if not pending and not fields.get("bytes"):
        pending, fields.phase = state.expected_arrivals, fields.phase ^ 1
    fields.pending = -pending % (2**31 if layout is older else 2**20)
    return int.from_bytes(layout.build(fields), "big")


@cache
def _layouts() -> tuple[Any, Any]:
    from construct import Bit, BitsInteger, BitStruct  # slow to load, and few dumps need it

    older = BitStruct("phase" / Bit, "pending" / BitsInteger(31), "expected" / BitsInteger(32))
    newer = BitStruct(
        "phase" / Bit,
        "pending" / BitsInteger(20),
        "lock" / Bit,
        "bytes" / BitsInteger(21, signed=True),
        "expected" / BitsInteger(20),
        "unused" / Bit,
    )
    return older, newer
