"""Captures a live process. Whatever goes wrong, the target is released and what was read is saved."""

import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Event, Thread

from hangscope import __version__
from hangscope._errors import HangscopeError
from hangscope._live.baseline import record_baseline
from hangscope._live.debugger import failures, target
from hangscope._live.debugger.attachment import Attachment, Debugger, NoDevicesError
from hangscope._live.debugger.collector import collect
from hangscope._live.debugger.core_dump import CoreRequest
from hangscope._live.debugger.folders import temporary_folder
from hangscope._live.debugger.host_only import settings_without_driver
from hangscope._live.debugger.host_stacks import read_host_stacks
from hangscope._live.debugger.interrupts import deferring_signals
from hangscope._live.debugger.program import find_cuda_gdb, version_of
from hangscope._live.debugger.session import Session
from hangscope._live.evidence import gather
from hangscope._live.thread_states import (
    blocked_threads,
    can_be_stopped_by,
    is_alive,
    is_frozen,
    is_suspended,
    tracer_of,
)
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import save_snapshot

DEFAULT_DEADLINE = 120.0
_BASELINE_SECONDS, _BASELINE_SHARE = 10.0, 1 / 3
_UNFINISHED = "The capture did not finish: this is what had been read when the file was last saved."


def capture_process(
    pid: int,
    path: Path,
    *,
    analyse: Callable[[Snapshot], object],
    cuda_gdb: str | Path | None = None,
    deadline: float = DEFAULT_DEADLINE,
    core: Path | None = None,
    kernel_log: Path | None = None,
    progress: Callable[[str], object] = lambda step: None,
    cancel: Event | None = None,
) -> Snapshot:
    """Saves the snapshot at `path`. What `analyse` reads while the target is paused is saved with it.

    A failed attach still returns a snapshot: its `gpu_state` is "unknown", and `attach_failure` says why.
    HangscopeError means that there is no such process or no cuda-gdb, or that `path` cannot be written.
    `deadline` is in seconds, for all but the detach. Setting `cancel` cuts the capture short. So does a signal,
    in the main thread, and KeyboardInterrupt is then raised once the snapshot is saved.
    """
    target.check_attachable(pid)
    program = find_cuda_gdb(cuda_gdb)
    if core and (core.is_dir() or not core.parent.is_dir() or core.resolve() == path.resolve()):
        raise HangscopeError(f"cannot write the core to {core}", "Name a file of its own, in a folder that exists.")
    progress("Gathering evidence")
    snapshot = Snapshot("attach", time.time(), pid, "unknown", tools={"hangscope": __version__})
    snapshot.evidence = gather(pid, kernel_log=kernel_log)
    snapshot.warn(_UNFINISHED)
    save_snapshot(snapshot, path)  # a path that cannot be written must fail before the target is touched
    capture = _Capture(pid, path, snapshot, program, time.monotonic() + deadline, cancel or Event(), progress)
    with deferring_signals(capture.cancel):
        try:
            capture.run(analyse, core)
        finally:
            snapshot.warnings.remove(_UNFINISHED)
            capture.save_somewhere()
    return snapshot


@dataclass
class _Capture:
    pid: int
    path: Path
    snapshot: Snapshot
    program: Path
    ends_at: float
    cancel: Event
    progress: Callable[[str], object]
    sessions: list[Session] = field(default_factory=list)
    may_attach_again: bool = False  # for the host stacks, which a failed CUDA attach does not give

    def run(self, analyse: Callable[[Snapshot], object], core: Path | None) -> None:
        try:
            try:
                # cuda-gdb loads the symbols of libcuda and libc regardless, and the others are most of the pause.
                self._capture("set auto-solib-add off", analyse, core)
            except NoDevicesError:
                self._capture("set auto-solib-add on", analyse, core)
        except Exception as error:
            failures.record_failure(self.snapshot, _explained(error))
            self._recover_host_stacks()
        if core and self.snapshot.gpu_state != "captured":
            self.snapshot.warn("No GPU core was written, because cuda-gdb was attached to no GPU.")

    @cached_property
    def _debugger(self) -> Debugger:
        self.snapshot.tools["cuda-gdb"] = version = version_of(self.program)
        return Debugger(self.program, version)

    def _capture(self, setting: str, analyse: Callable[[Snapshot], object], core: Path | None) -> None:
        with ExitStack() as after_release, self._attached([setting], calls_driver=True) as attachment:
            session = attachment.session
            self._read_gpus(attachment)
            self._read_host(session)
            with self._optional("The analysis did not finish while the target was paused"):
                self._analyse(session, analyse)
            if core and self.snapshot.gpu_state == "captured":
                with self._optional("No GPU core was written"):
                    self.progress("Writing the GPU core")
                    request = CoreRequest(self.pid, core)
                    request.write(session)
                    after_release.callback(self._deliver, request)

    def _deliver(self, request: CoreRequest) -> None:
        with self._optional("The GPU core was not moved into place"):
            request.deliver()

    def _check_harmless(self, *, calls_driver: bool) -> None:
        """Threads in state D come first, since one of them may hold the lock on the memory map."""
        self.may_attach_again = False
        if is_frozen(self.pid):
            raise failures.suspended(self.pid)
        if blocked := blocked_threads(self.pid):
            raise failures.unstoppable(self.pid, [thread.id for thread in blocked])
        if tracer := tracer_of(self.pid):
            raise failures.already_traced(tracer)
        if calls_driver and target.driver_libraries(self.pid) != []:
            self.may_attach_again = True
            self._check_driver_can_answer()

    def _check_driver_can_answer(self) -> None:
        if is_suspended(self.pid):
            raise failures.suspended(self.pid)
        if self._debugger.attaches_by_call(self.pid) and not can_be_stopped_by(self.pid, signal.SIGURG):
            raise failures.deaf_to_signals()
        if not os.path.isdir((folder := temporary_folder(self.pid)).ours):
            raise HangscopeError(
                f"its TMPDIR, {folder.theirs}, is missing", "Create it: cuda-gdb meets the driver there."
            )

    @contextmanager
    def _attached(self, settings: list[str], *, calls_driver: bool) -> Iterator[Attachment]:
        debugger = self._debugger
        self._check_harmless(calls_driver=calls_driver)
        self.progress("Attaching cuda-gdb")
        attachment = Attachment(debugger, self.pid, settings, self.ends_at, self.cancel)
        self.sessions.append(attachment.session)
        try:
            attachment.await_pause()
            yield attachment
        finally:
            self.snapshot.source = None
            with self._optional("Progress could not be shown"):
                self.progress("Detaching")
            if problem := attachment.release():
                self.snapshot.warn(problem)
            self.may_attach_again = attachment.stopped_every_thread
            self.snapshot.paused_seconds = round((self.snapshot.paused_seconds or 0) + attachment.paused_seconds, 3)

    def _read_gpus(self, attachment: Attachment) -> None:
        snapshot, session = self.snapshot, attachment.session
        if target.driver_libraries(self.pid) == []:
            snapshot.gpu_state = "no-cuda"
            return
        attachment.await_gpus()
        snapshot.captured_at = time.time()
        self.progress("Reading the GPU")
        try:
            collect(session, snapshot, target.readable_ranges(self.pid))
        except Exception as error:
            if not any(grid.ctas for grid in snapshot.grids):
                raise
            for grid in snapshot.grids:
                grid.complete = False
            snapshot.warn(f"The capture was cut short, because {_explained(error)}.")
        with self._optional("Some registers or memory were not read"):
            self.progress("Reading registers and memory")
            record_baseline(snapshot, min(_BASELINE_SECONDS, session.seconds_left * _BASELINE_SHARE))
        with self._optional("The snapshot could not be saved during the pause"):
            self.save()

    def _read_host(self, session: Session) -> None:
        with self._optional("Host stacks are missing or incomplete"):
            self.progress("Reading host stacks")
            read_host_stacks(session, self.snapshot)
            self.save()

    def _recover_host_stacks(self) -> None:
        has_time = not self.cancel.is_set() and time.monotonic() < self.ends_at
        if self.may_attach_again and has_time and is_alive(self.pid) and not self.snapshot.host_threads:
            with (
                self._optional("Host stacks are missing"),
                settings_without_driver(self.pid) as settings,
                self._attached(settings, calls_driver=False) as attachment,
            ):
                self._read_host(attachment.session)

    def _analyse(self, session: Session, analyse: Callable[[Snapshot], object]) -> None:
        """In a thread, which can be left behind when the time is up."""

        def work() -> None:
            with self._optional("The analysis failed while the target was paused"):
                analyse(self.snapshot)

        self.progress("Analysing")
        session.check()
        worker = Thread(target=work, daemon=True)
        worker.start()
        while worker.is_alive():
            session.check()
            worker.join(0.05)

    @contextmanager
    def _optional(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = _explained(error)
            self.snapshot.warn(f"{consequence}, because {reason}. {reason.remedy or ''}".rstrip())

    def save(self) -> None:
        self.snapshot.mi_log = "".join(session.log for session in self.sessions)
        save_snapshot(self.snapshot, self.path)

    def save_somewhere(self) -> None:
        """A disk that has filled up since the first save must not cost the capture, or the report."""
        try:
            self.save()
        except HangscopeError as error:
            self.snapshot.warn(f"The snapshot's file is out of date: {error}.")
            with self._optional("No copy could be saved"):
                self.path = Path(tempfile.mkdtemp(prefix="hangscope-"), self.path.name)
                self.save()
                self.snapshot.warn(f"The whole snapshot is in {self.path}.")


def _explained(error: Exception) -> HangscopeError:
    if isinstance(error, HangscopeError):
        return error
    return HangscopeError(f"hangscope met an error ({type(error).__name__}: {error})")
