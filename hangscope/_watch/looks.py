"""What a look at a job works with, and what it comes to."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from hangscope._diagnose.findings import Finding
from hangscope._diagnose.job.suspects import Suspect
from hangscope._live.many import Captured, Say
from hangscope._watch.alarm import Alarm


class Outcome(Enum):
    CLEARED = "cleared"
    UNCONFIRMED = "unconfirmed"
    STALLED = "stalled"


@dataclass
class Look:
    outcome: Outcome
    reason: str
    captures: list[Captured] = field(default_factory=list)  # oldest first
    findings: list[Finding] = field(default_factory=list)  # of the processes that did not move
    suspects: list[Suspect] = field(default_factory=list)
    has_cost_the_context: bool = False


@dataclass
class Scene:
    alarm: Alarm
    stop: threading.Event
    say: Say
    signals_held: Callable[[], AbstractContextManager[object]]
    deadline: float
    kernel_log: Path | None
