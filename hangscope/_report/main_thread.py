"""Where a process's main Python thread stands, for a report that has no kernel to speak of."""

from dataclasses import dataclass
from typing import Any

from hangscope._read.job.facts import Frame


@dataclass(frozen=True)
class MainThread:
    line: Frame  # the user's own, where the stack has one
    waits_on_lock: bool
    has_stayed: bool  # an earlier capture shows the same stack


def main_thread(capture: dict[str, Any], earlier: dict[str, Any] | None) -> MainThread | None:
    frames = _frames(capture)
    if not frames:
        return None
    from hangscope._diagnose.job.places import python_place

    is_in_futex = (row["tid"] == capture["pid"] and row["system_call"] == "futex" for row in _rows(capture, "threads"))
    has_stayed = earlier is not None and _frames(earlier) == frames
    return MainThread((python_place(frames).own or frames)[0], any(is_in_futex), has_stayed)


def _frames(capture: dict[str, Any]) -> tuple[Frame, ...]:
    for thread in _rows(capture, "python_stacks"):
        if thread["name"] == "MainThread" or thread["tid"] == capture["pid"]:
            return tuple(Frame(each["function"] or "?", each["file"], each["line"]) for each in thread["frames"])
    return ()


def _rows(capture: dict[str, Any], item: str) -> list[dict[str, Any]]:
    return capture["evidence"].get(item, {}).get("value") or []
