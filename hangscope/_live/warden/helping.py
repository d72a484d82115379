"""The signals that get a cuda-gdb going again when it waits for something that will not come."""

import signal
import time

from hangscope._live.thread_states import ASLEEP, HELD, RUNNING, ThreadState
from hangscope._live.warden import Orders
from hangscope._live.warden.backlog import Backlog
from hangscope._live.warden.course import Course
from hangscope._live.warden.debugger import Debugger
from hangscope._live.warden.phases import Phase
from hangscope._live.warden.signals import signal_process, stop_thread

_WAKE_SECONDS = 0.25
_SILENT_REFUSAL_SECONDS = 0.12  # cuda-gdb lets the target run for 0.1 s before it tries again
_LONGEST_NUDGE_GAP_SECONDS = 3.0
_HALF_STOPPED_SECONDS = 1.0


class Helper:
    def __init__(self, orders: Orders, course: Course, debugger: Debugger) -> None:
        self._orders, self._course, self._debugger = orders, course, debugger
        self._woken_at = self._nudged_at = 0.0
        self._held: list[tuple[int, int]] = []
        self._held_since = 0.0
        self._backlog = Backlog(orders.pid)
        self.drains = 0

    def help(self, threads: list[ThreadState]) -> None:
        self._wake_debugger()
        self._finish_stopping(threads)
        if self._may_be_refused() and any(thread.state != HELD for thread in threads):
            self._nudge()
        if self._course.phase in (Phase.CALLING, Phase.RUNNING) and self._backlog.is_endless(threads):
            self._backlog.drain()
            self.drains += 1

    def _wake_debugger(self) -> None:
        """It can miss the SIGCHLD that announces a stop, and then sleeps with the target frozen."""
        if min(time.monotonic() - self._woken_at, self._course.idle_seconds) < _WAKE_SECONDS:
            return
        self._woken_at = time.monotonic()
        if not self._debugger.is_working():
            self._debugger.send_signal(signal.SIGCHLD)
        elif not self._course.was_ready or self._course.unanswered:  # in a detach, it can spin for ever
            self._course.note_activity()

    def _finish_stopping(self, threads: list[ThreadState]) -> None:
        """cuda-gdb stops each thread with a SIGSTOP, and waits for ever for one that a SIGCONT has discarded."""
        held = [(thread.id, thread.switches) for thread in threads if thread.state == HELD]
        if held != self._held:
            self._held, self._held_since = held, time.monotonic()
        if not held or min(time.monotonic() - self._held_since, self._course.idle_seconds) < _HALF_STOPPED_SECONDS:
            return
        self._held_since = time.monotonic()
        for thread in threads:
            is_missed = thread.state in (RUNNING, ASLEEP) and signal.SIGSTOP not in thread.sent_to_thread
            if is_missed and thread.tracer == self._debugger.pid:
                stop_thread(self._orders.pid, thread.id)

    def _may_be_refused(self) -> bool:
        """Never during the detach, which allows only so many stops."""
        phase = self._course.phase
        if self._course.was_ready:
            return False
        return phase is Phase.REFUSED or (phase is Phase.RUNNING and self._orders.refusals_are_silent)

    def _nudge(self) -> None:
        """In place of cuda-gdb's own signal, which 12.4 loses and later ones go on to deliver. Ours can be lost too."""
        entered_at = self._course.entered_at
        if self._nudged_at < entered_at:
            due = entered_at + (0 if self._course.phase is Phase.REFUSED else _SILENT_REFUSAL_SECONDS)
        else:
            due = self._nudged_at + min(self._nudged_at - entered_at + 0.1, _LONGEST_NUDGE_GAP_SECONDS)
        if time.monotonic() >= due:
            self._nudged_at = time.monotonic()
            signal_process(self._orders.pid, self._orders.nudge)
