"""The one place where certainty is decided: from the premises that a finding lacks."""

from collections.abc import Collection, Iterable, Mapping

from hangscope._diagnose.policy import Certainty, Premise

# Without one of these, a healthy job can look the same. Without any other premise, a finding is still likely.
_TELL_HUNG_FROM_HEALTHY = frozenset(
    {
        Premise.NO_OUTSIDE_WRITER,
        Premise.THREADS_AND_ADDRESS,
        Premise.VALUE_POLLED,
        Premise.WORD_AT_REST,
        Premise.GPU_IS_FULL,
        Premise.NOT_JUST_RELEASED,
        Premise.POOL_KNOWN,
        Premise.STUCK_WHEN_CAPTURED,
        Premise.NOTHING_MOVED,
    }
)
# A healthy job would have moved on from these by the time of a second capture.
_EASED_BY_STANDING_STILL = frozenset({Premise.NO_OUTSIDE_WRITER, Premise.NOT_JUST_RELEASED, Premise.POOL_KNOWN})


def certainty_of(lacks: Collection[Premise], *, stood_still: bool = False) -> Certainty:
    """`stood_still` says that nothing has moved since an earlier capture."""
    if not lacks:
        return Certainty.PROVEN
    doubts = _TELL_HUNG_FROM_HEALTHY.intersection(lacks) - (_EASED_BY_STANDING_STILL if stood_still else frozenset())
    return Certainty.POSSIBLE if doubts else Certainty.LIKELY


def strongest(instances: Iterable[frozenset[Premise]]) -> frozenset[Premise]:
    """Of several instances of one cause, what the best one lacks: one that is certain settles the cause."""
    return min(instances, key=lambda lacks: (certainty_of(lacks) is Certainty.POSSIBLE, len(lacks)))


def lacking(held: Mapping[Premise, object]) -> frozenset[Premise]:
    """Those of these premises that do not hold."""
    return frozenset(premise for premise, holds in held.items() if not holds)


def in_order(lacks: Collection[Premise]) -> list[Premise]:
    return [premise for premise in Premise if premise in lacks]
