"""What the warden knows of an attach so far. It learns this from cuda-gdb's output, and acts on nothing."""

import re
import time

from hangscope._live.warden.phases import Phase, next_phase

_RESULT = re.compile(rb"[1-9]\d*\^")  # of one of hangscope's commands, whose tokens have no leading zero
# Only a failed assert can be resumed.
_FATAL_EXCEPTION = re.compile(rb'\*stopped.*(?:signal-name="CUDA_EXCEPTION_(?!12")|exception_name="(?!Warp Assert))')
_STOP_SEEN = re.compile(rb"~.*received signal SIG(?:STOP|TSTP|TTIN|TTOU)")


class Course:
    def __init__(self) -> None:
        self.phase = Phase.STARTING
        self.began_at = self.entered_at = self._active_at = time.monotonic()
        self.was_ready = False
        self.has_faulted = False  # a kernel has
        self.has_seen_a_stop = False  # somebody else has tried to suspend the target
        self.unanswered = 0  # of hangscope's commands

    @property
    def idle_seconds(self) -> float:
        """Since cuda-gdb last changed its phase, answered, or was seen at work."""
        return time.monotonic() - self._active_at

    def note_activity(self) -> None:
        self._active_at = time.monotonic()

    def follow(self, line: bytes) -> None:
        if _RESULT.match(line):
            self.unanswered -= 1
            self.note_activity()
            return
        self.has_faulted |= bool(_FATAL_EXCEPTION.match(line))
        self.has_seen_a_stop |= bool(_STOP_SEEN.match(line))
        self.enter(next_phase(self.phase, line))

    def enter(self, phase: Phase) -> None:
        if phase is self.phase:
            return
        self.phase = phase
        self.entered_at = self._active_at = time.monotonic()
        self.was_ready |= phase is Phase.READY
        if phase is Phase.SEIZING:
            self.began_at = self.entered_at
