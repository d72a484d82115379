"""The JSON form of events, incidents and a whole log's triage."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from hangscope._xid.catalogue import entry_for, is_clean_up
from hangscope._xid.events import Event, EventReader
from hangscope._xid.history import History
from hangscope._xid.messages import Scanner
from hangscope._xid.selection import select
from hangscope._xid.triage import Incident, triage

SCHEMA = 1
MOST_MESSAGES = 10_000


def describe_log(lines: Iterable[str]) -> dict[str, Any]:
    scanner, reader = Scanner(), EventReader()
    messages, left_out = select(scanner.scan(lines), most_faults=MOST_MESSAGES, most_others=0)
    events = reader.read_all(messages)
    warnings = time_warnings(events)
    if left_out:
        warnings.append({"kind": "left-out", "count": left_out})
    if reader.unreadable:
        warnings.append({"kind": "unreadable", "count": reader.unreadable, "line": reader.first_unreadable_line})
    if not scanner.lines:
        warnings.append({"kind": "empty"})
    return {
        "schema": SCHEMA,
        "lines_read": scanner.lines,
        "events": [describe_event(event) for event in events if event.kind == "xid"],
        "other_events": [describe_event(event) for event in events if event.kind != "xid"],
        "incidents": [describe_incident(incident) for incident in triage(events, History())],
        "warnings": warnings,
    }


def time_warnings(events: list[Event]) -> list[dict[str, Any]]:
    warnings: list[dict[str, Any]] = []
    if event := next((event for event in events if event.stamp.ambiguous_date), None):
        warnings.append({"kind": "ambiguous-date", "line": event.line, "date": event.stamp.ambiguous_date})
    if event := next((event for event in events if event.stamp.summed), None):
        warnings.append({"kind": "summed-times", "line": event.line})
    if len(events) > 1 and (event := next((event for event in events if event.stamp.text is None), None)):
        warnings.append({"kind": "untimed", "line": event.line})
    return warnings


def describe_event(event: Event) -> dict[str, Any]:
    entry = entry_for(event)
    return {
        "line": event.line,
        "kind": event.kind,
        "code": event.code,
        "name": entry.name,
        "class": entry.category,
        "pci": event.pci,
        "uuid": event.uuid,
        "pid": event.pid,
        "process": event.process,
        "host": event.stamp.host,
        "time": event.stamp.text,
        "uptime": event.stamp.uptime,
        "count": event.count,
        "text": event.text,
        "details": event.details,
    }


def describe_incident(incident: Incident) -> dict[str, Any]:
    root, entry = incident.root, incident.entry
    counts: Counter[tuple[object, ...]] = Counter()
    firsts: dict[tuple[object, ...], Event] = {}
    for event in incident.events:
        key = event.kind, event.code, event.device
        counts[key] += event.count
        firsts.setdefault(key, event)
    faults = [entry_for(event) for event in firsts.values() if not is_clean_up(event)]
    return {
        "kind": root.kind,
        "code": incident.code,
        "name": entry.name,
        "class": entry.category,
        "scope": incident.scope,
        "line": root.line,
        "time": root.stamp.text,
        "host": root.stamp.host,
        "pci": root.device,
        "gpus": sorted({event.device for event in firsts.values() if event.device and event.kind != "sxid"}),
        "meaning": entry.meaning,
        "action": entry.action,
        "further_actions": list(dict.fromkeys(fault.action for fault in faults if fault.action != entry.action)),
        "rma": incident.rma,
        "rma_if": entry.rma_if if incident.rma == "conditional" else None,
        "notes": incident.notes,
        "lines": [event.line for event in incident.events],
        "summary": [describe_event(event) | {"count": counts[key]} for key, event in firsts.items()],
    }
