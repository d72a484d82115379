"""The watch itself: waits for the alarm, looks, keeps what is worth keeping, and acts."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.debugger import attach_failure
from hangscope._live.many import Captured, explain
from hangscope._live.processes import Process, family, gpu_processes
from hangscope._live.readiness import FAILED, check_ptrace
from hangscope._live.thread_states import is_suspended, seems_suspended
from hangscope._live.workers import job_workers
from hangscope._watch.actions import Response, end_processes, run_command
from hangscope._watch.journal import Journal
from hangscope._watch.load import Load, gpu_load, lacks_utilisation
from hangscope._watch.looks import Look, Outcome, Scene
from hangscope._watch.routes import DebuggerRoute, PipeRoute
from hangscope._watch.shelf import Shelf

_LOOKS_IN_A_TIMEOUT = 20
_SHORTEST_TICK_SECONDS, _LONGEST_TICK_SECONDS = 0.05, 2.0
_OVERSLEPT_SECONDS = 5.0
_MOST_PLAIN_PROCESSES = 64
_SHELLS = ("sh", "bash", "dash", "zsh")


def load_of(root: Process) -> Load:
    pids = [process.pid for process in gpu_processes(process.pid for process in family(root.pid))]
    return gpu_load(pids) if pids else Load.IDLE


def _worth_a_look(root: Process) -> list[Process]:
    """The job's workers or, where nothing marks any as such, its processes."""
    everyone = family(root.pid)
    workers = job_workers(process.pid for process in everyone)
    return workers or [each for each in everyone if each.name not in _SHELLS][:_MOST_PLAIN_PROCESSES] or everyone[:1]


@dataclass
class Watcher:
    root: Process
    scene: Scene
    route: DebuggerRoute | PipeRoute
    shelf: Shelf
    journal: Journal
    report: Callable[[Path, Look], None]
    response: Response
    _is_suspended: bool = False
    # Each tells whether the silence still lasts in which that happened.
    _since_doubt: Callable[[], bool] = field(default=lambda: False)
    _since_page: Callable[[], bool] = field(default=lambda: False)

    def run(self) -> None:
        """Returns when told to stop, when the job has ended, or when it has enough captures. Never raises."""
        self.journal.record("started", timeout=self.scene.alarm.timeout)
        self._warn_early()
        while not self.shelf.has_enough and self._sleep() and self.root.still_runs():
            try:
                self._tick()
            except Exception as error:  # nobody is there to start the watch again
                self.scene.alarm.back_off()
                self.scene.say(f"The watch met an error, and goes on: {explain(error)}")
        self.journal.record("ended")

    def _warn_early(self) -> None:
        """Now, while somebody is still there to read it."""
        say, pid = self.scene.say, self.root.pid
        try:
            self.journal.check()
        except HangscopeError as error:
            say(f"The watch goes on without that file: {error}.")
        with suppress(OSError, LookupError):
            if isinstance(self.route, DebuggerRoute) and check_ptrace(pid).status == FAILED and self.root.still_runs():
                say(f"cuda-gdb could not attach to the job as things are. See `hangscope doctor {pid}`.")
        if lacks_utilisation():
            say("NVML gives no utilisation for a GPU here, as on MIG, so silence alone will decide.")

    def _sleep(self) -> bool:
        """False when told to stop."""
        alarm, began = self.scene.alarm, time.monotonic()
        tick = min(max(alarm.timeout / _LOOKS_IN_A_TIMEOUT, _SHORTEST_TICK_SECONDS), _LONGEST_TICK_SECONDS)
        if self.scene.stop.wait(tick):
            return False
        if time.monotonic() - began > tick + _OVERSLEPT_SECONDS:  # hangscope was suspended, and so was the job
            alarm.restart()
        return True

    def _tick(self) -> None:
        alarm = self.scene.alarm
        self.journal.update(alarm.silent_for(), is_stalled=alarm.is_answered or self._since_page())
        if self._notice_suspension(seems_suspended(self.root.pid)) or not (reason := alarm.ringing()):
            return
        processes = _worth_a_look(self.root)
        if processes and not self._notice_suspension(all(is_suspended(process.pid) for process in processes)):
            self._answer(reason, processes)

    def _notice_suspension(self, is_now: bool) -> bool:
        if is_now:
            self.scene.alarm.restart()
            if not self._is_suspended:
                self.scene.say("The job is suspended, which is no stall. The alarm starts afresh when it is resumed.")
                self.journal.record("suspended")
            self._is_suspended = True
        return is_now

    def _answer(self, reason: str, processes: list[Process]) -> None:
        alarm, say = self.scene.alarm, self.scene.say
        self._is_suspended = False
        say(f"Alarm: {reason}.")
        self.journal.record("alarm", reason=reason)
        try:
            stall = self.shelf.new_stall()
            say(f"Looking at {', '.join(f'{process.pid} ({process.name})' for process in processes)}.")
            look = self.route.look(self.scene, processes, stall)
        except Exception as error:
            say(f"No capture: {explain(error)}")
            stall, look = None, Look(Outcome.UNCONFIRMED, "nothing was captured")
        self._say_failures(look.captures)
        if stall and look.outcome is Outcome.STALLED:
            return self._handle_stall(stall, look)
        if look.outcome is Outcome.CLEARED:
            self._clear(stall, look)
        else:
            self._doubt(stall, look)
        alarm.back_off()
        say(f"The job is left running. The next alarm takes {alarm.patience:g} s.")

    def _say_failures(self, captures: list[Captured]) -> None:
        for each in captures:
            if each.failure:
                self.scene.say(f"Could not capture {each.process.pid}: {each.failure}")
            elif each.snapshot and (failure := attach_failure(each.snapshot)):
                self.scene.say(f"Could not capture the GPU state of {each.process.pid}: {explain(failure)}")

    def _clear(self, stall: Path | None, look: Look) -> None:
        if stall:
            self.shelf.discard(stall)
        self.scene.say(f"Cleared: {look.reason}.")
        self.journal.record(look.outcome.value, reason=look.reason)

    def _doubt(self, stall: Path | None, look: Look) -> None:
        """A stall that cannot be confirmed must still reach somebody, once it has outlasted a second alarm."""
        alarm, say = self.scene.alarm, self.scene.say
        if stall and not any(stall.iterdir()):
            self.shelf.discard(stall)
            stall = None
        pointer = f" `hangscope analyze {stall}` shows what was captured." if stall else ""
        say(f"Not confirmed: {look.reason}.{pointer}")
        self.journal.record(look.outcome.value, reason=look.reason, folder=stall and str(stall))
        has_lasted = self._since_doubt() and not self._since_page() and not self.scene.stop.is_set()
        self._since_doubt = alarm.stall_unbroken()
        if has_lasted and self.root.still_runs():
            self._since_page = self._since_doubt
            say("The job has shown no progress through two alarms.")
            self.journal.record("lasting", silent_seconds=round(alarm.silent_for()), folder=stall and str(stall))
            self._tell_somebody(stall, look)
        elif stall:
            has_kernel = any(each.snapshot.grids if each.snapshot else each.path.exists() for each in look.captures)
            self.shelf.keep_unconfirmed(stall, has_kernel=has_kernel)

    def _handle_stall(self, stall: Path, look: Look) -> None:
        self.shelf.keep()
        self.scene.alarm.answered()
        self.scene.say(f"Stalled: {look.reason}. The captures are in {stall}")
        self.journal.update(self.scene.alarm.silent_for(), is_stalled=True)
        self.journal.record(
            look.outcome.value,
            reason=look.reason,
            folder=str(stall),
            findings=[{"cause": each.cause, "certainty": each.certainty} for each in look.findings if not each.victim],
            suspects=[{"rank": each.rank, "cause": each.cause, "certainty": each.certainty} for each in look.suspects],
        )
        self._tell_somebody(stall, look)
        if (grounds := self.response.grounds_to_kill(look)) and self.root.still_runs():
            self.scene.say(f"Ending the job, {grounds}.")
            self.journal.record("killed", reason=grounds)
            end_processes(family(self.root.pid))
        elif self.response.kill:
            self.scene.say("The job is not killed: it may only be waiting. --kill-any-stall would have ended it.")
        else:
            self.scene.say("The job is left as it is.")

    def _tell_somebody(self, stall: Path | None, look: Look) -> None:
        try:
            if stall and any(each.snapshot for each in look.captures):
                self.report(stall, look)
        except Exception as error:
            self.scene.say(f"No report: {explain(error)}")
        if self.response.command:
            with self.scene.alarm.own_output():
                problem = run_command(self.response.command, self.root.pid, stall, look)
            if problem:
                self.scene.say(f"The --on-stall command {problem}.")
