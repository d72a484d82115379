"""What one stuck obstacle is owed to."""

from dataclasses import dataclass, field
from typing import Any

from hangscope._diagnose.graph import Node

# Where several fit, the first wins.
CAUSES = (
    "lost-increment",
    "overshoot",
    "missing-arrival",
    "not-resident",
    "abandoned-lock",
    "missing-signal",
    "external-wait",
    "barrier-mismatch",
    "mbarrier-stall",
    "warp-divergence",
    "fault",
    "endless-loop",
    "unexplained-wait",
)
CERTAINTIES = ("proven", "likely", "possible")


@dataclass
class Verdict:
    cause: str
    certainty: str
    facts: dict[str, Any] = field(default_factory=dict)
    blames: list[Node] = field(default_factory=list)  # stuck threads that could otherwise end the wait


def weakest(*certainties: str) -> str:
    return max(certainties, key=CERTAINTIES.index)
