"""The warden's loop: it relays, follows the attach, and ends it in the way that its phase allows."""

import json
import signal
import time

from hangscope._live.thread_states import HELD, ThreadState, is_suspended, read_threads
from hangscope._live.warden import NOTICE, Orders, repair
from hangscope._live.warden.course import Course
from hangscope._live.warden.debugger import QUIT_SIGNAL, STRAY_SIGNALS, Debugger
from hangscope._live.warden.helping import Helper
from hangscope._live.warden.phases import Phase
from hangscope._live.warden.pipes import LineReader, Writer, wait_for_any

_TICK_SECONDS = 0.02
_LAST_WORDS_SECONDS = 5.0
# Each is a time for which cuda-gdb has been idle.
_IDLE_AFTER = 1.0
_DROP_SEIZE_AFTER = 2.0
_HANG_UP_AFTER = 6.0  # longer than its own wait for the driver's back end
_TERMINATE_AFTER = 12.0
_GIVE_UP_ON_THE_DRIVER_AFTER = 15.0
_KILL_UNATTACHED_AFTER = 18.0
_KILL_AFTER = 60.0

_PROBE, _DETACH, _SETTING = b"01", b"02", b"03"  # the tokens of the warden's own commands
_STOP_SIGNALS = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


class Keeper:
    def __init__(self, orders: Orders) -> None:
        self._pid, self._leave_at = orders.pid, time.monotonic() + orders.seconds
        self._nudge = signal.Signals(orders.nudge)
        self._was_suspended = self._stop_is_theirs = is_suspended(orders.pid)
        self._commands, self._replies = LineReader(0), Writer(1)
        self._course, self._debugger = Course(), Debugger(orders.debugger)
        self._helper = Helper(orders, self._course, self._debugger)
        self._told: dict[str, object] = {}
        self._when_probed: list[tuple[int, int]] | None = None
        self._is_detaching = False

    def run(self) -> None:
        debugger, looked_at = self._debugger, 0.0
        while not debugger.has_ended:
            wait_for_any([self._commands, debugger.output], [self._replies, debugger.input], _TICK_SECONDS)
            self._relay()
            is_quiet = self._course.phase is Phase.READY and not self._is_leaving
            if not is_quiet and time.monotonic() - looked_at >= _TICK_SECONDS:
                self._look()
                looked_at = time.monotonic()
        self._finish()

    @property
    def _is_leaving(self) -> bool:
        return self._commands.has_ended or time.monotonic() >= self._leave_at

    def _tell(self, name: str, value: object) -> None:
        if self._told.get(name) != value:
            self._told[name] = value
            self._replies.write([f'{NOTICE}{name}="{value}"'.encode()])

    def _relay(self) -> None:
        commands = self._commands.read()
        if self._is_leaving:
            commands = []
        self._course.unanswered += len(commands)
        self._debugger.input.write(commands)
        self._replies.write([])
        for line in self._debugger.output.read():
            self._replies.write([line])
            self._course.follow(line)
            if line.startswith(_PROBE + b"^"):
                self._probe_answered()
            elif line.startswith(_DETACH + b"^error"):
                self._debugger.input.close()  # it tries again as it exits, and tells the driver that it has gone
            self._tell("phase", self._course.phase.value)

    def _look(self) -> None:
        course, threads = self._course, read_threads(self._pid)
        traced = self._traced_among(threads)
        if traced:
            self._stop_is_theirs = self._was_suspended or bool(traced[0].sent_to_process & _STOP_SIGNALS)
        self._helper.help(threads)
        if self._helper.drains:
            self._tell("drains", self._helper.drains)
        if course.phase.may_end_debugger and course.idle_seconds > _IDLE_AFTER:
            self._tell("idle", course.phase.value)
        if course.phase is Phase.GAVE_UP and course.idle_seconds > _GIVE_UP_ON_THE_DRIVER_AFTER:
            self._tell("unanswered", course.phase.value)
        # Not at once: the new program's loader is then passing a breakpoint, and would be left inside it.
        if course.phase is Phase.REPLACED and course.idle_seconds > _IDLE_AFTER:
            self._kill()
        elif course.phase is Phase.SEIZING and not _all_held(threads) and course.idle_seconds > _DROP_SEIZE_AFTER:
            self._tell("unstoppable", " ".join(str(thread.id) for thread in threads if thread.state != HELD))
            self._kill()
        elif not course.was_ready and self._when_probed is None and _all_held(traced):
            self._when_probed = _activity(traced)
            self._debugger.input.write([_PROBE + b"-list-thread-groups"])
        if self._is_leaving:
            self._leave(is_traced=bool(traced))

    def _traced_among(self, threads: list[ThreadState]) -> list[ThreadState]:
        traced = self._debugger.traced_among(threads)
        if traced:
            self._tell("seized", self._course.began_at)
        return traced

    def _probe_answered(self) -> None:
        """No record ends an attach in every version, and from 13.1 cuda-gdb also answers in the midst of one.

        The attach is over if it answers while the target is stopped, and has not run since the question.
        """
        traced = self._traced_among(read_threads(self._pid))
        if _all_held(traced) and _activity(traced) == self._when_probed:
            self._course.enter(Phase.READY)
            self._debugger.input.write([_console(f"handle {self._nudge.name} nostop noprint pass")])  # for the detach
            self._tell("debugger", self._debugger.pid)
        self._when_probed = None

    def _leave(self, *, is_traced: bool) -> None:
        """An attach under way is left to finish, since only a whole one can be undone."""
        course = self._course
        if course.was_ready and not is_traced:
            self._debugger.input.close()
        elif course.was_ready and not self._is_detaching:
            self._detach()
        is_reading = is_traced and course.unanswered > 0  # as for a core, which can take minutes
        if course.phase.may_end_debugger and not is_reading:
            self._insist(is_traced=is_traced)

    def _detach(self) -> None:
        self._is_detaching = True
        self._course.note_activity()
        if self._course.has_faulted:
            # A detach resumes the target, and after a GPU fault cuda-gdb kills it instead. With no symbols for the
            # driver, it lets go of the host side alone.
            self._tell("skipped", "the driver's detach")
            self._debugger.input.write([_console("nosharedlibrary")])
        self._debugger.input.write([_DETACH + b"-target-detach"])

    def _insist(self, *, is_traced: bool) -> None:
        """By degrees. At the end of its input, and at the signal, cuda-gdb still detaches."""
        idle = self._course.idle_seconds
        is_deaf = self._course.phase is Phase.GAVE_UP and not self._course.was_ready
        if idle > _HANG_UP_AFTER:
            self._debugger.input.close()
        if idle > (_IDLE_AFTER if is_deaf else _TERMINATE_AFTER) and "terminated" not in self._told:
            self._tell("terminated", self._course.phase.value)
            self._debugger.send_signal(QUIT_SIGNAL)
        elif idle > (_KILL_AFTER if is_traced else _KILL_UNATTACHED_AFTER):
            self._kill()

    def _kill(self) -> None:
        """Unless it has just moved on, as into a call."""
        entered_at = self._course.entered_at
        self._debugger.freeze()
        self._relay()
        if self._course.entered_at != entered_at:
            return self._debugger.send_signal(signal.SIGCONT)
        self._tell("killed", self._course.phase.value)
        repair.remove_breakpoints(self._pid)  # now, while a thread that reaches one is still only stopped
        self._debugger.send_signal(signal.SIGKILL)
        self._debugger.process.wait()

    def _finish(self) -> None:
        """Only TracerPid shows that the target is free. A script around cuda-gdb may end before it does."""
        course = self._course
        self._debugger.input.close()
        self._relay()
        while self._debugger.traced_among(read_threads(self._pid)):
            time.sleep(_TICK_SECONDS)
            self._relay()
        self._tell("freed", course.entered_at if course.phase is Phase.DETACHED else time.monotonic())
        if course.has_seen_a_stop and not self._helper.drains:  # a drain's SIGSTOPs cannot be told from another's
            self._tell("suspension", "seen")
        if course.phase not in (Phase.STARTING, Phase.DETACHED):
            if not self._stop_is_theirs and repair.cancel_stop(self._pid):
                self._tell("repaired", "stop")
            if repair.remove_breakpoints(self._pid):
                self._tell("repaired", "breakpoints")
        self._debugger.remove_folder()
        self._tell("ended", self._debugger.process.returncode)
        until = time.monotonic() + _LAST_WORDS_SECONDS
        while self._replies.unsent and time.monotonic() < until:
            wait_for_any([], [self._replies], _TICK_SECONDS)
            self._replies.write([])


def _console(command: str) -> bytes:
    return _SETTING + f'-interpreter-exec console "{command}"'.encode()


def _all_held(threads: list[ThreadState]) -> bool:
    return all(thread.state == HELD for thread in threads)


def _activity(threads: list[ThreadState]) -> list[tuple[int, int]]:
    return [(thread.id, thread.switches) for thread in threads]


def main(orders: str) -> None:
    for number in (*STRAY_SIGNALS, QUIT_SIGNAL):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    Keeper(Orders(*json.loads(orders))).run()
