"""Judges a burst: which event is the fault, how far it reaches, and what follows from it."""

from dataclasses import dataclass

from hangscope._xid.bursts import INSTANT_SECONDS, group_into_bursts
from hangscope._xid.catalogue import Entry, entry_for, is_clean_up, is_warning, look_up
from hangscope._xid.details import NODE_REBOOT
from hangscope._xid.events import Event
from hangscope._xid.history import History, Note
from hangscope._xid.since import Since
from hangscope._xid.stamps import seconds_between

_SCOPE_OF_KIND = {
    "sxid": "fabric",
    "rdma-link-down": "fabric",
    "segfault": "host",
    "oom-kill": "host",
    "iommu-fault": "node",
    "blocked-task": "node",
    "soft-lockup": "node",
    "driver-crash": "node",
}


@dataclass
class Incident:
    """`code` and `entry` are the fault's. Where only a clean-up line names the fault, `root` is that line."""

    events: list[Event]
    root: Event
    code: int | None
    entry: Entry
    scope: str
    rma: str
    notes: list[Note]


def triage(events: list[Event], history: History) -> list[Incident]:
    return [_judge(burst, history) for burst in group_into_bursts(events)]


def triage_since(events: list[Event], history: History, since: Since | None) -> list[Incident]:
    """Earlier events make no incident, and still count toward repeats and trends."""
    if since is None:
        return triage(events, history)
    triage([event for event in events if since.excludes(event.stamp)], history)
    return triage([event for event in events if not since.excludes(event.stamp)], history)


def _judge(burst: list[Event], history: History) -> Incident:
    root = _root(burst)
    named_cause = root.details.get("caused_by")
    entry = entry_for(root) if named_cause is None else look_up(named_cause)
    scope, shared = _scope(burst, root)
    notes = [*_system_notes(burst, root, history), *_clean_up_notes(burst, root, history), *shared]
    notes += [*history.record(burst), *_recovery_notes(burst, entry)]
    rma = "no" if is_warning(root) else entry.rma
    if any(note["kind"] == "repeated-halt" and note["days"] is not None for note in notes):
        rma = "yes"
    if scope == "node":
        rma = "no"
    if any(entry_for(event).rma == "yes" for event in burst):
        rma = "yes"
    return Incident(burst, root, root.code if named_cause is None else named_cause, entry, scope, rma, notes)


def _root(burst: list[Event]) -> Event:
    """The gravest event, and of equals the first: software faults follow from broken hardware, not the reverse."""
    # Only one of an SXid's lines says that it is not fatal.
    harmless = {(event.device, event.code) for event in burst if event.kind == "sxid" and is_warning(event)}

    def rank(event: Event) -> int:
        entry = entry_for(event)
        if is_clean_up(event):
            return 4 if "caused_by" in event.details else 6
        if is_warning(event) or ((event.device, event.code) in harmless and not event.details.get("fatal")):
            return 5
        if event.kind == "pcie-error" and not event.is_on_gpu:
            return 3
        if entry.category == "hardware":
            return 1 if event.kind == "lost-gpu" else 0 if entry.corrupts or entry.power_cycle else 2
        return 3

    return min(burst, key=rank)


def _scope(burst: list[Event], root: Event) -> tuple[str, list[Note]]:
    if root.kind in _SCOPE_OF_KIND:
        return _SCOPE_OF_KIND[root.kind], []
    if not any(event.is_on_gpu for event in burst):
        return "node", []
    faults = [
        event
        for event in burst
        if event.is_on_gpu and event.device and not is_clean_up(event) and not is_warning(event)
        if (gap := seconds_between(root.stamp, event.stamp)) is not None and abs(gap) <= INSTANT_SECONDS
    ]
    broken = {str(event.device) for event in faults if entry_for(event).category != "application"}
    # A job that faults on every rank also brings timeouts on every rank.
    scope = "job" if entry_for(root).category == "application" else "node"
    gpus = {str(event.device) for event in faults} if scope == "job" else broken
    note = {"kind": f"shared-{scope}", "gpus": sorted(gpus), "class": entry_for(root).category}
    return (scope, [note]) if len(gpus) > 1 else ("gpu", [])


def _system_notes(burst: list[Event], root: Event, history: History) -> list[Note]:
    if root.kind in ("blocked-task", "soft-lockup"):
        return list(filter(None, [history.recent_fault_on_node(root)]))
    if root.kind == "rdma-link-down" and "up_on_line" in (last := burst[-1].details):
        return [{"kind": "link-came-back", "line": last["up_on_line"], "seconds": last["down_seconds"]}]
    if root.kind == "oom-kill" and any(event.details["cgroup"] for event in burst):
        return [{"kind": "cgroup-limit"}]
    if root.details.get("device", "gpu") != "gpu":
        return [{"kind": "on-nic" if root.details["device"] == "nic" else "device-unknown", "pci": root.pci}]
    return []


def _clean_up_notes(burst: list[Event], root: Event, history: History) -> list[Note]:
    codes = sorted({event.code for event in burst if event.code and is_clean_up(event) and event.line >= root.line})
    if "caused_by" in root.details:
        return [{"kind": "cause-not-shown", "code": root.details["caused_by"], "clean_up": root.code}]
    if is_clean_up(root):
        return [history.recent_fault(root) or {"kind": "clean-up-alone", "code": root.code}]
    if codes and not is_warning(root):
        return [{"kind": "clean-up", "codes": codes, "code": root.code, "line": root.line}]
    return []


def _recovery_notes(burst: list[Event], entry: Entry) -> list[Note]:
    notes: list[Note] = []
    asked = {event.device: event.details for event in burst if "recovery_action" in event.details}
    for pci, details in asked.items():
        notes.append(
            {"kind": "recovery", "pci": pci, "number": details["recovery_action"], "name": details["recovery"]}
        )
    entries = [entry, *map(entry_for, burst)]
    if any(each.corrupts for each in entries):
        first = next((event for event in burst if entry_for(event).corrupts), burst[0])
        notes.append({"kind": "checkpoint-suspect", "time": first.stamp.text, "line": first.line})
    reboot = any(details["recovery_action"] == NODE_REBOOT for details in asked.values())
    if reboot or any(each.power_cycle for each in entries):
        notes.append({"kind": "capture-first"})
    return notes
