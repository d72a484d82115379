"""The JSON form of events, incidents and a whole log's triage."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._xid.catalogue import entry_for, is_clean_up, look_up
from hangscope._xid.events import Event, EventReader, without_copies
from hangscope._xid.history import History
from hangscope._xid.mentions import Mention
from hangscope._xid.messages import Scanner
from hangscope._xid.selection import select
from hangscope._xid.sifting import sift
from hangscope._xid.since import Since
from hangscope._xid.source import as_far_as_readable
from hangscope._xid.triage import Incident, triage_since

SCHEMA = 1
MOST_MESSAGES = 10_000

Log = tuple[Path | None, Iterable[str]]


def describe_log(lines: Iterable[str]) -> dict[str, Any]:
    return describe_logs([(None, lines)])


def describe_logs(logs: Iterable[Log], since: Since | None = None) -> dict[str, Any]:
    scanner, reader = Scanner(), EventReader()
    failures: list[HangscopeError] = []
    scanned = (message for file, lines in logs for message in scanner.scan(as_far_as_readable(lines, failures), file))
    messages, left_out = select(scanned, most_faults=MOST_MESSAGES, most_others=0)
    sifted = sift(without_copies(reader.read_all(messages)), scanner.devices)
    events = _from(since, sifted.kept)
    incidents = [describe_incident(incident) for incident in triage_since(sifted.kept, History(), since)]
    if failures and not incidents:  # part of a log cannot show that it is clean
        raise _not_known_clean(failures, scanner.lines)
    logged = {event.code for event in sifted.kept if event.kind == "xid"}
    mentions = [mention for code, mention in scanner.mentions.by_code.items() if code not in logged]
    warnings: list[dict[str, Any]] = [{"kind": "unread-input", "reason": str(failure)} for failure in failures]
    warnings += time_warnings(events) + _doubts(events, _from(since, sifted.doubtful), mentions, since)
    if left_out:
        warnings.append({"kind": "left-out", "count": left_out})
    if reader.unreadable:
        warnings.append({"kind": "unreadable", "count": reader.unreadable, "line": reader.first_unreadable_line})
    if not scanner.lines:
        warnings.append({"kind": "empty"})
    return {
        "schema": SCHEMA,
        "lines_read": scanner.lines,
        "since": since and since.text,
        "earlier_events": len(sifted.kept) - len(events),
        "events": [describe_event(event) for event in events if event.kind == "xid"],
        "other_events": [describe_event(event) for event in events if event.kind != "xid"],
        "incidents": incidents,
        "mentions": list(map(_describe_mention, mentions)),
        "warnings": warnings,
    }


def _not_known_clean(failures: list[HangscopeError], lines_read: int) -> HangscopeError:
    outcome = f"What could be read holds no incident (lines read: {lines_read:,})." if lines_read else None
    return HangscopeError("; ".join(map(str, failures)), failures[0].remedy or outcome)


def _from(since: Since | None, events: list[Event]) -> list[Event]:
    return [event for event in events if not (since and since.excludes(event.stamp))]


def _doubts(
    events: list[Event], doubtful: list[Event], mentions: list[Mention], since: Since | None
) -> list[dict[str, Any]]:
    warnings: list[dict[str, Any]] = []
    if unplaced := [event for event in events if since and since.excludes(event.stamp) is None]:
        warnings.append({"kind": "not-comparable", "count": len(unplaced), **_place(unplaced[0])})
    if doubtful:
        warnings.append({"kind": "other-device", "count": len(doubtful), "pci": doubtful[0].pci, **_place(doubtful[0])})
    if records := [mention for mention in mentions if mention.is_record]:
        warnings.append({"kind": "retyped", "codes": [mention.code for mention in records], **_place(records[0])})
    return warnings


def _place(item: Event | Mention) -> dict[str, Any]:
    return {"line": item.line} | ({"file": str(item.file)} if item.file else {})


def _describe_mention(mention: Mention) -> dict[str, Any]:
    entry = look_up(mention.code)
    described = {"name": entry.name, "class": entry.category, "meaning": entry.meaning, "action": entry.action}
    return {**_place(mention), "code": mention.code, "count": mention.count, **described}


def time_warnings(events: list[Event]) -> list[dict[str, Any]]:
    warnings: list[dict[str, Any]] = []
    if event := next((event for event in events if event.stamp.ambiguous_date), None):
        warnings.append({"kind": "ambiguous-date", **_place(event), "date": event.stamp.ambiguous_date})
    if event := next((event for event in events if event.stamp.summed), None):
        warnings.append({"kind": "summed-times", **_place(event)})
    if len(events) > 1 and (event := next((event for event in events if event.stamp.text is None), None)):
        warnings.append({"kind": "untimed", **_place(event)})
    return warnings


def describe_event(event: Event) -> dict[str, Any]:
    entry = entry_for(event)
    return {
        **_place(event),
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
        key = event.kind, event.code, event.device, None if event.kind == "xid" else event.pid
        counts[key] += event.count
        firsts.setdefault(key, event)
    faults = [entry_for(event) for event in firsts.values() if not is_clean_up(event)]
    return {
        "kind": root.kind,
        "code": incident.code,
        "name": entry.name,
        "class": entry.category,
        "scope": incident.scope,
        **_place(root),
        "time": root.stamp.text,
        "host": root.stamp.host,
        "pci": root.device,
        "gpus": sorted({event.device for event in firsts.values() if event.device and event.is_on_gpu}),
        "meaning": entry.meaning,
        "action": entry.action,
        "further_actions": list(dict.fromkeys(fault.action for fault in faults if fault.action != entry.action)),
        "rma": incident.rma,
        "rma_if": entry.rma_if if incident.rma == "conditional" else None,
        "notes": incident.notes,
        "lines": [event.line for event in incident.events],
        "summary": [describe_event(event) | {"count": counts[key]} for key, event in firsts.items()],
    }
