"""What earlier incidents add to a new one: repeats, trends and patterns across GPUs."""

from collections import Counter, deque
from itertools import pairwise
from statistics import fmean
from typing import Any

from hangscope._xid.bursts import BURST_SECONDS
from hangscope._xid.catalogue import is_clean_up, is_warning
from hangscope._xid.events import Event
from hangscope._xid.stamps import DAY, seconds_between

Note = dict[str, Any]

_HALT = 62
_HALT_REPEAT_SECONDS = 30 * DAY
_TRENDED = (63, 92)
_TREND_LENGTH = 9
_RECENT_FAULT_SECONDS = 600.0


class History:
    def __init__(self) -> None:
        self._occurrences: dict[tuple[object, ...], deque[Event]] = {}
        self._counts: Counter[tuple[object, ...]] = Counter()
        self._last_fault: dict[tuple[object, ...], Event] = {}
        self._last_on_node: dict[str | None, Event] = {}
        self._near_null_gpus: set[tuple[object, ...]] = set()

    def recent_fault(self, event: Event) -> Note | None:
        """The fault shortly before a clean-up code that came alone."""
        return _if_recent("earlier-fault", self._last_fault.get(_slot(event)), event)

    def recent_fault_on_node(self, event: Event) -> Note | None:
        """The fault of a GPU shortly before a task stuck in the driver."""
        return _if_recent("fault-before-block", self._last_on_node.get(event.node), event)

    def record(self, burst: list[Event]) -> list[Note]:
        """Adds the burst, and says what it shows together with the earlier ones."""
        notes = []
        firsts: dict[tuple[object, ...], Event] = {}
        for event in burst:
            if event.kind == "xid" and event.device and event.code in (_HALT, *_TRENDED):
                firsts.setdefault((*_slot(event), event.code), event)
            if event.kind in ("xid", "lost-gpu") and not is_clean_up(event) and not is_warning(event):
                self._last_fault[_slot(event)] = self._last_on_node[event.node] = event
        for key, event in firsts.items():
            if self._continues_last_occurrence(key, event):
                continue
            seen = self._add_occurrence(key, event)
            note = _repeated_halt(seen) if event.code == _HALT else _trend(seen, self._counts[key])
            if note:
                notes.append(note | {"code": event.code, "pci": event.device})
        if near_null := [event for event in burst if event.details.get("near_null")]:
            self._near_null_gpus |= {_slot(event) for event in near_null}
            address = near_null[0].details["address"]
            notes.append({"kind": "near-null", "address": address, "gpus": len(self._near_null_gpus)})
        return notes

    def _continues_last_occurrence(self, key: tuple[object, ...], event: Event) -> bool:
        """A log that is followed live can deliver one burst in parts."""
        seen = self._occurrences.get(key)
        gap = seconds_between(seen[-1].stamp, event.stamp) if seen else None
        return gap is not None and abs(gap) <= BURST_SECONDS

    def _add_occurrence(self, key: tuple[object, ...], event: Event) -> list[Event]:
        seen = self._occurrences.setdefault(key, deque(maxlen=_TREND_LENGTH))
        if seen and seen[-1].uuid and event.uuid and seen[-1].uuid != event.uuid:  # The card was swapped.
            seen.clear()
            del self._counts[key]
        seen.append(event)
        self._counts[key] += 1
        return list(seen)


def _slot(event: Event) -> tuple[object, ...]:
    return event.node, event.device


def _place(earlier: Event, later: Event) -> Note:
    return {"line": earlier.line} | ({} if earlier.file == later.file else {"file": str(earlier.file)})


def _if_recent(kind: str, fault: Event | None, event: Event) -> Note | None:
    gap = seconds_between(fault.stamp, event.stamp) if fault else None
    if fault is None or gap is None or not 0 <= gap <= _RECENT_FAULT_SECONDS:
        return None
    return {"kind": kind, "code": fault.code, **_place(fault, event), "seconds": round(gap)}


def _repeated_halt(seen: list[Event]) -> Note | None:
    if len(seen) < 2:
        return None
    earlier, later = seen[-2:]
    gap = seconds_between(earlier.stamp, later.stamp)
    if gap is None or (gap < 0 and later.stamp.wall is None):  # Uptimes of different boots.
        return {"kind": "repeated-halt", **_place(earlier, later), "days": None}
    if abs(gap) > _HALT_REPEAT_SECONDS:
        return None
    return {"kind": "repeated-halt", **_place(earlier, later), "days": round(abs(gap) / DAY, 1)}


def _trend(seen: list[Event], count: int) -> Note:
    measured = [seconds_between(earlier.stamp, later.stamp) for earlier, later in pairwise(seen)]
    gaps = [gap for gap in measured if gap is not None and gap > 0]
    note: Note = {"kind": "trend", "count": count, "trend": None, "gaps_hours": []}
    if len(gaps) == len(measured):
        note["gaps_hours"] = [round(gap / 3600, 2) for gap in gaps]
        if half := len(gaps) // 2:
            ratio = fmean(gaps[-half:]) / fmean(gaps[:half])
            note["trend"] = "accelerating" if ratio <= 0.5 else "slowing" if ratio >= 2 else "steady"
    return note
