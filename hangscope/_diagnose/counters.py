"""Recovers the array that a polled counter belongs to, and the stores that can hit it."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hangscope._diagnose.causes.evidence import StuckWord
from hangscope._diagnose.findings import CounterRun, Counters, SuspectStore
from hangscope._diagnose.places import code_at
from hangscope._diagnose.threads.population import Mask
from hangscope._diagnose.threads.roster import Roster
from hangscope._diagnose.waits.arrivals import arrivals_made
from hangscope._diagnose.waits.waitfor import counter_addresses
from hangscope._diagnose.waits.word import Word
from hangscope._diagnose.waits.writers import Writing
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.address import high_word, share_a_base
from hangscope._sass.arithmetic import MASK32
from hangscope._sass.describe import describe
from hangscope._sass.kernel import Kernel
from hangscope._sass.race import is_left_to_the_last, sync_between
from hangscope._snapshot.model import GLOBAL

_FURTHEST_FROM_THE_BASE = 2**20


@dataclass(frozen=True)
class _Start:
    """Where an array starts, and the code's names for that place and for the index."""

    address: int
    base_from: str | None = None
    index: str | None = None


def decode_counters(words: list[StuckWord]) -> Counters | None:
    first = words[0].word
    roster, kernel, read = first.roster, first.kernel, first.poll.access
    own = (found for found in words if found.word.poll is first.poll)
    stuck = {found.word.address: found for found in own if found.word.address is not None}
    if read.space != "global" or not stuck:
        return None
    polled = _users(roster, kernel, read, roster.population(kernel).may_run(read))
    # A CTA that is sent past the poll may have an index outside the array, such as -1.
    others = (at for at in counter_addresses(roster, kernel, read) if at in polled or _is_written(words[0], at))
    addresses = sorted({*stuck, *others})
    if addresses[-1] - addresses[0] > _FURTHEST_FROM_THE_BASE and _has_a_pointer_each(first):
        return None
    addresses = sorted({*addresses, *_signalled_only(first, addresses)})
    stride = int(np.gcd.reduce(np.diff(np.array(addresses, np.uint64)))) if len(addresses) > 1 else read.size
    resident = roster.population(kernel).would_run(read) & roster.census.pack(~roster.has_exited[:, None])
    start, users = _start_of(first, addresses[0], stride), _users(roster, kernel, read, resident)
    runs = []
    for key, members in groupby(addresses, lambda at: _entry(stuck.get(at, words[0]), at, users)):
        places = [(address - start.address) // stride for address in members]
        runs.append(CounterRun(places[0], places[-1], *key))
    length = (addresses[-1] - start.address) // stride + 1
    return Counters(start.address, start.base_from, start.index, stride, 8 * read.size, length, runs)


def _has_a_pointer_each(word: Word) -> bool:
    """Its threads poll through different pointers, such as their peers', and so not one array."""
    return any(base.flags & x.THREAD for base in word.kernel.parts(word.poll.address).bases)


def _is_written(stuck: StuckWord, address: int) -> bool:
    word = stuck.word
    writers = stuck.graph.writers.of(word.roster, word.kernel, word.poll.access, address, word.first.cta)
    return any(writing.certain for writing in writers.writings)


def _signalled_only(word: Word, polled: list[int]) -> set[int]:
    """In a chain of signals, the last CTA sets a flag that none polls."""
    signals = {writing.access for writing in word.writers.writings if writing.kernel is word.kernel and writing.certain}
    signals = {access for access in signals if word.kernel.flow.block_of[access.site].loop is None}
    written = {at for access in signals for at in counter_addresses(word.roster, word.kernel, access)}
    step = polled[1] - polled[0] if len(polled) > 1 else word.poll.access.size
    return written & {polled[0] - step, polled[-1] + step} if word.poll.address.flags & x.CTA else set()


def _start_of(word: Word, lowest: int, stride: int) -> _Start:
    """A constant that would lead before the pointer belongs to the index, as in flags[blockIdx.x - 1]."""
    program, parts = word.kernel.program, word.kernel.parts(word.poll.address)
    if len(parts.bases) != 1:
        return _Start(lowest)
    (pointer,) = parts.bases
    base = word.first.lane.integer(x.make("pack", pointer, high_word(pointer) or x.ZERO))
    fits = parts.offset >= 0 and (base is None or base + parts.offset <= lowest)
    field = parts.offset if fits else parts.offset % stride
    weights = {term: x.signed(weight) for term, weight in parts.index.items()}
    index = x.linear_sum(
        {term: weight // stride & MASK32 for term, weight in weights.items()}, (parts.offset - field) // stride & MASK32
    )
    is_near = base is not None and 0 <= lowest - base - field < _FURTHEST_FROM_THE_BASE
    is_indexed = weights and not any(weight % stride for weight in weights.values())
    return _Start(
        (base or 0) + field if is_near else lowest,
        describe(program, x.add(pointer, x.constant(field))),
        describe(program, index) if is_indexed else None,
    )


def _entry(stuck: StuckWord, address: int, users: set[int]) -> tuple[int | None, int | None, int | None, str]:
    """A counter's value, its goal, its arrivals and its state. `stuck` is this word, or else another of its array."""
    word, goal = stuck.word, stuck.word.reading.goal
    if word.address == address:
        made = stuck.tally.arrivals.made if stuck.tally else None
        return goal.shown(word.reading.observed), goal.shown(goal.expected), made, "stuck"
    value = goal.shown(word.roster.launch.snapshot.read_integer(GLOBAL, address, word.poll.access.size))
    if not word.roster.launch.complete:
        return value, None, None, "unknown"
    writers = stuck.graph.writers.of(word.roster, word.kernel, word.poll.access, address, word.first.cta)
    return value, None, arrivals_made(writers), "in-use" if address in users else "finished"


def _users(roster: Roster, kernel: Kernel, read: Access, threads: Mask) -> set[int]:
    """The addresses that these threads read."""
    population = roster.population(kernel)
    numbers, known = population.everywhere(population.value(read.address or x.ZERO))
    return set(np.unique(numbers[known & roster.census.unpack(threads)]).tolist())


def suspect_stores(words: list[StuckWord]) -> list[SuspectStore]:
    """Writes, other than the increments and polls, that come from the counter's own pointer or hit a stuck counter."""
    kernel, roster = words[0].word.kernel, words[0].word.roster
    hits: dict[Access, list[Writing]] = {}
    counters = set()
    for word in (stuck.word for stuck in words if stuck.word.kernel is kernel):
        counters.add(word.gate.increment if word.gate and word.counts_at_gate else word.poll.access)
        for writing in (word.gate_writers if word.counts_at_gate else word.writers).writings:
            hits.setdefault(writing.access, []).extend([writing] if writing.roster is roster else [])
    suspects = [
        suspect
        for write in kernel.writes
        if not write.increments
        and (suspect := _suspect(words[0], write, hits.get(write, []), _has_a_base_of(kernel, write, counters)))
    ]
    unique = {(found.function, found.offset): found for found in sorted(suspects, key=lambda found: found.hits is True)}
    return sorted(
        unique.values(), key=lambda found: (found.hits is False, found.separated, not found.hits, found.offset)
    )


def _has_a_base_of(kernel: Kernel, write: Access, counters: set[Access]) -> bool:
    if not write.address or write.space != "global":
        return False
    own, addresses = kernel.parts(write.address), (at.address for at in counters if at.space == "global")
    return any(share_a_base(kernel.parts(address), own) for address in addresses if address)


def _suspect(stuck: StuckWord, store: Access, writings: list[Writing], is_related: bool) -> SuspectStore | None:
    certain = [writing for writing in writings if writing.certain and writing.possible.any()]
    if not certain and not is_related:
        return None
    suspect = SuspectStore(**vars(code_at(stuck.word.roster.launch, stuck.word.kernel, store.site)))
    suspect.ctas = sorted({cta for writing in certain for cta in writing.ctas(writing.possible)})
    suspect.hits = bool(certain) if certain or all(writing.certain for writing in writings) else None
    suspect.after_wait, suspect.separated = _order(stuck, store)
    return suspect


def _order(stuck: StuckWord, store: Access) -> tuple[bool, bool]:
    """Whether it comes after the wait, and whether something keeps it apart from the increments."""
    kernel, spin, wait = stuck.word.kernel, stuck.word.first.spin, stuck.word.poll.access.site
    after_wait = kernel.leads_to(wait, store.site)
    increments = [at.access.site for at in (stuck.tally.increments if stuck.tally else ()) if at.kernel is kernel]
    first, second = (wait, store.site) if after_wait else (store.site, min([*increments, wait]))
    by_the_last = is_left_to_the_last(kernel, store, since=wait if after_wait else None)
    return after_wait, by_the_last or sync_between(kernel, first, second, spin) is not None
