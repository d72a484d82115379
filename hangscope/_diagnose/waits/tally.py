"""Reads a stuck word as a counter: what it holds, what it needs, and what has arrived on it."""

from dataclasses import dataclass, replace

from hangscope._diagnose.waits.arrivals import Arrivals, count_arrivals
from hangscope._diagnose.waits.word import Gate, Word
from hangscope._diagnose.waits.writers import Writing
from hangscope._sass import expression as x

_TOP_BIT = 2**31


@dataclass(frozen=True)
class Tally:
    """The counter is the polled word itself, or the gate before it."""

    count: int
    needed: int | None
    bits: int
    direction: int  # in which it must move
    increments: list[Writing]
    arrivals: Arrivals
    gate: Gate | None = None

    @property
    def short(self) -> int | None:
        return None if self.needed is None else (self.needed - self.count) * self.direction % 2 ** min(self.bits, 64)

    @property
    def only_rises(self) -> bool:
        return all(writing.direction == 1 for writing in self.increments)

    @property
    def fits_a_smaller_gpu(self) -> bool:
        """It adds up if the last CTAs never started, as where a context may use only some of the SMs."""
        return 0 < self.count == self.arrivals.by_started < self.arrivals.made

    @property
    def adds_up(self) -> bool:
        """From a start of zero."""
        return (self.count - self.arrivals.made * self.direction) % 2**self.bits == 0


def tally_of(word: Word) -> Tally | None:
    """None for a word that nobody adds to, a lock, or one whose count is not known."""
    if word.gate and word.counts_at_gate:
        return _at_gate(word, word.gate)
    count, goal = word.reading.observed, word.reading.goal
    if not word.directions or count is None or word.is_lock:
        return None
    if not any(word.helpful(writing).any() for writing in word.writers.increments) and goal.relation != "==":
        return None  # its increments only lead away from the awaited value
    if word.poll.awaited.flips_top_bit:
        return _flipping(word, count)
    awaited = (other.expected for other in word.goals if other.expected is not None and not word.has_passed(other))
    needed = min(awaited, default=goal.expected)
    direction = min(word.directions)
    if len(word.directions) > 1 and needed is not None:
        direction = 1 if x.signed((needed - count) % 2**goal.bits, goal.bits) > 0 else -1
    arrivals = count_arrivals(word.writers, word.pollings, direction)
    return Tally(count, needed, goal.bits, direction, word.writers.increments, arrivals)


def _at_gate(word: Word, gate: Gate) -> Tally | None:
    increments, size = word.gate_writers.increments, gate.increment.size
    count = None if gate.address is None else word.first.lane.read(gate.increment.space, gate.address, size)
    if count is None or not increments:
        return None
    direction = min(writing.direction for writing in increments)
    needed = None if gate.before_the_last is None else (gate.before_the_last + direction) % 2 ** (8 * size)
    arrivals = count_arrivals(word.gate_writers, word.pollings, direction)
    return Tally(count, needed, 8 * size, direction, increments, arrivals, gate)


def _flipping(word: Word, observed: int) -> Tally:
    """One CTA adds 2**31 less the others' number and they add 1, so the last arrival flips the top bit."""
    ctas, waiting, low = word.roster.occupancy.launched, len(word.waiting_ctas), observed % _TOP_BIT
    found = count_arrivals(word.writers, word.pollings)
    coming = len(found.owed_unstarted) + len({party.cta for party in found.owed_live})
    arrivals = replace(found, made=waiting, by_resident=waiting, by_started=waiting, could_still_come=coming)
    count = low if low < _TOP_BIT // 2 else low - _TOP_BIT + ctas
    return Tally(count, ctas, word.reading.goal.bits, 1, word.writers.increments, arrivals)
