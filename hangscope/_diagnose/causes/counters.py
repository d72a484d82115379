"""lost-increment, overshoot, missing-arrival and not-resident, for a word that threads add to."""

from hangscope._diagnose.arrivals import Arrivals, count_arrivals
from hangscope._diagnose.graph import Node
from hangscope._diagnose.verdict import Verdict
from hangscope._diagnose.word import Word

_TOP_BIT = 2**31
_PLAUSIBLE_LEAD = 16  # how far ahead a peer's flag can be, before it is more likely another kind of value


def judge_counter(word: Word) -> Verdict | None:
    gate, reading, goal = word.gate, word.reading, word.reading.goal
    gated = word.counts_at_gate
    arrivals = count_arrivals(word.gate_writings if gated else word.writings, word.pollings, word.poll.access.site)
    if not arrivals.increments:
        return _overshot_flag(word)
    count, needed, in_memory = reading.observed, goal.expected, reading.observed_from == "memory"
    if gated and gate:
        needed, in_memory = gate.needed, True
        count = (
            None
            if gate.address is None
            else word.first.lane.read(gate.increment.space, gate.address, gate.increment.size)
        )
    elif word.poll.awaited.flips_top_bit:
        count, needed = _decode_flipping(word, arrivals)
    elif len(word.goals) > 1:
        needed = min(
            (goal.expected for goal in word.goals if goal.expected is not None and not word.has_passed(goal)),
            default=needed,
        )
    if count is None:
        return None
    word.arrivals = arrivals
    facts = {
        "count": count if gated else goal.shown(count),
        "needed": needed,
        "arrivals": arrivals.made,
        "gate": hex(gate.address or 0) if gated and gate else None,
    }
    short = (
        None if needed is None else (count - needed if word.counts_down else needed - count) % 2 ** min(goal.bits, 64)
    )
    if _is_lost(word, arrivals, count, short, gated):
        solid = in_memory and count < arrivals.made - arrivals.by_trailing and not word.poll.awaited.wraps
        by_waiters = count < arrivals.by_resident
        return Verdict("lost-increment", "proven" if solid else "likely", facts | {"by_waiters": by_waiters})
    if (needed is not None and count >= needed) if gated else any(map(word.has_passed, word.goals)):
        trusted = {"memory": "proven", "register": "likely"}.get(reading.observed_from or "", "possible")
        return Verdict("overshoot", "likely" if gated else trusted, facts)
    return _judge_shortfall(word, arrivals, facts | {"short": short}, in_memory and count == arrivals.made)


def _is_lost(word: Word, arrivals: Arrivals, count: int, short: int | None, gated: bool) -> bool:
    if word.counts_down or any(writing.access.operation == "DEC" for writing in arrivals.increments):
        return False
    if word.poll.awaited.wraps and short is not None and short == arrivals.owed_by_exited + arrivals.could_still_come:
        return False  # it started near the top and wrapped around
    if gated or word.poll.awaited.flips_top_bit:  # these start afresh each round, so only this round's waiters count
        return count < min(arrivals.by_resident, len(word.waiting_ctas)) or (
            arrivals.exact and count < arrivals.by_resident
        )
    for writing in arrivals.increments:
        if writing.access.operation == "INC" and (writing.values is None or arrivals.made > writing.values.min()):
            return False  # atomicInc goes back to zero by itself
    # CTAs after the last resident one that would explain the count by never having started are not taken as exited.
    return count < arrivals.made and not (arrivals.by_trailing and 0 < count == arrivals.made - arrivals.by_trailing)


def _decode_flipping(word: Word, arrivals: Arrivals) -> tuple[int | None, int | None]:
    """One CTA adds 2**31 less the others' number and they add 1, so the last arrival flips the top bit."""
    observed, ctas = word.reading.observed, word.roster.occupancy.launched
    arrivals.by_resident, arrivals.by_exited, arrivals.by_trailing = len(word.waiting_ctas), 0, 0
    arrivals.could_still_come = len(arrivals.owed_unstarted) + len({party.cta for party in arrivals.owed_live})
    if observed is None:
        return None, ctas
    low = observed % _TOP_BIT
    return (low if low < _TOP_BIT // 2 else low - _TOP_BIT + ctas), ctas


def _overshot_flag(word: Word) -> Verdict | None:
    """A turn number or an epoch that is stored, not added to."""
    passed = [goal for goal in word.goals if word.has_passed(goal)]
    observed = word.reading.observed
    if not passed or observed is None or word.kernel.is_lock(word.poll):
        return None
    numbered = any(writing.values is None or len(set(writing.values.tolist())) > 1 for writing in word.writings)
    near = all(goal.expected and observed - goal.expected <= _PLAUSIBLE_LEAD for goal in passed)
    if not (near or numbered) or (not near and len(word.goals) == 1 and not passed[0].expected):
        return None
    certainty = "likely" if word.reading.observed_from != "earlier-register" else "possible"
    return Verdict(
        "overshoot", certainty, {"count": observed, "needed": passed[0].expected, "arrivals": None, "gate": None}
    )


def _judge_shortfall(word: Word, arrivals: Arrivals, facts: dict[str, object], matches: bool) -> Verdict | None:
    roster, short = word.roster, facts["short"]
    if not roster.launch.complete or word.is_ticket:
        return None
    live: list[Node] = [party for party in arrivals.owed_live if not party.is_free]
    out_of_reach = not arrivals.could_still_come or (isinstance(short, int) and arrivals.could_still_come < short)
    certainty = "proven" if matches and roster.census.is_whole else "likely"
    facts["passed_by"] = arrivals.passed_by if facts["count"] == arrivals.made else set()
    if (arrivals.owed_exited or facts["passed_by"]) and out_of_reach:
        return Verdict("missing-arrival", certainty, facts | {"exited": arrivals.owed_exited})
    if arrivals.owed_unstarted:
        return not_resident(word, arrivals.owed_unstarted, certainty, facts)
    if live:
        return Verdict("missing-signal", "likely", facts, live)
    if any(writing.access.system_scope for writing in arrivals.increments):
        return Verdict("external-wait", "possible", facts)
    if arrivals.by_trailing and facts["count"] != arrivals.made:
        return Verdict("not-resident", "possible", facts | {"unstarted": set(), "occupancy": roster.occupancy})
    return Verdict(
        "missing-arrival", "likely" if facts["count"] == arrivals.made else "possible", facts | {"exited": set()}
    )


def not_resident(word: Word, unstarted: set[tuple[int, int, int]], certainty: str, facts: dict[str, object]) -> Verdict:
    """If the grid would fit but for another that is stuck, that one is to blame."""
    occupancy, launch = word.roster.occupancy, word.roster.launch
    would_fit = bool(occupancy.fits and occupancy.sms and occupancy.launched <= occupancy.fits * occupancy.sms)
    holders = [
        party
        for roster in word.neighbours
        if roster.launch is not launch
        for party in roster.parties
        if not party.is_free
    ]
    certainty = certainty if occupancy.limited_by else "likely"
    return Verdict(
        "not-resident",
        certainty,
        facts | {"unstarted": unstarted, "occupancy": occupancy},
        list(holders) if would_fit else [],
    )
