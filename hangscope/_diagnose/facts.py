"""The facts behind a root cause, as plain values for the report. docs/json.md lists them."""

from typing import Any

from hangscope._diagnose.layout import code_at, threads_of
from hangscope._diagnose.party import Party
from hangscope._diagnose.roots import Root
from hangscope._diagnose.syncs import Barrier
from hangscope._diagnose.word import Word
from hangscope._sass import expression as x
from hangscope._sass.describe import describe, describe_address
from hangscope._sass.names import demangle
from hangscope._snapshot.model import WARP_SIZE, flatten

_MOST_LISTED = 16


def facts_of(root: Root, parties: list[Party]) -> dict[str, Any]:
    first = root.words[0].verdict if root.words else root.verdicts[0]
    facts = dict(first.facts if first else {})
    for name in ("exited", "unstarted", "passed_by"):
        if name in facts:
            ctas = {cta for verdict in root.verdicts for cta in verdict.facts.get(name, ())}
            facts[name] = sorted(ctas, key=lambda cta: flatten(cta, root.launch.grid.size))
    if occupancy := facts.get("occupancy"):
        facts["occupancy"] = {
            name: getattr(occupancy, name)
            for name in ("launched", "resident", "sms", "fits", "fits_by", "limited_by", "most_on_an_sm")
        }
        facts["occupancy"]["holders"] = [
            holder._replace(kernel=demangle(holder.kernel))._asdict() for holder in occupancy.holders
        ]
    if "stores" in facts:
        sites = dict.fromkeys((writing.kernel, writing.access.site) for writing in facts["stores"])
        facts["stores"] = [code_at(root.launch, *site) for site in list(sites)[:_MOST_LISTED]]
    if "spins_on" in facts:
        facts["spins_on"] = [threads_of(party) for party in facts["spins_on"][:1]]
    if barriers := facts.pop("barrier_nodes", None):
        needs = (need for mate in barriers[0].mates for need in mate.needs)
        barriers = list(dict.fromkeys(need for need in needs if isinstance(need, Barrier) and not need.is_free))
        facts["barriers"] = [_barrier(barrier) for barrier in sorted(barriers, key=lambda barrier: barrier.number or 0)]
    if party := facts.pop("party", None):
        facts |= _culprit(party)
    facts["cycle"] = bool(first and first.blames) and len(root.ends) > 1
    return facts | (_poll(root.words[0]) if root.words else {}) | _mbarriers(root)


def _poll(word: Word) -> dict[str, Any]:
    program, poll, spin, lane = word.kernel.program, word.poll, word.first.spin, word.first.lane
    increments = [
        writing for writing in (word.arrivals.increments if word.arrivals else ()) if writing.roster is word.roster
    ]
    others = {writing.roster.launch for writing in word.writings if writing.certain} | {
        p.party.launch for p in word.pollings
    }
    limit = lane.integer(spin.bound.limit) if spin.bound and spin.bound.limit else None
    amounts = {
        int(value)
        for w in increments
        if w.values is not None and w.access.operation == "ADD"
        for value in w.values[:64]
    }
    return {
        "address_from": describe_address(program, poll.address),
        "awaited_from": describe(program, poll.awaited.target) if poll.awaited.target and poll.awaited.whole else None,
        "until": describe(program, x.negate(poll.pending), dict.fromkeys(poll.access.results, "value")),
        "increment": code_at(word.roster.launch, increments[0].kernel, increments[0].access.site)
        if increments
        else None,
        "increment_amount": x.signed(amounts.pop(), 8 * increments[0].access.size) if len(amounts) == 1 else None,
        "system_scope": poll.access.system_scope,
        "timeout": {"unit": spin.bound.unit, "limit": limit, "traps": spin.bound.traps} if spin.bound else None,
        "shared_with": sorted(launch.number for launch in others - {word.roster.launch}),
        "peers": _peers(word),
    }


def _peers(word: Word) -> list[dict[str, Any]]:
    """Where the lanes of a CTA each poll a flag of their own, what each finds."""
    poll, roster = word.poll, word.roster
    if not poll.address.flags & x.THREAD or poll.access.space != "global":
        return []
    population, row = roster.population(word.kernel), roster.census.row_of[word.first.party.cta]
    numbers, known = population.everywhere(population.value(poll.address))
    polling = (known[row] & roster.census.unpack(population.may_run(poll.access))[row]).nonzero()[0].tolist()
    goal, read = word.first.goal, word.first.lane.read
    values = (
        (thread, read("global", int(numbers[row, thread]), poll.access.size)) for thread in polling[: 4 * WARP_SIZE]
    )
    return [{"thread": thread, "value": goal.shown(value)} for thread, value in values if value is not None]


def _barrier(barrier: Barrier) -> dict[str, Any]:
    live = sum(mate.threads.bit_count() for mate in barrier.mates)
    return {
        "id": barrier.number,
        "needs": barrier.count or live,
        "waiting": sum(party.threads.bit_count() for party in barrier.waiting),
        "live": live,
        "has_arrivals": bool(barrier.arrive_sites),
        "at": threads_of(barrier.waiting[0]).at,
    }


def _culprit(party: Party) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "cta": party.cta,
        "threads": threads_of(party),
        "exception": party.fault and party.fault.exception,
    }
    facts["instruction"] = facts["threads"].at
    if party.fault and party.fault.error_pc is not None:
        kernel, sites = party.launch.sites_at(party.fault.error_pc)
        facts["instruction"] = code_at(party.launch, kernel, sites[0]) if kernel and sites else None
    facts["exact"] = bool(party.fault and party.fault.error_pc is not None)
    if party.endless and party.position:
        kernel = party.position.kernel
        continues = kernel.continues(party.endless)
        facts["repeats_while"] = None if continues is x.TRUE else describe(kernel.program, continues)
    return facts


def _mbarriers(root: Root) -> dict[str, Any]:
    if root.cause != "mbarrier-stall":
        return {}
    words = sorted(
        root.words, key=lambda word: (flatten(word.first.party.cta, root.launch.grid.size), word.address or 0)
    )
    states = [
        {"cta": word.first.party.cta, "address": word.address, "threads": threads_of(word.first.party)}
        | {name: value for name, value in word.verdict.facts.items() if name != "exited"}
        for word in words[:_MOST_LISTED]
        if word.verdict
    ]
    return {"mbarriers": states}
