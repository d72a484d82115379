"""What two captures of one process show of its progress on the host."""

from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import Any

from hangscope._live.thread_states import read_threads
from hangscope._snapshot.model import Snapshot

_IDLE_CPU_PERCENT = 5


class Motion(Enum):
    MOVED = auto()
    STILL = auto()
    UNKNOWN = auto()


def host_motion(earlier: Snapshot, later: Snapshot) -> Motion:
    """A side thread that has moved may do the job's work, or may only keep a heartbeat."""
    counts = [_value(each, "flight_recorder", {}).get("pg_status") for each in (earlier, later)]
    if all(counts) and counts[0] != counts[1]:
        return Motion.MOVED
    before, after = _stacks(earlier), _stacks(later)
    if not (before and after):
        return Motion.UNKNOWN
    if before == after:
        return Motion.STILL
    main_before, main_after = before.get(earlier.pid), after.get(later.pid)
    return Motion.MOVED if main_before and main_after and main_before != main_after else Motion.UNKNOWN


def sleeping_threads(pids: Iterable[int]) -> set[tuple[int, int]]:
    """Each with its count of switches, so that one found twice has slept through the time between."""
    return {(thread.id, thread.switches) for pid in pids for thread in read_threads(pid) if thread.state != "R"}


def is_deadlocked(snapshot: Snapshot, slept_through: Collection[int]) -> bool:
    """The main thread waits on a lock, and no thread that could release it wakes. An idle server waits on a socket."""
    threads = _value(snapshot, "threads", [])
    python = [_thread_id(thread, snapshot) for thread in _value(snapshot, "python_stacks", [])]
    own = python if python and all(isinstance(each, int) for each in python) else [each["tid"] for each in threads]
    if not all(thread in slept_through for thread in own):
        return False
    if any(thread["cpu_percent"] > _IDLE_CPU_PERCENT for thread in threads):
        return False
    return any(thread["tid"] == snapshot.pid and thread["system_call"] == "futex" for thread in threads)


def _stacks(snapshot: Snapshot) -> dict[object, object]:
    """By thread: Python's frames, or else the native ones."""
    python = _value(snapshot, "python_stacks", [])
    if python:
        return {_thread_id(thread, snapshot): thread["frames"] for thread in python}
    return {thread.id: [frame.pc for frame in thread.frames] for thread in snapshot.host_threads if thread.frames}


def _thread_id(thread: dict[str, Any], snapshot: Snapshot) -> object:
    """py-spy does not always learn the system's id."""
    return snapshot.pid if thread["name"] == "MainThread" else thread["tid"] or thread["name"]


def _value(snapshot: Snapshot, item: str, default: Any) -> Any:
    return snapshot.evidence.get(item, {}).get("value") or default
