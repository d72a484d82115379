"""The two ways to look at a job whose alarm has rung."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event

from hangscope._diagnose.engine import diagnose
from hangscope._live.many import Capture, Captured, capture_each, snapshot_name, with_ras
from hangscope._live.no_pause import capture_without_pause
from hangscope._live.pipe import COST
from hangscope._live.pipe_dump import DumpOptions, dump_together
from hangscope._live.processes import Process, gpu_processes
from hangscope._live.thread_states import is_suspended
from hangscope._live.worker_capture import capture_worker
from hangscope._watch.host_motion import sleeping_threads
from hangscope._watch.load import Load, gpu_load
from hangscope._watch.looks import Look, Outcome, Scene
from hangscope._watch.verdict import after_one_dump, after_two_rounds

_LONGEST_GAP_SECONDS = 10
_SETTLE_SECONDS = 0.1
_AT_ONCE = 4
_MORE_TIMEOUTS_FOR_A_DUMP = 2


def _look_twice(
    scene: Scene, processes: Sequence[Process], stall: Path, capture: Capture, *, gpu_is_idle: bool = False
) -> Look:
    def capture_all(label: str) -> list[Captured]:
        targets = [(process, stall / snapshot_name(process.pid, label)) for process in processes]
        with scene.signals_held():
            each = with_ras(capture, pids)
            return capture_each(targets, each, at_once=_AT_ONCE, cancelled=scene.stop)

    pids = [process.pid for process in processes]
    captures = capture_all("first")
    scene.stop.wait(_SETTLE_SECONDS)  # for the threads that a pause has woken
    sleeping = sleeping_threads(pids)
    if scene.stop.wait(min(scene.alarm.timeout, _LONGEST_GAP_SECONDS)):
        return Look(Outcome.UNCONFIRMED, "the watch ended before a second capture", captures)
    slept_through = {thread for thread, _ in sleeping & sleeping_threads(pids)}
    captures += capture_all("second")
    if scene.stop.is_set():
        return Look(Outcome.UNCONFIRMED, "the watch ended during the second capture", captures)
    if not all(process.still_runs() for process in processes):
        return Look(Outcome.UNCONFIRMED, "a process exited before the second capture was over", captures)
    return after_two_rounds(captures, slept_through, gpu_is_idle=gpu_is_idle)


@dataclass
class DebuggerRoute:
    cuda_gdb: Path | None

    def look(self, scene: Scene, processes: Sequence[Process], stall: Path) -> Look:
        capture = partial(
            capture_worker,
            analyse=diagnose,
            cuda_gdb=self.cuda_gdb,
            deadline=scene.deadline,
            kernel_log=scene.kernel_log,
            cancel=scene.stop,
        )
        return _look_twice(scene, processes, stall, capture)


@dataclass
class PipeRoute:
    """A dump ends the job's GPU work and cannot be repeated, so only time and NVML can confirm the stall."""

    variables: Mapping[str, str]
    keep_cores: bool
    allow_abort: bool

    def look(self, scene: Scene, processes: Sequence[Process], stall: Path) -> Look:
        on_gpus = gpu_processes(process.pid for process in processes)
        load = gpu_load([process.pid for process in on_gpus]) if on_gpus else Load.IDLE
        if load is Load.IDLE:
            capture = partial(capture_without_pause, kernel_log=scene.kernel_log)
            return _look_twice(scene, processes, stall, capture, gpu_is_idle=True)
        if (silent := scene.alarm.silent_for()) < scene.alarm.timeout:
            return Look(Outcome.CLEARED, "the job shows signs of life, and a dump would end its GPU work")
        # Counted from now, since a job that was suspended comes back with a long silence.
        needed = silent + _MORE_TIMEOUTS_FOR_A_DUMP * scene.alarm.timeout
        scene.say(f"The pipe will be fired if the silence reaches {needed:.0f} s. {COST}")
        unbroken = scene.alarm.silence_unbroken()
        if reason := _sign_of_life(scene, on_gpus, load, needed, unbroken):
            return Look(Outcome.CLEARED, reason)
        return self._dump(scene, on_gpus, stall, unbroken)

    def _dump(self, scene: Scene, processes: Sequence[Process], stall: Path, unbroken: Callable[[], bool]) -> Look:
        silent, fired = scene.alarm.silent_for(), Event()
        options = DumpOptions(
            diagnose,
            scene.say,
            scene.deadline,
            allow_abort=self.allow_abort,
            started_with=self.variables,
            kernel_log=scene.kernel_log,
            on_fire=fired.set,
        )
        targets = [(process, stall / snapshot_name(process.pid)) for process in processes]
        with scene.signals_held():
            captures = dump_together(targets, options, keep_cores=self.keep_cores, go_ahead=unbroken)
        if not captures:
            return Look(Outcome.CLEARED, "the job showed a sign of life")
        if not fired.is_set():
            return Look(Outcome.UNCONFIRMED, "no pipe was fired", captures)
        reason = f"the silence lasted {silent:.0f} s (one dump cannot show whether the GPU moves)"
        return after_one_dump(reason, captures)


def _sign_of_life(
    scene: Scene, processes: Sequence[Process], load: Load, needed: float, unbroken: Callable[[], bool]
) -> str | None:
    """Waits until the silence has lasted `needed` seconds. `load` is the GPU's at the start."""
    while True:
        if load in (Load.IDLE, Load.WORKING):
            return f"the GPU is {load.value}"
        if any(is_suspended(process.pid) for process in processes):
            return "a process is suspended"
        if not unbroken():
            return "the job showed a sign of life"
        if (left := needed - scene.alarm.silent_for()) <= 0:
            return None
        if scene.stop.wait(min(scene.alarm.timeout / 4, left)):
            return "the job has ended"
        load = gpu_load([process.pid for process in processes])
