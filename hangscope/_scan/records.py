"""A kernel's spin loops and races, as the JSON gives them."""

from collections.abc import Iterator
from dataclasses import asdict

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.describe import describe, describe_address, unresolved_in
from hangscope._sass.kernel import Kernel
from hangscope._sass.race import find_races
from hangscope._sass.spin import Poll, SpinLoop
from hangscope._scan.flags import find_flag_races
from hangscope._scan.hoisted import hoisted_polls
from hangscope._scan.model import Record
from hangscope._scan.waits import listed_waits


def spin_loop_records(kernel: Kernel) -> list[Record]:
    """A function is analysed once for each call, and its loop is listed once, with what the other calls wait for."""
    records: dict[tuple[object, ...], Record] = {}
    for spin in listed_waits(kernel):
        header = spin.loop.header
        for poll in spin.polls:
            inner_calls = kernel.flow.block_of[poll.access.site].calls[len(header.calls) :]
            wait = _wait(kernel, poll)
            key = (
                header.instructions[0].function,
                header.instructions[0].offset,
                inner_calls,
                kernel.instruction(poll.access.site),
            )
            if key not in records:
                records[key] = {**_place(kernel, poll.access), **wait, **_loop(kernel, spin, poll), "other_calls": []}
            elif not wait.items() <= records[key].items() and wait not in records[key]["other_calls"]:
                records[key]["other_calls"].append(wait)
    return sorted(records.values(), key=lambda record: (record["function"] != kernel.flow.root.name, record["offset"]))


def hoisted_records(kernel: Kernel) -> list[Record]:
    records = {}
    for spin in hoisted_polls(kernel):
        [poll] = spin.polls
        record = {**_place(kernel, poll.access), **_wait(kernel, poll), **_loop(kernel, spin, poll), "other_calls": []}
        records[record["function"], record["offset"]] = record | {"kind": "hoisted"}
    return list(records.values())


def race_records(kernel: Kernel) -> Iterator[Record]:
    counters = list(find_races(kernel))
    stores = {race.store for race in counters}
    flags = [race for race in find_flag_races(kernel, listed_waits(kernel)) if race.store not in stores]
    for race in counters + flags:
        assert race.poll.address
        yield {
            **_place(kernel, race.store),
            "kind": "counter" if race.increment else "flag",
            "address": describe_address(kernel.program, race.poll.address),
            "increment": race.increment and _place(kernel, race.increment),
            "poll": _place(kernel, race.poll),
            "after_wait": kernel.leads_to(race.poll.site, race.store.site),
        }


def _place(kernel: Kernel, access: Access) -> Record:
    instruction = kernel.instruction(access.site)
    return {
        "offset": instruction.offset,
        "function": instruction.function,
        "instruction": instruction.text,
        "lines": [asdict(line) for line in instruction.source],
    }


def _wait(kernel: Kernel, poll: Poll) -> Record:
    program, awaited, results = kernel.program, poll.awaited, poll.access.results
    target = awaited.target and describe(program, awaited.target)
    if poll.access.kind == "try-wait":
        until = f"the phase of parity {target} completes"
    elif awaited.flips_top_bit:
        until = "the top bit of value flips"
    elif awaited.whole:
        until = f"value {awaited.relation} {target}"
    else:
        names = {result: f"value[{word}]" for word, result in enumerate(results)} | {results[0]: "value"}
        until = describe(program, x.negate(poll.pending), names)
    unresolved = unresolved_in(program, poll.address) | unresolved_in(program, poll.pending)
    return {
        "address": describe_address(program, poll.address),
        "relation": awaited.relation if awaited.whole else None,
        "awaited": target if awaited.whole or poll.access.kind == "try-wait" else None,
        "until": until,
        "resolved": not unresolved,
        "unresolved": sorted(unresolved),
    }


def _loop(kernel: Kernel, spin: SpinLoop, poll: Poll) -> Record:
    wait = poll.access.site
    increments = (write for write in kernel.writes if write.increments and write.address is poll.address)
    increment = next((write for write in increments if kernel.leads_to(write.site, wait)), None)
    return {
        "kind": _kind(kernel, poll),
        "space": poll.access.space,
        "size": poll.access.size,
        "loop_offset": spin.loop.header.instructions[0].offset,
        "after_increment": increment and kernel.instruction(increment.site).offset,
        "timeout": spin.bound and ("traps" if spin.bound.traps else "gives up"),
        "abort_checks": [describe_address(kernel.program, check.address) for check in spin.abort_checks],
    }


def _kind(kernel: Kernel, poll: Poll) -> str:
    if poll.access.kind == "try-wait":
        return "mbarrier"
    return "lock" if kernel.is_lock(poll) else "poll"
