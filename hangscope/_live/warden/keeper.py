"""The warden's loop: it follows the attach, helps it on, and ends it in the way that its phase allows."""

import json
import os
import re
import signal
import time
from contextlib import suppress

from hangscope._live.thread_states import HELD, ThreadState, is_suspended, read_threads
from hangscope._live.warden import NOTICE, Orders, repair
from hangscope._live.warden.debugger import Debugger
from hangscope._live.warden.phases import Phase, next_phase
from hangscope._live.warden.pipes import LineReader, Writer, wait_for_any

_TICK_SECONDS = 0.02
# Each is a time for which cuda-gdb has been idle in one phase.
_WAKE_AFTER = 0.25
_IDLE_AFTER = 1.0
_DROP_SEIZE_AFTER = 2.0
_HANG_UP_AFTER = 6.0  # longer than its own wait for the driver's back end
_TERMINATE_AFTER = 12.0
_KILL_AFTER = 60.0
_SILENT_REFUSAL_SECONDS = 0.12  # cuda-gdb lets the target run for 0.1 s before it tries again
_LAST_WORDS_SECONDS = 5.0

# hangscope's tokens have no leading zero.
_PROBE, _DETACH, _FORGET_DRIVER = b"01", b"02", b"03"
_RESULT = re.compile(rb"[1-9]\d*\^")
# Only a failed assert can be resumed.
_FATAL_EXCEPTION = re.compile(rb'\*stopped.*(?:signal-name="CUDA_EXCEPTION_(?!12")|exception_name="(?!Warp Assert))')
_STOP_SIGNALS = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_STOP_PASSED_ON = re.compile(rb"received signal SIG(?:STOP|TSTP|TTIN|TTOU)")


class Keeper:
    def __init__(self, orders: Orders) -> None:
        self.orders, self.pid = orders, orders.pid
        self._stop_is_theirs = is_suspended(self.pid)
        self.debugger = Debugger(orders.debugger)
        self.commands, self.replies = LineReader(0), Writer(1)
        self.phase = Phase.STARTING
        self.leave_at = time.monotonic() + orders.seconds
        self._began_at = self._entered_at = self._active_at = self._woken_at = self._looked_at = time.monotonic()
        self._nudge_after = 0.0  # seconds into the phase
        self._told: set[tuple[str, object]] = set()
        self._unanswered = 0  # of hangscope's commands
        self._when_probed: list[tuple[int, int]] | None = None
        self._was_ready = self._is_detaching = self._was_terminated = self._has_faulted = False

    def run(self) -> None:
        while not self.debugger.has_ended:
            wait_for_any([self.commands, self.debugger.output], [self.replies, self.debugger.input], _TICK_SECONDS)
            self._relay()
            if time.monotonic() - self._looked_at >= _TICK_SECONDS:
                self._look()
                self._looked_at = time.monotonic()
        self._relay()
        self._finish()

    @property
    def _is_leaving(self) -> bool:
        return self.commands.has_ended or time.monotonic() >= self.leave_at

    @property
    def _idle_seconds(self) -> float:
        return time.monotonic() - self._active_at

    def _tell(self, name: str, value: object) -> None:
        self.replies.write([f'{NOTICE}{name}="{value}"'.encode()])

    def _tell_once(self, name: str, value: object) -> None:
        if (name, value) not in self._told:
            self._told.add((name, value))
            self._tell(name, value)

    def _enter(self, phase: Phase) -> None:
        if phase is not self.phase:
            self.phase = phase
            self._entered_at = self._active_at = time.monotonic()
            self._nudge_after = 0 if phase is Phase.REFUSED else _SILENT_REFUSAL_SECONDS
            self._tell("phase", phase.value)
            if phase is Phase.SEIZING:
                self._began_at = self._active_at
            if phase is Phase.DETACHED:
                self._tell("freed", time.monotonic())

    def _relay(self) -> None:
        commands = self.commands.read()
        if self._is_leaving:
            commands = []
        self._unanswered += len(commands)
        self.debugger.input.write(commands)
        self.replies.write([])
        for line in self.debugger.output.read():
            self.replies.write([line])
            self._follow(line)

    def _follow(self, line: bytes) -> None:
        if line.startswith(_PROBE + b"^"):
            self._probe_answered()
        elif line.startswith(_DETACH + b"^error"):
            self.debugger.input.close()  # it tries again as it exits, and tells the driver that it has gone
        elif _RESULT.match(line):
            self._unanswered, self._active_at = self._unanswered - 1, time.monotonic()
        elif line.startswith(b"~") and _STOP_PASSED_ON.search(line):
            self._stop_is_theirs = True
            self._tell_once("suspension", "passed on")
        else:
            self._has_faulted |= bool(_FATAL_EXCEPTION.match(line))
            self._enter(next_phase(self.phase, line))

    def _look(self) -> None:
        """One step, chosen by the phase."""
        if self.phase is Phase.READY and not self._is_leaving:
            return
        threads = read_threads(self.pid)
        traced = self.debugger.traced_among(threads)
        self._stop_is_theirs |= any(thread.sent_to_process & _STOP_SIGNALS for thread in threads[:1])
        self._keep_awake()
        self._report(is_traced=bool(traced))
        if self._may_be_refused and not _all_held(threads):
            self._nudge()
        elif self.phase is Phase.SEIZING and not _all_held(threads) and self._idle_seconds > _DROP_SEIZE_AFTER:
            self._tell("unstoppable", " ".join(str(thread.id) for thread in threads if thread.state != HELD))
            self._kill()
        elif not self._was_ready and self._when_probed is None and _all_held(traced):
            self._when_probed = _activity(traced)
            self.debugger.input.write([_PROBE + b"-list-thread-groups"])
        if self._is_leaving:
            self._leave(traced)

    def _report(self, *, is_traced: bool) -> None:
        if is_traced:
            self._tell_once("seized", self._began_at)
        if self.phase.may_end_debugger and self._idle_seconds > _IDLE_AFTER:
            self._tell_once("idle", self.phase.value)

    def _probe_answered(self) -> None:
        """No record ends an attach in every version, and from 13.1 cuda-gdb also answers in the midst of one.

        The attach is over if it answers while the target is stopped, and has not run since the question.
        """
        traced = self.debugger.traced_among(read_threads(self.pid))
        is_settled = _all_held(traced) and _activity(traced) == self._when_probed
        self._when_probed = None
        if is_settled:
            self._was_ready = True
            self._report(is_traced=bool(traced))
            self._tell("debugger", self.debugger.pid)
            self._enter(Phase.READY)

    def _keep_awake(self) -> None:
        """cuda-gdb can miss the SIGCHLD that announces a stop, and then sleeps with the target frozen."""
        now = time.monotonic()
        if now - max(self._woken_at, self._active_at) >= _WAKE_AFTER:
            self._woken_at = now
            if self.debugger.is_working():
                self._active_at = now
            else:
                self.debugger.send_signal(signal.SIGCHLD)

    @property
    def _may_be_refused(self) -> bool:
        """Never during the detach, which allows only so many stops."""
        if self._was_ready:
            return False
        return self.phase is Phase.REFUSED or (self.phase is Phase.RUNNING and self.orders.refusals_are_silent)

    def _nudge(self) -> None:
        """In place of cuda-gdb's own signal, which 12.4 loses and later ones go on to deliver. Ours can be lost too."""
        waited = time.monotonic() - self._entered_at
        if waited >= self._nudge_after:
            self._nudge_after = min(2 * waited + 0.1, waited + 3)
            with suppress(OSError):
                os.kill(self.pid, self.orders.nudge)

    def _leave(self, traced: list[ThreadState]) -> None:
        """An attach under way is left to finish, since only a whole one can be undone. Force comes by degrees."""
        if self._was_ready and not traced:
            self.debugger.input.close()
        elif self._was_ready and not self._is_detaching:
            self._detach()
        # A long command, such as one that writes a core, holds the GPU and will come to an end.
        if not self.phase.may_end_debugger or (traced and self._unanswered > 0):
            return
        if self._idle_seconds > _HANG_UP_AFTER:
            self.debugger.input.close()
        patience = _IDLE_AFTER if self._is_deaf else _TERMINATE_AFTER
        if self._idle_seconds > patience and not self._was_terminated:
            self._was_terminated = True
            self._tell("sent", "SIGTERM")  # at which it still detaches
            self.debugger.send_signal(signal.SIGTERM)
        elif self._idle_seconds > (_KILL_AFTER if traced else _TERMINATE_AFTER + _HANG_UP_AFTER):
            self._kill()

    def _detach(self) -> None:
        self._is_detaching, self._active_at = True, time.monotonic()
        if self._has_faulted:
            # A detach resumes the target, and after a GPU fault cuda-gdb kills it instead. With no symbols for the
            # driver, it lets go of the host side alone.
            self._tell("skipped", "the driver's detach")
            self.debugger.input.write([_FORGET_DRIVER + b'-interpreter-exec console "nosharedlibrary"'])
        self.debugger.input.write([_DETACH + b"-target-detach"])

    @property
    def _is_deaf(self) -> bool:
        return self.phase is Phase.GAVE_UP and not self._was_ready

    def _kill(self) -> None:
        phase = self.phase
        self.debugger.freeze()
        self._relay()
        if self.phase is phase:
            self._tell("sent", "SIGKILL")
            self.debugger.send_signal(signal.SIGKILL)
            self.debugger.process.wait()
        else:
            self.debugger.send_signal(signal.SIGCONT)

    def _finish(self) -> None:
        """Only TracerPid shows that the target is free. A script around cuda-gdb may end before it does."""
        self.debugger.input.close()
        while self.debugger.traced_among(read_threads(self.pid)):
            time.sleep(_TICK_SECONDS)
            self._relay()
        if self.phase not in (Phase.STARTING, Phase.DETACHED):
            self._tell("freed", time.monotonic())
            if not self._stop_is_theirs and repair.cancel_stop(self.pid):
                self._tell("repaired", "stop")
            if repair.remove_breakpoints(self.pid):
                self._tell("repaired", "breakpoints")
        self.debugger.remove_folder()
        self._tell("ended", self.debugger.process.returncode)
        until = time.monotonic() + _LAST_WORDS_SECONDS
        while self.replies.unsent and time.monotonic() < until:
            wait_for_any([], [self.replies], _TICK_SECONDS)
            self.replies.write([])


def _all_held(threads: list[ThreadState]) -> bool:
    return all(thread.state == HELD for thread in threads)


def _activity(threads: list[ThreadState]) -> list[tuple[int, int]]:
    return [(thread.id, thread.switches) for thread in threads]


def main(orders: str) -> None:
    # Schedulers signal every process of a job. Handlers, because cuda-gdb would inherit SIG_IGN and a mask.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    Keeper(Orders(*json.loads(orders))).run()
