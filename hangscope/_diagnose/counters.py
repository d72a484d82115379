"""Recovers the array that a polled counter belongs to, and the stores that can hit it."""

from itertools import groupby

import numpy as np

from hangscope._diagnose.arrivals import count_arrivals
from hangscope._diagnose.findings import CounterRun, Counters, SuspectStore
from hangscope._diagnose.layout import code_at
from hangscope._diagnose.roster import Roster
from hangscope._diagnose.word import Word
from hangscope._diagnose.writers import Writers, Writing
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.address import high_word, share_a_base
from hangscope._sass.describe import describe
from hangscope._sass.kernel import Kernel
from hangscope._sass.race import is_left_to_the_last, sync_between
from hangscope._snapshot.model import GLOBAL

_MAX_COUNTERS = 4096


def counter_addresses(roster: Roster, kernel: Kernel, read: Access) -> list[int]:
    """Every word that some thread of the grid uses through this instruction."""
    population = roster.population(kernel)
    numbers, known = population.everywhere(population.value(read.address or x.ZERO))
    addresses: list[int] = np.unique(numbers[known & roster.census.unpack(population.would_run(read))]).tolist()
    return addresses if len(addresses) <= _MAX_COUNTERS else []


def decode_counters(words: list[Word], writers: Writers) -> Counters | None:
    first = words[0]
    roster, kernel, poll, lane = first.roster, first.kernel, first.poll, first.first.lane
    stuck = {word.address: word for word in words if word.address is not None and word.poll is poll}
    if poll.access.space != "global" or not stuck:
        return None
    addresses = sorted({*stuck, *counter_addresses(roster, kernel, poll.access)})
    stride = int(np.gcd.reduce(np.diff(np.array(addresses, np.uint64)))) if len(addresses) > 1 else poll.access.size
    parts = kernel.parts(poll.address)
    pointer = next(iter(parts.bases)) if len(parts.bases) == 1 else None
    base = lane.integer(x.make("pack", pointer, high_word(pointer) or x.ZERO)) if pointer else None
    scale = stride if all(weight % stride == 0 for weight in parts.index.values()) else 1
    index = x.linear_sum({term: weight // scale for term, weight in parts.index.items()})
    start = addresses[0] if base is None or not 0 <= addresses[0] - base - parts.offset < 2**20 else base + parts.offset
    users = _resident_users(roster, kernel, poll.access)

    def entry(address: int) -> tuple[int | None, int | None, int | None, str]:
        goal = (stuck.get(address) or first).reading.goal
        if word := stuck.get(address):
            return (
                goal.shown(word.reading.observed),
                goal.shown(goal.expected),
                word.arrivals.made if word.arrivals else None,
                "stuck",
            )
        value = roster.launch.snapshot.read_integer(GLOBAL, address, poll.access.size)
        arrivals = count_arrivals(writers.to(roster, kernel, poll.access, address, first.first.party.cta), [], None)
        state = "unknown" if not roster.launch.complete else "in-use" if address in users else "finished"
        return goal.shown(value), None, arrivals.made if arrivals.increments and roster.launch.complete else None, state

    runs = []
    for key, members in groupby(addresses, entry):
        places = [(address - start) // stride for address in members]
        runs.append(CounterRun(places[0], places[-1], *key))
    return Counters(
        base=start,
        base_from=describe(kernel.program, x.add(pointer, x.constant(parts.offset & 0xFFFFFFFF))) if pointer else None,
        index=describe(kernel.program, index) if parts.index and pointer and scale == stride else None,
        stride=stride,
        bits=8 * poll.access.size,
        length=(addresses[-1] - start) // stride + 1,
        runs=runs,
    )


def _resident_users(roster: Roster, kernel: Kernel, read: Access) -> set[int]:
    population = roster.population(kernel)
    numbers, known = population.everywhere(population.value(read.address or x.ZERO))
    return set(
        np.unique(
            numbers[known & roster.census.unpack(population.would_run(read)) & ~roster.has_exited[:, None]]
        ).tolist()
    )


def suspect_stores(words: list[Word]) -> list[SuspectStore]:
    """Writes, other than the increments and polls, that come from the counter's own pointer or hit a stuck counter."""
    first = words[0]
    kernel, roster = first.kernel, first.roster
    hits: dict[Access, list[Writing]] = {}
    counters = {
        (word.gate.increment if word.counts_at_gate and word.gate else word.poll.access)
        for word in words
        if word.kernel is kernel
    }
    for word in words:
        for writing in word.gate_writings if word.counts_at_gate else word.writings:
            if writing.roster is roster and writing.kernel is kernel and not writing.access.increments:
                hits.setdefault(writing.access, []).append(writing)
    bases = [kernel.parts(counter.address) for counter in counters if counter.address and counter.space == "global"]
    suspects = []
    for write in kernel.writes:
        related = (
            write.address
            and write.space == "global"
            and any(share_a_base(base, kernel.parts(write.address)) for base in bases)
        )
        certain = [writing for writing in hits.get(write, ()) if writing.certain and writing.possible.any()]
        if (related and not write.increments) or certain:
            suspect = SuspectStore(**vars(code_at(roster.launch, kernel, write.site)))
            suspect.ctas = sorted({cta for writing in certain for cta in writing.ctas(writing.possible)})
            suspect.hits = (
                True if certain else None if any(not writing.certain for writing in hits.get(write, ())) else False
            )
            suspect.after_wait, suspect.separated = _order(first, write)
            suspects.append(suspect)
    unique = {
        (suspect.function, suspect.offset): suspect
        for suspect in sorted(suspects, key=lambda found: found.hits is True)
    }
    return sorted(
        unique.values(), key=lambda found: (found.hits is False, found.separated, found.hits is None, found.offset)
    )


def _order(word: Word, store: Access) -> tuple[bool, bool]:
    kernel, spin, wait = word.kernel, word.first.spin, word.poll.access.site
    after_wait = kernel.leads_to(wait, store.site)
    increments = [
        writing.access.site
        for writing in (word.arrivals.increments if word.arrivals else ())
        if writing.kernel is kernel
    ]
    first, second = (wait, store.site) if after_wait else (store.site, min([*increments, wait]))
    by_the_last = is_left_to_the_last(kernel, store, since=wait if after_wait else None)
    return after_wait, by_the_last or sync_between(kernel, first, second, spin) is not None
