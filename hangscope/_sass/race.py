"""Finds a store to a counter that the same kernel raises and waits on, with no grid-wide sync between."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import gcd

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.address import Parts, may_overlap, share_a_base
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._sass.logic import tests_in
from hangscope._sass.spin import Poll, SpinLoop


@dataclass(frozen=True)
class Race:
    """A store that can undo what a poll waits for."""

    store: Access
    increment: Access | None  # None where the word is a flag
    poll: Access


def find_races(kernel: Kernel) -> Iterator[Race]:
    seen = set()
    if not any(write.increments and write.space == "global" for write in kernel.writes):
        return
    for spin in kernel.spin_loops:
        for poll in spin.polls:
            increments = list(_aliases(kernel, poll, lambda write: write.increments))
            for store in _aliases(kernel, poll, _resets) if increments else ():
                if store not in seen and not _unlocks(kernel, store):
                    racing = [found for found in increments if _can_race(kernel, store, found, spin, poll)]
                    if racing:
                        seen.add(store)
                        yield Race(store, racing[0], poll.access)


def sync_between(kernel: Kernel, first: int, second: int, besides: SpinLoop | None) -> SpinLoop | None:
    """A grid-wide barrier on the way from one site to another: an arrival, then a wait on one word for all CTAs."""
    for spin in kernel.spin_loops:
        poll = spin.polls[0]
        if spin is besides or spin.is_counted or poll.access.space != "global" or poll.address.flags & x.CTA:
            continue
        if kernel.leads_to(first, poll.access.site) and kernel.leads_to(poll.access.site, second):
            arrivals = (write.site for write in kernel.writes if write.increments and write.space == "global")
            if any(kernel.leads_to(first, site) and kernel.leads_to(site, poll.access.site) for site in arrivals):
                return spin
    return None


def is_left_to_the_last(kernel: Kernel, store: Access, since: int | None = None) -> bool:
    """Only the thread that draws a certain ticket makes the store: the usual safe way to reset a counter.

    The last to arrive need not be the last to leave, so a ticket drawn before the site `since` does not count.
    """
    return not _tickets(kernel, since).isdisjoint(x.walk(*kernel.conditions_for(store)))


def _tickets(kernel: Kernel, since: int | None = None) -> set[Expr]:
    draws = (write for write in kernel.writes if write.increments and write.results)
    return {draw.results[0] for draw in draws if since is None or kernel.leads_to(since, draw.site)}


def _is_the_only_waiter(kernel: Kernel, spin: SpinLoop, store: Access) -> bool:
    """An index or a ticket picks the CTA that waits, and nothing narrows the choice for the store."""
    tickets = _tickets(kernel)

    def choices(conditions: list[Expr]) -> dict[Expr, bool]:
        tests = (pair for condition in conditions for pair in tests_in(condition).items())
        return {
            test: holds
            for test, holds in tests
            if test.flags & (x.CTA | x.LOAD) == x.CTA or not tickets.isdisjoint(x.walk(test))
        }

    header = spin.loop.header
    entries = kernel.program.edges(header.dominator) if header.dominator else []
    waiter = choices([*kernel.conditions_for(spin.polls[0].access), *(test for to, test in entries if to is header)])
    return (
        any(holds and test.op == "eq" for test, holds in waiter.items())
        and choices(kernel.conditions_for(store)).keys() <= waiter.keys()
    )


def _resets(write: Access) -> bool:
    is_fixed = write.value is not None and not write.value.flags & ~x.PARAMETER
    return is_fixed and (write.kind == "store" or write.operation == "EXCH")


def _unlocks(kernel: Kernel, store: Access) -> bool:
    """It gives back a word that the thread took with a compare-and-swap or an exchange."""
    assert store.address
    freed = kernel.parts(store.address)
    for taker in kernel.program.accesses:
        if taker.operation in ("CAS", "EXCH") and taker.results and taker.address and taker.value is not store.value:
            taken = kernel.parts(taker.address)
            is_same_field = share_a_base(freed, taken) and freed.offset == taken.offset
            is_same_word = is_same_field or taker.address is store.address
            if is_same_word and not taker.only_reads and kernel.leads_to(taker.site, store.site):
                return True
    return False


def _aliases(kernel: Kernel, poll: Poll, wanted: Callable[[Access], bool]) -> Iterator[Access]:
    if poll.access.space != "global":
        return
    polled = kernel.parts(poll.address)
    for write in filter(wanted, kernel.writes):
        if write.space == "global" and write.address:
            written = kernel.parts(write.address)
            if may_overlap(polled, written, write.size) and not _lie_apart(
                polled, poll.access.size, written, write.size
            ):
                yield write


def _lie_apart(first: Parts, first_size: int, second: Parts, second_size: int) -> bool:
    """They are different fields of a record, or in regions of a buffer that different parameters place."""
    stride = gcd(*(x.signed(weight) for parts in (first, second) for weight in parts.index.values()))
    if stride and first_size <= (second.offset - first.offset) % stride <= stride - second_size:
        return True
    # In one region, an index only adds, so a field that lies before an array is not in it.
    for field, size, array in ((first, first_size, second), (second, second_size, first)):
        if field.index.items() < array.index.items() and field.offset + size <= array.offset:
            return True
    starts = [{term for term in parts.index if term.flags == x.PARAMETER} for parts in (first, second)]
    return bool(starts[0] - starts[1] and starts[1] - starts[0])


def _can_race(kernel: Kernel, store: Access, increment: Access, spin: SpinLoop, poll: Poll) -> bool:
    wait = poll.access.site
    if kernel.leads_to(wait, store.site):
        # After the wait, it can only hurt others who arrived and still poll the same round.
        if is_left_to_the_last(kernel, store, since=wait) or _is_the_only_waiter(kernel, spin, store):
            return False
        return kernel.leads_to(increment.site, wait) and not sync_between(kernel, wait, store.site, spin)
    if is_left_to_the_last(kernel, store) or not kernel.leads_to(store.site, increment.site):
        return False
    first_use = wait if kernel.leads_to(wait, increment.site) else increment.site
    return not sync_between(kernel, store.site, first_use, spin)
