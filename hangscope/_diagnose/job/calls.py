"""Adds the calls that ranks have recorded to the graph, and blames what one call shows by itself."""

import re
from collections import defaultdict

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.groups import Group
from hangscope._diagnose.job.members import Rank
from hangscope._diagnose.job.mismatch import blame_mismatch
from hangscope._diagnose.job.transfers import add_transfers

# A member can leave one of these before all the others have come.
_ROOTED = re.compile(r"broadcast|reduce|gather|scatter|", re.IGNORECASE)
# The ranks of a running job are all at different calls, and each would be compared with every member.
_MOST_CALLS_IN_A_GROUP = 16
_MOST_GUESSES = 64


def add_recorded_calls(graph: Graph) -> None:
    for group in graph.groups:
        add_transfers(graph, group)
        waiters: dict[int, list[Rank]] = defaultdict(list)
        for rank, standing in group.standings.items():
            if first := next((call for call in standing.pending if not call.is_transfer), None):
                waiters[first.number].append(rank)
        for order, number in enumerate(sorted(waiters)):
            wait = _new_wait(group, number, waiters[number])
            if order < _MOST_CALLS_IN_A_GROUP:
                _add_collective(graph, group, wait)
            else:
                wait.is_open = True
                graph.add(wait)
    _add_failed_calls(graph)


def _new_wait(group: Group, number: int, waiters: list[Rank]) -> Wait:
    calls = [call for rank in waiters if (call := group.standings[rank].call(number))]
    call = max(calls, key=lambda call: (bool(call.operation), bool(call.frames)))
    record = waiters[0].facts.records[group.ledger]
    return Wait(
        call, waiters, group.standings[waiters[0]], group.ledger, is_weak=record.is_inferred or not record.is_whole
    )


def _add_collective(graph: Graph, group: Group, wait: Wait) -> None:
    done = _sort_members(group, wait)
    is_mismatched = blame_mismatch(graph, group, wait)
    if wait.waiters[0].facts.records[group.ledger].hides_failures:
        wait.has_failed = bool(done) and bool(wait.blockers)
    else:
        _set_aside_stale(graph, group, wait)
        if done and not is_mismatched and _settle_overtaken(graph, group, wait, done):
            return
    if not wait.blockers and not is_mismatched:
        _look_further(graph, group, wait)
    graph.add(wait)


def _sort_members(group: Group, wait: Wait) -> dict[Rank, int]:
    """Returns the members that have finished the call, with the last that each has finished."""
    assert wait.standing
    number, waiters, done = wait.call.number, set(wait.waiters), {}
    for rank in group.members:
        if rank in waiters:
            head = rank.head(group.ledger)
            if (
                head
                and head[0] is not group.standings[rank]
                and not wait.waiters[0].facts.records[group.ledger].hides_failures
            ):
                wait.queued.append(rank)
        elif (counts := group.counts(rank, wait.standing.local_id)) is None:
            wait.unheard.append(rank)
        elif counts[0] < number:
            wait.absent.append(rank)
        elif counts[1] >= number:
            done[rank] = counts[1]
        else:
            wait.queued.append(rank)
    return done


def _set_aside_stale(graph: Graph, group: Group, wait: Wait) -> None:
    """A record is older than the others if they have finished a call that needed its rank, and that it lacks."""
    assert wait.standing
    passed = max((call.number for call in wait.standing.recent if not _ROOTED.fullmatch(call.operation)), default=0)
    stale = {rank for rank in wait.absent if 0 < (group.counts(rank, wait.standing.local_id) or (0,))[0] < passed}
    wait.queued += [rank for rank in wait.absent if rank in stale]
    wait.absent = [rank for rank in wait.absent if rank not in stale]
    graph.has_moved |= bool(stale)


def _settle_overtaken(graph: Graph, group: Group, wait: Wait, done: dict[Rank, int]) -> bool:
    """Others have finished what these ranks still have pending. Returns whether that settles every one of them."""
    if wait.absent:
        return False
    furthest, number, remaining = max(done.values()), wait.call.number, []
    for rank in wait.waiters:
        standing = group.standings[rank]
        needed_it = furthest >= number + len(standing.pending) + 1 or any(
            call.number <= furthest and not call.is_transfer and not _ROOTED.fullmatch(call.operation)
            for call in standing.pending
        )
        if not needed_it:
            remaining.append(rank)
        elif furthest > (standing.entered or 0) and standing.origin != "watchdog":
            graph.has_moved = True  # they could not have finished what it never called
        elif furthest > number:
            graph.blame(Blame(rank, Cause.GPU_STOPPED, "likely", "overtaken", wait))
        elif len(wait.waiters) <= len(done) and not _may_have_ended_without(wait, rank):
            graph.blame(Blame(rank, Cause.GPU_STOPPED, "possible", "overtaken", wait))
        else:
            remaining.append(rank)
    if remaining and not _ROOTED.fullmatch(wait.call.operation):
        wait.unheard = []  # they took part, or nobody could have finished
    wait.waiters = remaining or wait.waiters
    return not remaining


def _may_have_ended_without(wait: Wait, rank: Rank) -> bool:
    """The others may be of another group that a log does not name, or have had nothing to exchange with this rank."""
    assert wait.standing
    return wait.standing.group.startswith("?") or (wait.call.operation.startswith("all_to_all") and rank in wait.queued)


def _look_further(graph: Graph, group: Group, wait: Wait) -> None:
    """Every member that is known has entered the call."""
    started = {
        rank: call.has_started for rank in wait.waiters if (call := group.standings[rank].call(wait.call.number))
    }
    late = [rank for rank, has_started in started.items() if has_started is False]
    if 0 < len(late) <= len(started) / 2 and any(started.values()):
        for rank in late:
            graph.blame(Blame(rank, Cause.GPU_STOPPED, "likely", "not-started", wait))
    if group.is_complete:
        return
    wait.is_open = bool(group.shortfall) or group.first.origin == "flight-recorder"
    if group.first.origin == "flight-recorder":
        _guess_members(graph, group, wait)


def _guess_members(graph: Graph, group: Group, wait: Wait) -> None:
    """gloo does not list a subgroup's members, and a rank's record shows only the groups that it has used lately."""
    job = graph.job
    if len(group.siblings) > _MOST_GUESSES and not group.shortfall:
        return
    wait.guessed = [rank for rank in job.ranks if rank not in group.standings and _could_belong(rank, group, wait)]
    if wait.guessed or (len(group.siblings) > 1 and not group.shortfall) or job.has_unnumbered:
        return
    unrecorded = [rank for rank in job.ranks if group.ledger not in rank.facts.records]
    wait.unheard = [*unrecorded, *map(job.numbered, job.missing[:_MOST_GUESSES])]
    if not wait.unheard and len(group.siblings) > 1:  # the job must be larger than its dumps show
        wait.unheard = [job.numbered(job.size + extra) for extra in range(group.shortfall)]


def _could_belong(rank: Rank, group: Group, wait: Wait) -> bool:
    record, local_id = rank.facts.records.get(group.ledger), group.first.local_id
    if not record or not record.is_whole:
        return False
    if local_id is not None and local_id in record.unnamed:
        return record.unnamed[local_id][0] < wait.call.number
    return wait.call.number == 1 and all(each.local_id != local_id for each in record.standings.values())


def _add_failed_calls(graph: Graph) -> None:
    """gloo retires a call that fails like one that succeeds, so a rank's last call may be where it was let down."""
    last_calls = {rank: rank.last_call() for rank in graph.job.ranks if _hides_failure(graph, rank)}
    suspected: list[Wait] = []
    for group in graph.groups if last_calls else ():
        number = max(each.entered or 0 for each in group.standings.values())
        enders = [
            rank
            for rank, standing in group.standings.items()
            if (last := last_calls.get(rank)) and last[0] is standing and last[1].number == number
        ]
        if enders:
            suspected += _add_if_failed(graph, group, _new_wait(group, number, enders))
    # With no other sign of trouble, a dump that is missing is only that.
    for wait in suspected if graph.waits else []:
        graph.add(wait)


def _add_if_failed(graph: Graph, group: Group, wait: Wait) -> list[Wait]:
    """Returns it instead if it can have failed only for want of a rank that left no record."""
    went_on = _sort_members(group, wait)
    wait.queued = []
    wait.has_failed = any(each.pending for each in group.standings.values())
    behind = {(group.counts(rank, group.first.local_id) or (0,))[0] for rank in wait.absent}
    if blame_mismatch(graph, group, wait) or behind == {wait.call.number - 1}:
        wait.is_weak = not wait.has_failed
        graph.add(wait)
        return []
    if wait.absent or went_on:
        return []
    if group.shortfall:
        _guess_members(graph, group, wait)
    return [wait] if wait.unheard else []


def _hides_failure(graph: Graph, rank: Rank) -> bool:
    record = rank.facts.records.get("torch")
    return bool(record and record.hides_failures and not graph.waits_of.get(rank))
