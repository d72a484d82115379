"""Restates the waits of an NCCL kernel as ranks, channels and steps."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hangscope._diagnose.certainty import certainty_of, in_order
from hangscope._diagnose.findings import Finding, KernelState, Threads, Wait
from hangscope._diagnose.libraries.nccl_channel import Channel, Match, has_shared_memory, plausible_channels
from hangscope._diagnose.libraries.nccl_facts import NcclPost, NcclState, NcclWait
from hangscope._diagnose.libraries.nccl_names import Operation, operation_of
from hangscope._diagnose.policy import Cause, Premise
from hangscope._snapshot.model import Dim3, Snapshot, Space


@dataclass
class _CtaReading:
    """What one waiting CTA shows."""

    channel: Channel | None = None
    problem: str | None = None
    protocols: set[str] = field(default_factory=set)  # those that the polled addresses show
    polls: list[Wait] = field(default_factory=list)  # one for each of `waits`
    waits: list[NcclWait] = field(default_factory=list)
    matches: list[Match] = field(default_factory=list)


def restate(snapshot: Snapshot, kernel: KernelState, findings: list[Finding]) -> list[Finding]:
    """One grid's findings, with those that wait on NCCL's connections made into one."""
    polling = [finding for finding in findings if any(map(_is_global, finding.waits))]
    if not polling:
        return findings
    polls = _polls_by_cta(polling)
    operation = _operation(kernel, min(polls))
    grid = polling[0].grid
    readings = [_read_cta(snapshot, Space("shared", grid, cta=cta), kernel, polls[cta]) for cta in sorted(polls)]
    if operation.algorithm == "symmetric" or all(reading.problem == "no-layout" for reading in readings):
        state = NcclState(*operation, problem="no-layout")
        return [replace(finding, nccl=state) if finding in polling else finding for finding in findings]
    return [_merged(polling, operation, readings), *(finding for finding in findings if finding not in polling)]


def _polls_by_cta(findings: list[Finding]) -> dict[Dim3, list[Wait]]:
    polls: dict[Dim3, list[Wait]] = defaultdict(list)
    for finding in findings:
        for wait in filter(_is_global, finding.waits):
            polls[wait.cta].append(wait)
    return polls


def _merged(findings: list[Finding], operation: Operation, readings: list[_CtaReading]) -> Finding:
    lead = next((finding for finding in findings if finding.cause == Cause.EXTERNAL_WAIT), findings[0])
    return replace(
        _as_external_wait(lead),
        ctas=sorted({cta for finding in findings for cta in finding.ctas}),
        waits=[poll for reading in readings for poll in reading.polls],
        counters=None,
        nccl=_state(operation, readings),
    )


def _is_global(wait: Wait) -> bool:
    return wait.space not in ("shared", "local")


def _as_external_wait(finding: Finding) -> Finding:
    """Only the peer or its proxy writes a connection's polled words, whatever stores the code seems to hold.

    The loops count their turns only to space out the checks of the abort flag, and never give up.
    """
    lacks = in_order({*finding.lacks, Premise.NO_OUTSIDE_WRITER} - {Premise.OWN_CAUSE, Premise.NO_TIMEOUT})
    if finding.cause == Cause.EXTERNAL_WAIT:
        return replace(finding, lacks=lacks)
    external = replace(finding, cause=Cause.EXTERNAL_WAIT, certainty=certainty_of(lacks), lacks=lacks)
    return replace(external, victim=False, suspect_stores=[])


def _spinning(kernel: KernelState, cta: Dim3) -> list[Threads]:
    layouts = (layout for layout in kernel.layouts if cta in layout.ctas)
    return [threads for layout in layouts for threads in layout.threads if threads.state == "spin" and threads.at]


def _operation(kernel: KernelState, cta: Dim3) -> Operation:
    """A kernel calls most collectives through a table, so its own name counts only for threads that stand in it."""
    names = [threads.at.function or kernel.kernel for threads in _spinning(kernel, cta) if threads.at]
    return next(filter(None, map(operation_of, names)), Operation(None, None, None))


def _state(operation: Operation, readings: list[_CtaReading]) -> NcclState:
    shown = {protocol for reading in readings for protocol in reading.protocols}
    state = NcclState(*operation)
    state.protocol = shown.pop() if len(shown) == 1 else operation.protocol
    state.waits = [wait for reading in readings for wait in reading.waits]
    state.problem = next((reading.problem for reading in readings if reading.problem), None)
    if channel := next((reading.channel for reading in readings if reading.channel), None):
        state.rank, state.size, state.layout = channel.rank, channel.size, channel.layout.releases
        state.ring = channel.ring()
    state.posted = [post for reading in readings for post in _posts(reading, state.protocol)]
    for reading in readings if state.algorithm == "tree" else ():
        _name_relations(reading)
    return state


def _name_relations(reading: _CtaReading) -> None:
    parent = reading.channel.parent() if reading.channel else None
    for wait in reading.waits:
        if parent is not None and wait.peer is not None:
            wait.relation = "parent" if wait.peer == parent else "child"


def _read_cta(snapshot: Snapshot, shared: Space, kernel: KernelState, polls: list[Wait]) -> _CtaReading:
    if not has_shared_memory(snapshot, shared):
        return _read_code(kernel, polls, _CtaReading(problem="no-shared-memory"))
    addresses = {poll.address for poll in polls if poll.address is not None}
    for channel in plausible_channels(snapshot, shared):
        if channel.has_global_memory:
            if matches := channel.identify(addresses):
                return _read_connections(channel, polls, matches)
        elif channel.has_ring:
            return _read_code(kernel, polls, _CtaReading(channel, "no-global-memory"))
    return _CtaReading(problem="no-layout", polls=polls[:1], waits=[NcclWait(None, None, None)])


def _read_connections(channel: Channel, polls: list[Wait], matches: dict[int, Match]) -> _CtaReading:
    """One wait for each connection, however many threads poll it."""
    reading, seen = _CtaReading(channel), set()
    for poll in polls:
        match = None if poll.address is None else matches.get(poll.address)
        if match and match.connection not in seen:
            seen.add(match.connection)
            reading.polls.append(poll)
            reading.matches.append(match)
            reading.waits.append(_wait(channel, poll, match))
            reading.protocols.update(filter(None, [match.protocol]))
    return reading


def _wait(channel: Channel, poll: Wait, match: Match) -> NcclWait:
    connection = match.connection
    wait = NcclWait(channel.number, connection.peer, connection.direction, connection=connection.number)
    if connection.peer >= channel.size:
        wait.peer, wait.via = None, "CollNet" if connection.peer == channel.size else "NVLS"
    elif connection.proxy_fifo:
        wait.via = "proxy"
    if match.word == "line" and (flag := channel.awaited_flag(match)):
        wait.needed_step, wait.seen_step = flag, flag - 1
    elif match.word == "counter":
        wait.needed_step, wait.seen_step = poll.expected, poll.observed
    return wait


def _posts(reading: _CtaReading, protocol: str | None) -> Iterator[NcclPost]:
    channel = reading.channel
    if not channel or reading.problem:
        return
    awaited = {match.connection for match in reading.matches}
    numbers = {connection.number for connection in awaited}
    peers = dict.fromkeys([*channel.neighbours(), *sorted(connection.peer for connection in awaited)])
    for peer in (peer for peer in peers if peer < channel.size):
        for connection in (each for each in channel.connections_to(peer) if each.number in numbers):
            step = channel.posted_step(connection)
            if connection.direction == "send" and protocol in ("LL", "LL128"):
                step = _last_sent(reading, channel.newest_flag(connection, protocol))
            if step is not None:
                yield NcclPost(channel.number, peer, connection.direction, step, connection.number)


def _last_sent(reading: _CtaReading, newest_flag: int | None) -> int | None:
    """Threads pass lines on as they come, so a step that has arrived in part has been sent in part."""
    assert reading.channel
    if not newest_flag:
        return None
    for match, wait in zip(reading.matches, reading.waits, strict=True):
        if match.word == "line" and match.protocol and wait.needed_step:
            arrived = reading.channel.newest_flag(match.connection, match.protocol)
            if arrived is None or arrived >= wait.needed_step:
                return newest_flag - 1
    return newest_flag


def _read_code(kernel: KernelState, polls: list[Wait], reading: _CtaReading) -> _CtaReading:
    """Without the connections, only the code shows the direction, and only a ring shows the peer."""
    cta, channel = polls[0].cta, reading.channel
    operation = _operation(kernel, cta)
    for threads in _spinning(kernel, cta):
        poll = next((poll for poll in polls if threads.at and poll.offset == threads.at.offset), polls[0])
        for direction in _directions(operation, threads):
            wait = NcclWait(channel.number if channel else None, None, direction)
            if channel and direction and operation.algorithm == "ring":
                wait.peer = channel.previous if direction == "receive" else channel.next
            if wait not in reading.waits:
                reading.waits.append(wait)
                reading.polls.append(poll)
    reading.polls = reading.polls or polls[:1]
    return reading


def _directions(operation: Operation, threads: Threads) -> list[str | None]:
    assert threads.at
    if ".128" in threads.at.instruction:  # a line of LL or LL128, with its flag
        return ["receive"]
    if operation.protocol in ("LL", "LL128"):
        return ["send"]
    if operation.algorithm != "ring":
        return [None]
    # In a ring, thread 0 waits for data and one other thread waits for room.
    first, last = threads.threads[0][0], threads.threads[-1][1]
    return [direction for direction, waits in (("receive", first == 0), ("send", last > 0)) if waits]
