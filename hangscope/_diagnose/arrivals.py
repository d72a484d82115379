"""Sets a counter against the increments that have been made to it, and those that are still owed."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.launch import Launch
from hangscope._diagnose.party import Party
from hangscope._diagnose.polling import Polling
from hangscope._diagnose.roster import EXITED, UNSTARTED
from hangscope._diagnose.writers import Writing
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.kernel import Kernel
from hangscope._snapshot.model import Dim3, set_bits


@dataclass
class Arrivals:
    """Amounts are lower bounds, and never negative: a counter that counts down is negated."""

    by_resident: int = 0
    by_exited: int = 0
    by_trailing: int = 0  # exited CTAs after the last resident one, whose exit is the weaker inference
    exact: bool = True  # every increment has a known amount and runs at most once in a thread
    owed_exited: set[Dim3] = field(default_factory=set)
    passed_by: set[Dim3] = field(default_factory=set)  # live, and past the increment without having to make it
    owed_unstarted: set[Dim3] = field(default_factory=set)
    owed_live: dict[Party, None] = field(default_factory=dict)
    owed_by_exited: int = 0
    could_still_come: int = 0  # from unstarted CTAs, and live ones that do not wait here
    increments: list[Writing] = field(default_factory=list)

    @property
    def made(self) -> int:
        return self.by_resident + self.by_exited + self.by_trailing


def count_arrivals(writings: list[Writing], pollings: list[Polling], waited_at: int | None) -> Arrivals:
    """`waited_at` is the waiters' site: increments that a reset separates from it belong to an earlier round."""
    arrivals = Arrivals(increments=[writing for writing in writings if writing.access.increments])
    resets = [writing for writing in writings if not writing.access.increments]
    waiting = {(polling.party.launch, polling.party.cta) for polling in pollings}
    for writing in arrivals.increments:
        if waited_at is None or not _is_earlier_round(writing, resets, arrivals.increments, waited_at):
            _add(arrivals, writing, pollings, waiting)
    return arrivals


def _is_earlier_round(writing: Writing, resets: list[Writing], increments: list[Writing], waited_at: int) -> bool:
    kernel, site = writing.kernel, writing.access.site
    later = [
        other.access.site
        for other in increments
        if other.kernel is kernel and kernel.leads_to(other.access.site, waited_at)
    ]
    return any(
        reset.kernel is kernel
        and kernel.leads_to(site, reset.access.site)
        and kernel.leads_to(reset.access.site, other)
        for reset in resets
        for other in later
    )


def _add(arrivals: Arrivals, writing: Writing, pollings: list[Polling], waiting: set[tuple[Launch, Dim3]]) -> None:
    roster, access, status = writing.roster, writing.access, writing.status
    amounts = _amounts(writing)
    repeats = writing.kernel.flow.block_of[access.site].loop is not None
    arrivals.exact &= amounts is not None and not repeats and writing.certain and roster.census.is_whole
    done = writing.done
    counted = done & writing.certain
    if not writing.certain or repeats:
        counted = counted.astype(np.int64)
        for polling in pollings:  # their own increment has the address of their poll, whatever that is
            if polling.lane.kernel is writing.kernel and (writing.certain or access.address is polling.poll.address):
                own = np.isin(
                    writing.threads, [roster.flat(polling.party.cta, thread) for thread in set_bits(polling.threads)]
                )
                counted[own & done] = 1 + _earlier_turns(writing.kernel, access, polling)
    weights = np.zeros(len(status), np.int64) if amounts is None else amounts
    rows = writing.threads // roster.census.width
    absent = roster.is_absent[rows]
    arrivals.by_resident += int((weights * counted)[~absent].sum())
    arrivals.by_exited += int((weights * counted)[absent & ~roster.trailing[rows]].sum())
    arrivals.by_trailing += int((weights * counted)[absent & roster.trailing[rows]].sum())
    left = (status == EXITED) & (~done | repeats)
    if not roster.occupancy.limited_by:  # nothing shows that the GPU is full, and these would leave at once
        left |= (status == UNSTARTED) & ~writing.possible
    # Threads that left a CTA whose own arrival was made by another thread owe nothing.
    left &= (
        absent
        | ~np.isin(rows, rows[done & (status != EXITED)])
        | (np.bincount(rows[done], minlength=rows.max() + 1)[rows] > 1)
    )
    arrivals.owed_exited.update(writing.ctas(left))
    arrivals.owed_by_exited += int(weights[left].sum())
    ahead = writing.ahead()
    passed_by = (status >= 0) & ~done & ~ahead & ~np.isin(rows, rows[done | ahead])
    arrivals.passed_by.update(writing.ctas(passed_by))
    if writing.certain or not (access.address or x.ZERO).flags & x.LOAD:
        arrivals.owed_unstarted.update(writing.ctas(ahead & (status == UNSTARTED)))
    elsewhere = [
        index
        for index in np.unique(status[ahead]).tolist()
        if index >= 0 and (roster.launch, roster.parties[index].cta) not in waiting
    ]
    arrivals.owed_live.update(dict.fromkeys(roster.parties[index] for index in elsewhere))
    coming = ahead & ((status == UNSTARTED) | np.isin(status, elsewhere))
    arrivals.could_still_come += (
        int(weights[coming].sum()) if amounts is not None and not repeats else 2**62 * bool(coming.any())
    )


def _amounts(writing: Writing) -> NDArray[np.int64] | None:
    if writing.access.operation != "ADD":
        return np.ones(len(writing.threads), np.int64)
    if writing.values is None:
        return None
    amounts = (
        writing.values.astype(np.int64)
        if writing.access.size == 8
        else writing.values.astype(np.uint32).astype(np.int32).astype(np.int64)
    )
    # Adding 2**31 is no step down: cooperative groups flip the top bit with it.
    return np.where(amounts == -(2**31), 2**31, np.abs(amounts))


def _earlier_turns(kernel: Kernel, increment: Access, polling: Polling) -> int:
    """How often the waiter has been round the loop that holds its increment, from any counter that it still has."""
    block = kernel.flow.block_of[increment.site]
    loop, lane, program = block.loop, polling.party.lane(polling.lane.thread.number), kernel.program
    if not loop or not increment.address or increment.address.flags & ~(x.PARAMETER | x.CTA | x.THREAD):
        return 0
    every_turn = x.make("and", program.reaches(loop, block), increment.guard)
    if (
        polling.spin.loop.header not in loop.body
        or every_turn.flags & ~(x.PARAMETER | x.CTA | x.THREAD)
        or lane.integer(every_turn) != 1
    ):
        return 0
    for carried in (
        node for node in x.walk(*lane.holders) if node.op == "carried" and node.detail[0] == loop.header.start
    ):
        terms, offset = x.linear_form(x.subtract(program.next_value(carried, loop), carried))
        if not any(term.flags & ~x.PARAMETER for term in terms):
            step = x.linear_sum(terms, offset)
            stride, start, now = map(lane.integer, (step, program.initial_value(carried), carried))
            if stride and start is not None and now is not None:
                turns, remainder = divmod(x.signed((now - start) & 0xFFFFFFFF), x.signed(stride))
                if turns >= 0 and not remainder:
                    return turns - (not kernel.leads_to(increment.site, polling.poll.access.site)) if turns else 0
    return 0
