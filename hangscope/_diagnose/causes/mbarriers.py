"""mbarrier-stall, with the barrier's word decoded. Its layout is not documented: see docs/causes.md."""

from hangscope._diagnose.graph import Node
from hangscope._diagnose.roster import EXITED
from hangscope._diagnose.verdict import Verdict
from hangscope._diagnose.word import Word
from hangscope._sass import expression as x

_COUNT = 2**20


def is_mbarrier(word: Word) -> bool:
    """Before sm_90 an mbarrier is polled with a plain load, and told by the arrivals on it."""
    return word.poll.access.kind == "try-wait" or (
        word.poll.access.space == "shared" and word.kernel.has_shared_arrivals and _tests_phase(word)
    )


def _tests_phase(word: Word) -> bool:
    return (
        word.poll.awaited.flips_top_bit
        or any(writing.access.operation == "ARRIVE" for writing in word.writings)
        or not word.poll.awaited.whole
    )


def judge_mbarrier(word: Word) -> Verdict:
    value = None if word.address is None else word.first.lane.read("shared", word.address & ~7, 8)
    facts: dict[str, object] = dict.fromkeys(
        ("phase", "expected_arrivals", "pending_arrivals", "pending_bytes", "awaited_parity")
    )
    if value is not None and word.poll.access.kind == "try-wait":
        facts |= {"expected_arrivals": -(value >> 1) % _COUNT, "pending_arrivals": -(value >> 43) % _COUNT}
        facts |= {"phase": value >> 63, "pending_bytes": abs(x.signed(value >> 21 & 2**21 - 1, 21))}
    elif value is not None:
        facts |= {"phase": value >> 63, "expected_arrivals": -value % 2**30, "pending_arrivals": -(value >> 32) % 2**31}
    if word.poll.access.kind == "try-wait":
        facts["awaited_parity"] = word.reading.goal.parity
    facts["exited"] = {cta for writing in word.writings for cta in writing.ctas(writing.status == EXITED)}
    blamed: list[Node] = [party for party in word.live_rescuers if not party.is_free]
    if not word.roster.launch.complete:
        return Verdict("unexplained-wait", "possible")
    # A copy in flight is not in the capture, so owed bytes are never proof.
    proven = value is not None and facts["pending_arrivals"] and not facts["pending_bytes"] and not blamed
    return Verdict(
        "mbarrier-stall", "proven" if proven else "likely" if value is not None else "possible", facts, blamed
    )
