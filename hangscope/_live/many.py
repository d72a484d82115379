"""Captures several processes, a few at a time. One that fails stops no other."""

import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from hangscope._errors import HangscopeError
from hangscope._live.evidence import gather_ras, look_for_ras
from hangscope._live.evidence.ras import RasSocket
from hangscope._live.processes import Process
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import SUFFIX, save_snapshot

Say = Callable[[str], None]
Capture = Callable[[int, Path], Snapshot]


class Captured(NamedTuple):
    """Without a snapshot, `failure` says why. A part of the capture may be at `path` all the same."""

    process: Process
    path: Path
    snapshot: Snapshot | None = None
    failure: str | None = None


def snapshot_name(*parts: object) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", "-".join(str(part)[:200] for part in parts), flags=re.ASCII) + SUFFIX


def explain(error: Exception) -> str:
    if isinstance(error, HangscopeError):
        return f"{str(error).rstrip('.')}. {error.remedy}" if error.remedy else str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    return f"{type(error).__name__}: {error}"


class RasReport:
    """Asks NCCL's RAS at once, so make it before any process is paused. One snapshot gets it, as it covers all."""

    def __init__(self, ras: RasSocket | None) -> None:
        self._holders = ras.holders if ras else []
        self._items = gather_ras(ras) if ras else {}
        self._unclaimed = threading.Lock()

    def offer_to(self, snapshot: Snapshot, path: Path) -> None:
        if snapshot.pid in self._holders and self._unclaimed.acquire(blocking=False):
            snapshot.evidence |= self._items
            try:
                save_snapshot(snapshot, path)
            except HangscopeError as error:
                snapshot.warn(f"The snapshot's file lacks the RAS report: {error}.")

    def added_to(self, capture: Capture) -> Capture:
        def capture_and_add(pid: int, path: Path) -> Snapshot:
            snapshot = capture(pid, path)
            self.offer_to(snapshot, path)
            return snapshot

        return capture_and_add


def with_ras(capture: Capture, pids: Sequence[int]) -> Capture:
    return RasReport(look_for_ras(pids)).added_to(capture)


def capture_each(
    targets: Sequence[tuple[Process, Path]],
    capture: Capture,
    *,
    at_once: int,
    cancelled: threading.Event,
    done: Callable[[Captured], None] = lambda _: None,
) -> list[Captured]:
    """Once cancelled it starts no more, and still waits for those under way to release their targets."""

    def attempt(process: Process, path: Path) -> Captured:
        try:
            if cancelled.is_set():
                raise HangscopeError("cancelled before its turn")
            if not process.still_runs():
                raise HangscopeError("it has exited")
            result = Captured(process, path, capture(process.pid, path))
        except Exception as error:  # not even a fault in hangscope may cost the other captures
            result = Captured(process, path, failure=explain(error))
        done(result)
        return result

    with ThreadPoolExecutor(at_once) as pool:
        return [future.result() for future in [pool.submit(attempt, *target) for target in targets]]
