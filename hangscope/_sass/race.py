"""Finds a store to a counter that the same kernel raises and waits on, with no grid-wide sync between."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.address import may_overlap
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import Poll, SpinLoop


@dataclass(frozen=True)
class Race:
    store: Access
    increment: Access
    poll: Access


def find_races(kernel: Kernel) -> Iterator[Race]:
    seen = set()
    if not any(write.increments and write.space == "global" for write in kernel.writes):
        return
    for spin in kernel.spin_loops:
        for poll in spin.polls:
            increments = list(_aliases(kernel, poll, lambda write: write.increments))
            for store in _aliases(kernel, poll, _resets) if increments else ():
                if store not in seen:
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


def is_left_to_the_last(kernel: Kernel, store: Access) -> bool:
    """Only the thread that draws a certain ticket makes the store: the usual safe way to reset a counter."""
    tickets = {result for write in kernel.writes if write.increments for result in write.results}
    return any(node in tickets for condition in kernel.conditions_for(store) for node in x.walk(condition))


def _resets(write: Access) -> bool:
    is_fixed = write.value is not None and not write.value.flags & ~x.PARAMETER
    return is_fixed and (write.kind == "store" or write.operation == "EXCH")


def _aliases(kernel: Kernel, poll: Poll, wanted: Callable[[Access], bool]) -> Iterator[Access]:
    if poll.access.space == "global":
        for write in filter(wanted, kernel.writes):
            if (
                write.space == "global"
                and write.address
                and may_overlap(kernel.parts(poll.address), kernel.parts(write.address), write.size)
            ):
                yield write


def _can_race(kernel: Kernel, store: Access, increment: Access, spin: SpinLoop, poll: Poll) -> bool:
    if is_left_to_the_last(kernel, store):
        return False
    wait = poll.access.site
    if kernel.leads_to(wait, store.site):
        # After the wait, it can only hurt others who arrived and still poll the same round.
        return kernel.leads_to(increment.site, wait) and not sync_between(kernel, wait, store.site, spin)
    if not kernel.leads_to(store.site, increment.site):
        return False
    first_use = wait if kernel.leads_to(wait, increment.site) else increment.site
    return not sync_between(kernel, store.site, first_use, spin)
