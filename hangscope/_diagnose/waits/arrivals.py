"""Sets a counter against the increments that have been made to it, and those that are still owed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.threads.party import Party
from hangscope._diagnose.threads.roster import EXITED, UNSTARTED
from hangscope._diagnose.waits.polling import Polling
from hangscope._diagnose.waits.writers import Writers, Writing
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.flow import loops_around
from hangscope._snapshot.model import Dim3, set_bits

_WITHOUT_LIMIT = 2**62
_FROM_THE_LAUNCH = x.PARAMETER | x.CTA | x.THREAD


@dataclass
class Arrivals:
    """Sums are lower bounds, in the direction in which the waiters need the counter to move."""

    made: int = 0
    by_resident: int = 0
    by_started: int = 0  # leaves out CTAs that are taken to have exited only because the GPU has room
    exact: bool = True  # every increment has a known amount and runs at most once in a thread
    owed_exited: set[Dim3] = field(default_factory=set)
    passed_by: set[Dim3] = field(default_factory=set)  # live, and past the increment without having to make it
    owed_unstarted: set[Dim3] = field(default_factory=set)
    owed_live: dict[Party, None] = field(default_factory=dict)
    owed_by_exited: int = 0
    could_still_come: int = 0  # from unstarted CTAs, and live ones that do not wait here


def count_arrivals(writers: Writers, pollings: Sequence[Polling], direction: int = 1) -> Arrivals:
    """Only the waiters' round counts: not what a reset has cleared, nor what went to another counter of a rotation."""
    arrivals, increments = Arrivals(), writers.increments
    resets = [writing for writing in writers.writings if not writing.access.increments]
    for writing in increments:
        if pollings and _is_earlier_round(writing, resets, increments, pollings[0]):
            continue
        _add_made(arrivals, writing, _times_made(writing, resets, pollings) * direction)
        if writing.direction == direction:
            _add_owed(arrivals, writing, pollings)
    return arrivals


def arrivals_made(writers: Writers) -> int | None:
    """On a counter that nobody waits for; None if nobody adds to it."""
    arrivals = Arrivals()
    for writing in writers.increments:
        _add_made(arrivals, writing, _times_made(writing, [], ()) * writing.direction)
    return arrivals.made if writers.increments else None


def _is_earlier_round(writing: Writing, resets: list[Writing], increments: list[Writing], waiter: Polling) -> bool:
    kernel, wait = writing.kernel, waiter.poll.access.site
    if kernel is not waiter.lane.kernel:
        return False
    later = [other.access.site for other in increments if other.kernel is kernel]
    cleared = (reset.access.site for reset in resets if reset.kernel is kernel)
    between = (site for site in cleared if kernel.leads_to(writing.access.site, site))
    return any(kernel.leads_to(site, other) and kernel.leads_to(other, wait) for site in between for other in later)


def _repeats(writing: Writing) -> bool:
    return writing.kernel.flow.block_of[writing.access.site].loop is not None


def _times_made(writing: Writing, resets: list[Writing], pollings: Sequence[Polling]) -> NDArray[np.int64]:
    """By each thread, at least."""
    access, kernel, roster = writing.access, writing.kernel, writing.roster
    if writing.certain and not _repeats(writing):
        return writing.done.astype(np.int64)
    loops = list(loops_around(kernel.flow.block_of[access.site]))
    cleared = (kernel.flow.block_of[reset.access.site] for reset in resets if reset.kernel is kernel)
    moves_on = bool(access.address and access.address.flags & x.CARRIED)
    starts_afresh = moves_on or any(block in loop.body for block in cleared for loop in loops)
    times = (writing.done & writing.certain & (not starts_afresh)).astype(np.int64)
    for polling in (polling for polling in pollings if polling.lane.launch is roster.launch):
        # A waiter's own increment has the address of its poll, whatever that is.
        is_own = access.address is polling.poll.address or (writing.certain and not moves_on)
        if polling.lane.kernel is not kernel or not is_own:
            continue
        own = np.isin(writing.threads, [roster.flat(polling.cta, thread) for thread in set_bits(polling.threads)])
        if starts_afresh:
            times[own & writing.done] = kernel.leads_to(access.site, polling.poll.access.site)
        else:
            times[own & writing.done] = 1 + _earlier_turns(access, polling)
    return times


def _add_made(arrivals: Arrivals, writing: Writing, times: NDArray[np.int64]) -> None:
    roster, rows = writing.roster, writing.threads // writing.roster.census.width
    arrivals.exact &= (
        writing.amounts is not None and not _repeats(writing) and writing.certain and roster.census.is_whole
    )
    if writing.amounts is not None:
        made = writing.amounts * times
        arrivals.made += int(made.sum())
        arrivals.by_resident += int(made[~roster.is_absent[rows]].sum())
        arrivals.by_started += int(made[~roster.trailing[rows]].sum())


def _add_owed(arrivals: Arrivals, writing: Writing, pollings: Sequence[Polling]) -> None:
    roster, status, done, ahead = writing.roster, writing.status, writing.done, writing.ahead()
    rows, sizes = writing.threads // roster.census.width, None if writing.amounts is None else np.abs(writing.amounts)
    left = _left_without_arriving(writing, rows)
    arrivals.owed_exited.update(writing.ctas(left), _left_before_this_round(writing))
    arrivals.owed_by_exited += 0 if sizes is None else int(sizes[left].sum())
    if (behind := (status >= 0) & ~done & ~ahead).any():
        arrivals.passed_by.update(writing.ctas(behind & ~np.isin(rows, rows[done | ahead])))
    if writing.certain or not (writing.access.address or x.ZERO).flags & x.LOAD:
        arrivals.owed_unstarted.update(writing.ctas(ahead & (status == UNSTARTED)))
    waiting = {polling.cta for polling in pollings if polling.lane.launch is roster.launch}
    elsewhere = [at for at in sorted(set(status[ahead].tolist())) if at >= 0 and roster.parties[at].cta not in waiting]
    arrivals.owed_live.update(dict.fromkeys(roster.parties[index] for index in elsewhere))
    if ahead.any() and (coming := ahead & np.isin(status, [UNSTARTED, *elsewhere])).any():
        arrivals.could_still_come += _WITHOUT_LIMIT if sizes is None or _repeats(writing) else int(sizes[coming].sum())


def _left_before_this_round(writing: Writing) -> list[Dim3]:
    """Of counters that all CTAs use in rotation, a CTA that left early never came to this one."""
    roster, flags = writing.roster, (writing.access.address or x.ZERO).flags
    if flags & (x.CARRIED | x.CTA | x.LOAD) != x.CARRIED:
        return []
    takes_part = roster.population(writing.kernel).would_run(writing.access).any(axis=1)
    return [roster.census.ctas[row] for row in np.flatnonzero(takes_part & roster.has_exited).tolist()]


def _left_without_arriving(writing: Writing, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
    roster, status, done = writing.roster, writing.status, writing.done
    left: NDArray[np.bool_] = (status == EXITED) & (~done | _repeats(writing))
    if not roster.occupancy.limited_by:  # nothing shows that the GPU is full, and these would leave at once
        left |= (status == UNSTARTED) & ~writing.possible
    if not left.any():
        return left
    # Threads that left a CTA whose own arrival was made by another thread owe nothing.
    by_many = np.bincount(rows[done], minlength=rows.max() + 1)[rows] > 1
    return left & (roster.is_absent[rows] | ~np.isin(rows, rows[done & (status != EXITED)]) | by_many)


def _earlier_turns(increment: Access, polling: Polling) -> int:
    """How often the waiter has been round the loop that holds its increment, from any counter that it still has."""
    kernel, lane = polling.lane.kernel, polling.lane.as_captured()
    block, program = kernel.flow.block_of[increment.site], kernel.program
    loop = block.loop
    if not loop or not increment.address or increment.address.flags & ~_FROM_THE_LAUNCH:
        return 0
    every_turn = x.make("and", program.reaches(loop, block), increment.guard)
    if (
        polling.spin.loop.header not in loop.body
        or every_turn.flags & ~_FROM_THE_LAUNCH
        or not lane.integer(every_turn)
    ):
        return 0
    for carried in (n for n in x.walk(*lane.holders) if n.op == "carried" and n.detail[0] == loop.header.start):
        step = x.linear_sum(*x.linear_form(x.subtract(program.next_value(carried, loop), carried)))
        if step.flags & ~x.PARAMETER:
            continue
        stride, start, now = map(lane.integer, (step, program.initial_value(carried), carried))
        if stride and start is not None and now is not None:
            turns, remainder = divmod(x.signed((now - start) & 0xFFFFFFFF), x.signed(stride))
            if turns >= 0 and not remainder:
                return max(0, turns - (not kernel.leads_to(increment.site, polling.poll.access.site)))
    return 0
