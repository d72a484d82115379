"""The two ways to look at a job whose alarm has rung."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.progress import compare
from hangscope._live.debugger import capture_process
from hangscope._live.many import Captured, Say, capture_each, snapshot_name
from hangscope._live.pipe import COST
from hangscope._live.pipe_dump import DumpOptions, dump_together
from hangscope._live.processes import Process
from hangscope._snapshot.model import Snapshot
from hangscope._watch.alarm import Alarm
from hangscope._watch.load import Load, gpu_load

_LONGEST_GAP_SECONDS = 10
_AT_ONCE = 4
_MORE_TIMEOUTS_FOR_A_DUMP = 2


class Outcome(Enum):
    CLEARED = auto()
    UNCONFIRMED = auto()
    STALLED = auto()


@dataclass
class Look:
    outcome: Outcome
    reason: str
    captures: list[Captured] = field(default_factory=list)  # oldest first
    stuck: list[Process] = field(default_factory=list)


@dataclass
class Scene:
    alarm: Alarm
    stop: threading.Event
    say: Say
    signals_held: Callable[[], AbstractContextManager[object]]
    deadline: float
    kernel_log: Path | None


@dataclass
class DebuggerRoute:
    cuda_gdb: Path | None

    def look(self, scene: Scene, processes: Sequence[Process], stall: Path) -> Look:
        first = self._capture(scene, processes, stall, "first")
        if not any(each.snapshot and each.snapshot.gpu_state != "unknown" for each in first):
            return Look(Outcome.UNCONFIRMED, "the GPU's state could not be captured", first)
        if scene.stop.wait(min(scene.alarm.timeout, _LONGEST_GAP_SECONDS)):
            return Look(Outcome.UNCONFIRMED, "the watch ended before a second capture", first)
        second = self._capture(scene, processes, stall, "second")
        # What a capture missed would pass for progress.
        if scene.stop.is_set():
            return Look(Outcome.UNCONFIRMED, "the watch ended during the second capture", first + second)
        if not all(process.is_alive() for process in processes):
            return Look(Outcome.UNCONFIRMED, "a process exited before the second capture was over", first + second)
        moved: list[Snapshot] = []
        still: dict[Process, Snapshot] = {}
        for earlier, later in zip(first, second, strict=True):
            if earlier.snapshot and later.snapshot and _is_whole(earlier.snapshot) and _is_whole(later.snapshot):
                answer = compare(earlier.snapshot, later.snapshot).moved
                if answer:
                    moved.append(later.snapshot)
                elif answer is False:
                    still[later.process] = later.snapshot
        # The others may be waiting for the process that moved, unless one's own state rules that out.
        if moved and not any(map(_is_proven_stuck, still.values())):
            if any(map(_is_proven_stuck, moved)):
                return Look(Outcome.UNCONFIRMED, "a part of the GPU is stuck, and another moved", first + second)
            return Look(Outcome.CLEARED, "the GPU moved between two captures")
        if still:
            pids = ", ".join(str(process.pid) for process in still)
            return Look(Outcome.STALLED, f"{pids} did not move between two captures", first + second, list(still))
        return Look(Outcome.UNCONFIRMED, "there are no two captures of a kernel to compare", first + second)

    def _capture(self, scene: Scene, processes: Sequence[Process], stall: Path, label: str) -> list[Captured]:
        def capture(pid: int, path: Path) -> Snapshot:
            return capture_process(
                pid,
                path,
                analyse=diagnose,
                cuda_gdb=self.cuda_gdb,
                deadline=scene.deadline,
                kernel_log=scene.kernel_log,
                cancel=scene.stop,
            )

        targets = [(process, stall / snapshot_name(process.pid, label)) for process in processes]
        with scene.signals_held():
            return capture_each(targets, capture, at_once=_AT_ONCE, cancelled=scene.stop)


def _is_whole(snapshot: Snapshot) -> bool:
    return all(grid.complete for grid in snapshot.grids)


def _is_proven_stuck(snapshot: Snapshot) -> bool:
    return any(finding.certainty == "proven" for finding in diagnose(snapshot).findings)


@dataclass
class PipeRoute:
    """A dump ends the job's GPU work and cannot be repeated, so only time and NVML can confirm the stall."""

    variables: Mapping[str, str]
    keep_cores: bool

    def look(self, scene: Scene, processes: Sequence[Process], stall: Path) -> Look:
        alarm = scene.alarm
        if (silent := alarm.silent_for()) < alarm.timeout:
            return Look(Outcome.CLEARED, "the job shows signs of life, and a dump would end its GPU work")
        # Counted from now, since a job that was suspended comes back with a long silence.
        needed = silent + _MORE_TIMEOUTS_FOR_A_DUMP * alarm.timeout
        scene.say(f"The pipe will be fired if the silence reaches {needed:.0f} s. {COST}")
        unbroken = alarm.silence_unbroken()
        while True:
            if (load := gpu_load([process.pid for process in processes])) in (Load.IDLE, Load.WORKING):
                return Look(Outcome.CLEARED, f"the GPU is {load.value}")
            if not unbroken():
                return Look(Outcome.CLEARED, "the job showed a sign of life")
            if silent >= needed:
                break
            if scene.stop.wait(min(alarm.timeout / 4, needed - silent)):
                return Look(Outcome.CLEARED, "the job has ended")
            silent = alarm.silent_for()
        options = DumpOptions(
            diagnose, scene.say, scene.deadline, kernel_log=scene.kernel_log, started_with=self.variables
        )
        targets = [(process, stall / snapshot_name(process.pid)) for process in processes]
        with scene.signals_held():
            captures = dump_together(targets, options, keep_cores=self.keep_cores, go_ahead=unbroken)
        if not captures:
            return Look(Outcome.CLEARED, "the job showed a sign of life")
        if any(each.snapshot for each in captures):
            reason = f"the silence lasted {silent:.0f} s (one dump cannot show whether the GPU moves)"
            return Look(Outcome.STALLED, reason, captures, list(processes))
        return Look(Outcome.UNCONFIRMED, "no dump was read", captures)
