"""The causes and certainties, and what each cause permits."""

from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Protocol


class Name(str, Enum):
    """A member is its text, in JSON, in templates and in comparisons."""

    def __str__(self) -> str:
        return str(self.value)


class Certainty(Name):
    """Strongest first."""

    PROVEN = "proven"
    LIKELY = "likely"
    POSSIBLE = "possible"


class Cause(Name):
    """Each has a module in `causes` and a template in `templates/causes`."""

    LOST_INCREMENT = "lost-increment"
    OVERSHOOT = "overshoot"
    MISSING_ARRIVAL = "missing-arrival"
    NOT_RESIDENT = "not-resident"
    ABANDONED_LOCK = "abandoned-lock"
    MISSING_SIGNAL = "missing-signal"
    EXTERNAL_WAIT = "external-wait"
    BARRIER_MISMATCH = "barrier-mismatch"
    MBARRIER_STALL = "mbarrier-stall"
    ALLOCATION_STALL = "allocation-stall"
    WARP_DIVERGENCE = "warp-divergence"
    FAULT = "fault"
    ENDLESS_LOOP = "endless-loop"
    UNEXPLAINED_WAIT = "unexplained-wait"


@dataclass(frozen=True)
class Policy:
    """How a cause is treated. The defaults hold for one that is not in the table."""

    permits_kill: bool = False
    precedence: int = 0  # where threads wait on several roots, they belong to the lowest
    may_be_healthy: bool = False  # a working job looks like this for a while
    is_recorded: bool = False  # the hardware says so, whatever other threads still do


_POLICIES = {
    Cause.FAULT: Policy(permits_kill=True, precedence=-1, is_recorded=True),
    Cause.LOST_INCREMENT: Policy(permits_kill=True),
    Cause.OVERSHOOT: Policy(permits_kill=True),
    Cause.MISSING_ARRIVAL: Policy(permits_kill=True),
    Cause.NOT_RESIDENT: Policy(permits_kill=True),
    Cause.ABANDONED_LOCK: Policy(permits_kill=True),
    Cause.MISSING_SIGNAL: Policy(permits_kill=True),
    Cause.BARRIER_MISMATCH: Policy(permits_kill=True),
    Cause.MBARRIER_STALL: Policy(permits_kill=True),
    Cause.WARP_DIVERGENCE: Policy(permits_kill=True),
    Cause.ENDLESS_LOOP: Policy(permits_kill=True),
    Cause.EXTERNAL_WAIT: Policy(precedence=1, may_be_healthy=True),
    Cause.UNEXPLAINED_WAIT: Policy(precedence=2, may_be_healthy=True),
}


def policy_of(cause: Cause) -> Policy:
    return _POLICIES.get(cause, Policy())


@cache
def rank_of(cause: Cause) -> tuple[int, int]:
    """The order of findings."""
    return policy_of(cause).precedence, list(Cause).index(cause)


class Premise(Name):
    """What `proven` needs. A finding lists those that it lacks, and `certainty` says what each lack costs."""

    NOBODY_WORKING = "nobody-working"
    NO_OUTSIDE_WRITER = "no-outside-writer"
    WHOLE_GRID = "whole-grid"
    THREADS_AND_ADDRESS = "threads-and-address"
    VALUE_IN_MEMORY = "value-in-memory"
    VALUE_POLLED = "value-polled"
    WAIT_CONFIRMED = "wait-confirmed"
    WORD_AT_REST = "word-at-rest"
    NO_TIMEOUT = "no-timeout"
    ABSENT_CTAS_KNOWN = "absent-ctas-known"
    GPU_IS_FULL = "gpu-is-full"
    COUNT_ADDS_UP = "count-adds-up"
    DEBTOR_KNOWN = "debtor-known"
    NO_COPY_IN_FLIGHT = "no-copy-in-flight"
    SYNC_STATE_KNOWN = "sync-state-known"
    NOT_JUST_RELEASED = "not-just-released"
    EXCEPTION_RECORDED = "exception-recorded"
    EXACT_ARITHMETIC = "exact-arithmetic"
    POOL_KNOWN = "pool-known"
    OWN_CAUSE = "own-cause"
    STUCK_WHEN_CAPTURED = "stuck-when-captured"
    NOTHING_MOVED = "nothing-moved"


class Judged(Protocol):
    """The part of a finding that the policy looks at."""

    cause: Cause
    certainty: Certainty
    lacks: list[Premise]


# A wait for an outside writer, or for its own timeout, stands still in a healthy job too.
_NEEDED_TO_KILL = frozenset({Premise.NO_OUTSIDE_WRITER, Premise.NO_TIMEOUT})
# One capture may fall between a CTA's exit and the start of the next.
_NEEDED_TO_KILL_AT_ONCE = _NEEDED_TO_KILL | {Premise.ABSENT_CTAS_KNOWN}


def permits_kill(finding: Judged, *, stood_still: bool = False) -> bool:
    """Whether a plain --kill may act on it. `stood_still` says that nothing has moved since an earlier capture."""
    needed = _NEEDED_TO_KILL if stood_still else _NEEDED_TO_KILL_AT_ONCE
    return (
        policy_of(finding.cause).permits_kill
        and finding.certainty != Certainty.POSSIBLE
        and needed.isdisjoint(finding.lacks)
    )
