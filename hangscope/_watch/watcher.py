"""The watch itself: waits for the alarm, looks, keeps what is worth keeping, and acts."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hangscope._live.debugger import attach_failure
from hangscope._live.many import Captured, explain
from hangscope._live.processes import Process, family, gpu_processes
from hangscope._live.readiness import FAILED, check_ptrace
from hangscope._watch.actions import end_processes, grounds_to_kill, run_command
from hangscope._watch.load import Load, gpu_load
from hangscope._watch.routes import DebuggerRoute, Look, Outcome, PipeRoute, Scene
from hangscope._watch.shelf import Shelf

_LOOKS_IN_A_TIMEOUT = 20
_SHORTEST_TICK_SECONDS, _LONGEST_TICK_SECONDS = 0.05, 2.0


def gpu_users(root: Process) -> list[Process]:
    return gpu_processes(process.pid for process in family(root.pid))


def load_of(root: Process) -> Load:
    pids = [process.pid for process in gpu_users(root)]
    return gpu_load(pids) if pids else Load.IDLE


@dataclass
class Watcher:
    root: Process
    scene: Scene
    route: DebuggerRoute | PipeRoute
    shelf: Shelf
    report: Callable[[Path, list[Captured]], None]
    command: str | None = None
    kill: bool = False

    def run(self) -> None:
        """Returns when told to stop, when the job has ended, or when it has enough captures. Never raises."""
        alarm, say = self.scene.alarm, self.scene.say
        self._warn_of_ptrace()
        tick = min(max(alarm.timeout / _LOOKS_IN_A_TIMEOUT, _SHORTEST_TICK_SECONDS), _LONGEST_TICK_SECONDS)
        while not self.shelf.has_enough and not self.scene.stop.wait(tick) and self.root.is_alive():
            try:
                if (reason := alarm.ringing()) and not self._answer(reason):
                    alarm.back_off()
                    say(f"The job is left running. The next alarm takes {alarm.patience:g} s.")
            except Exception as error:  # nobody is there to start the watch again
                alarm.back_off()
                say(f"No capture: {explain(error)}")

    def _warn_of_ptrace(self) -> None:
        """Now, while somebody is still there to read it."""
        with suppress(OSError, LookupError):
            pid = self.root.pid
            if isinstance(self.route, DebuggerRoute) and check_ptrace(pid).status == FAILED and self.root.is_alive():
                self.scene.say(f"cuda-gdb could not attach to the job as things are. See `hangscope doctor {pid}`.")

    def _answer(self, reason: str) -> bool:
        """Whether it was a stall."""
        say = self.scene.say
        say(f"Alarm: {reason}.")
        if not (processes := gpu_users(self.root)):
            say("No process of the job is seen to use CUDA, so there is nothing to capture.")
            return False
        stall = self.shelf.new_stall()
        say(f"Looking at {', '.join(f'{process.pid} ({process.name})' for process in processes)}.")
        look = self.route.look(self.scene, processes, stall)
        for each in look.captures:
            if each.failure:
                say(f"Could not capture {each.process.pid}: {each.failure}")
            elif each.snapshot and (failure := attach_failure(each.snapshot)):
                say(f"Could not capture the GPU state of {each.process.pid}: {explain(failure)}")
        if look.outcome is Outcome.STALLED:
            self._handle_stall(stall, look)
        elif look.outcome is Outcome.CLEARED or not any(stall.iterdir()):
            self.shelf.discard(stall)
            say(f"{'Cleared' if look.outcome is Outcome.CLEARED else 'Not confirmed'}: {look.reason}.")
        else:
            has_kernel = any(each.snapshot.grids if each.snapshot else each.path.exists() for each in look.captures)
            self.shelf.keep_unconfirmed(stall, has_kernel=has_kernel)
            say(f"Not confirmed: {look.reason}. `hangscope analyze {stall}` shows what was captured.")
        return look.outcome is Outcome.STALLED

    def _handle_stall(self, stall: Path, look: Look) -> None:
        say = self.scene.say
        self.shelf.keep()
        self.scene.alarm.answered()
        say(f"Stalled: {look.reason}. The captures are in {stall}")
        try:
            self.report(stall, look.captures)
        except Exception as error:
            say(f"No report: {explain(error)}")
        if self.command:
            with self.scene.alarm.own_output():
                problem = run_command(self.command, self.root.pid, stall)
            if problem:
                say(f"The --on-stall command {problem}.")
        latest = {each.process: each.snapshot for each in look.captures if each.snapshot and each.process in look.stuck}
        if self.kill and (cause := grounds_to_kill(latest.values())) and self.root.is_alive():
            say(f"Ending the job, as --kill asks: the cause is {cause}.")
            end_processes(family(self.root.pid))
        elif self.kill:
            say("The job is not killed: nothing found rules out that it is only waiting.")
        else:
            say("The job is left as it is.")
