"""Captures a process without ptrace: checks that a dump is safe, fires the driver's pipe, and keeps a snapshot."""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._live.baseline import record_baseline
from hangscope._live.driver import driver_version, ignores_skip_abort
from hangscope._live.dump_file import DumpFinder, has_every_section
from hangscope._live.dump_settings import ENABLE, FILE, FLAGS, SKIP_ABORT, DumpSettings, check_usable, read_settings
from hangscope._live.evidence import gather
from hangscope._live.many import Captured, Say, explain
from hangscope._live.pipe import check_pipe, find_pipe, write_to_pipe
from hangscope._live.processes import Process
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import save_snapshot

_POLL_SECONDS = 0.05
_STEADY_SECONDS = 0.5
_CUT_SHORT_SECONDS = 3.0
# One byte fires driver 580's pipe. vLLM reports that a short write may not do.
_LONG_WRITE, _LONG_WRITE_AFTER_SECONDS = 2**20, 5.0
_BESIDES_MEMORY = 256 * 2**20  # the code, the registers and the snapshot


@dataclass(frozen=True)
class DumpOptions:
    analyse: Callable[[Snapshot], object]
    say: Say
    deadline: float  # for the dump to begin, and then to grow
    allow_abort: bool = False
    started_with: Mapping[str, str] | None = None
    check_disk: bool = True
    pipe: Path | None = None
    kernel_log: Path | None = None
    on_fire: Callable[[], object] = lambda: None


class PipeDump:
    """Making one does all the checks, and leaves the process as it was."""

    def __init__(self, process: Process, path: Path, options: DumpOptions, core: Path | None = None) -> None:
        self.process, self.path, self._options, self._core = process, path, options, core
        self._settings = read_settings(process.pid, options.started_with)
        self.pipe = (
            check_pipe(process.pid, options.pipe) if options.pipe else _require_pipe(process.pid, self._settings)
        )
        check_usable(self._settings)
        if not options.allow_abort and (danger := _why_it_may_abort(process.pid, self._settings)):
            raise HangscopeError(danger, "Pass --allow-abort if it may die.")
        for destination in filter(None, (path, core)):
            _check_writable(destination)
        self.finder = DumpFinder(process.pid, self._settings.files)
        if older := self.finder.in_the_way():
            raise HangscopeError(
                f"{FILE} names {older}, which exists", "Move it away, or read the dump from it by hand."
            )
        if not self.finder.folder.is_dir():
            raise HangscopeError(f"the dump would go to {self.finder.folder}, which does not exist", "Create it.")
        self._evidence = gather(process.pid, kernel_log=options.kernel_log)
        self._fired_at = 0.0

    def expected_bytes(self) -> int | None:
        if self._settings.known and "skip_global_memory" in self._settings.flags:
            return _BESIDES_MEMORY
        used = _memory_used(self._evidence["gpus"].get("value", {}).get("devices", []), self.process.pid)
        return None if used is None else used + _BESIDES_MEMORY

    def check_room(self, promised: int = 0) -> int:
        """Returns the bytes that this dump will take. `promised` is what others fired with it will."""
        if not self._options.check_disk:
            return 0
        expected, folder = self.expected_bytes(), self.finder.folder
        free = max(0, shutil.disk_usage(folder).free - promised)
        if (expected or _BESIDES_MEMORY) > free:
            raise HangscopeError(
                f"the dump needs about {(expected or _BESIDES_MEMORY) >> 20:,} MiB, and {folder} has {free >> 20:,}",
                "Make room there. `attach --via pipe --no-disk-check` goes ahead regardless.",
            )
        if expected is None:
            self._options.say(f"NVML cannot tell how large the dump will be; {folder} has {free >> 20:,} MiB free.")
        return expected or _BESIDES_MEMORY

    def fire(self) -> None:
        if not self.process.still_runs():
            raise HangscopeError(f"process {self.process.pid} has exited")
        write_to_pipe(self.pipe, 1)
        self._fired_at = time.time()
        self._options.on_fire()

    def collect(self) -> Snapshot:
        """The core is the only copy of the hang, so it stays wherever anything goes wrong."""
        core = self._await_start()
        with suppress(OSError):
            core.chmod(0o600)
        self._options.say(f"The driver is writing {core}")
        self._await_end(core)
        try:
            snapshot = open_snapshot(core)
            sound = not snapshot.warnings
            snapshot.pid, snapshot.evidence = self.process.pid, self._evidence
            snapshot.captured_at = self._fired_at
            record_baseline(snapshot)
            save_snapshot(snapshot, self.path)
            self._options.analyse(snapshot)
            save_snapshot(snapshot, self.path)
            if self._core:
                shutil.move(core, self._core)
            elif sound:
                core.unlink()
            else:
                self._options.say(f"The core was not read cleanly, so it stays at {core}")
        except Exception as error:
            raise HangscopeError(explain(error), f"The core stays at {core}") from error
        return snapshot

    def _await_start(self) -> Path:
        began, insisted = time.monotonic(), False
        while True:
            alive = self.process.still_runs()
            if core := self.finder.find():
                return core
            waited = time.monotonic() - began
            if not alive or waited > self._options.deadline:
                raise HangscopeError(
                    f"no dump was found in {self.finder.folder} "
                    + (f"within {self._options.deadline:g} s" if alive else f"and process {self.process.pid} is gone"),
                    "The pipe was fired. Look for the dump in the job's output, and pass it to `hangscope analyze`.",
                )
            if waited > _LONG_WRITE_AFTER_SECONDS and not insisted:
                insisted = True
                with suppress(HangscopeError):
                    write_to_pipe(self.pipe, _LONG_WRITE)
            time.sleep(_POLL_SECONDS)

    def _await_end(self, core: Path) -> None:
        """The driver leaves no marker: the file must be closed, steady and whole."""
        size, changed_at = -1, 0.0
        while True:
            if size != (size := core.stat().st_size):
                changed_at = time.monotonic()
            steady = time.monotonic() - changed_at
            closed = steady > _STEADY_SECONDS and not self.finder.is_open(core)
            if closed and (steady > _CUT_SHORT_SECONDS or has_every_section(core)):
                return
            if not closed and steady > max(self._options.deadline, _CUT_SHORT_SECONDS):
                raise HangscopeError(
                    f"the driver has not finished {core}, and wrote nothing for {steady:.0f} s",
                    "The file stays. Pass it to `hangscope analyze` once it is whole.",
                )
            time.sleep(_POLL_SECONDS)


def _why_it_may_abort(pid: int, settings: DumpSettings) -> str | None:
    if not settings.known:
        return f"the dump may kill process {pid}: its environment is wiped, so {SKIP_ABORT} is unknown"
    if SKIP_ABORT not in settings.flags:
        return f"the dump would kill process {pid}: {FLAGS} lacks {SKIP_ABORT}"
    if ignores_skip_abort(version := driver_version(pid)):
        return f"the dump may kill process {pid}: driver {version} is too old for {SKIP_ABORT}"
    return None


def _require_pipe(pid: int, settings: DumpSettings) -> Path:
    if pipe := find_pipe(pid, settings):
        return pipe
    raise HangscopeError(
        f"process {pid} has no core dump pipe that hangscope can see",
        f"It needs {ENABLE}=1 from its start, and the pipe goes after one dump. "
        f"If `ls -l /proc/{pid}/fd` shows it, pass --pipe PATH.",
    )


def _check_writable(path: Path) -> None:
    is_claimed = path.is_file() and not path.stat().st_size  # an empty file only holds the name
    if path.exists() and not is_claimed:
        raise HangscopeError(f"{path} exists", "Choose another name, so that no earlier capture is lost.")
    with atomic_write(path):
        pass
    if not is_claimed:
        path.unlink()


def _memory_used(devices: list[dict[str, Any]], pid: int) -> int | None:
    own = [each["memory_used"] for device in devices for each in device["processes"] or [] if each["pid"] == pid]
    if own and all(own):
        return int(sum(own))
    # In a container NVML gives the host's pids.
    return max((device["memory_used"] for device in devices if device["memory_used"] is not None), default=None)


def dump_together(
    targets: Sequence[tuple[Process, Path]],
    options: DumpOptions,
    *,
    keep_cores: bool = False,
    go_ahead: Callable[[], bool] = lambda: True,
) -> list[Captured]:
    """Fires every pipe before reading any dump, since a launcher ends all ranks when the first one fails."""
    results: dict[Process, Captured] = {}

    @contextmanager
    def alone(process: Process, path: Path) -> Iterator[None]:
        """One process's failure stops no other."""
        try:
            yield
        except Exception as error:
            results[process] = Captured(process, path, failure=explain(error))

    with ExitStack() as stack:
        dumps: list[PipeDump] = []
        promised = 0
        for process, path in targets:
            with alone(process, path):
                dump = PipeDump(process, path, options, path.with_suffix(".nvcudmp") if keep_cores else None)
                stack.callback(dump.finder.close)
                _check_apart(dump, dumps)
                promised += dump.check_room(promised)
                dumps.append(dump)
        if dumps and not go_ahead():
            return []
        for dump in dumps:
            with alone(dump.process, dump.path):
                dump.fire()
        for dump in [each for each in dumps if each.process not in results]:
            with alone(dump.process, dump.path):
                results[dump.process] = Captured(dump.process, dump.path, dump.collect())
    return [results[process] for process, _ in targets]


def _check_apart(dump: PipeDump, others: list[PipeDump]) -> None:
    if any(dump.pipe == other.pipe or dump.finder.template == other.finder.template for other in others):
        raise HangscopeError("another process has the same pipe or core file", "Put %p in their names.")
