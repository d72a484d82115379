"""Turns messages into events: an Xid, an SXid, a lost GPU, a host segfault, or one of the kernel's own."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from hangscope._xid.details import decode_link, decode_xid
from hangscope._xid.message import Message
from hangscope._xid.pci import device_name
from hangscope._xid.rotation import whole_log
from hangscope._xid.segfaults import SEGFAULT, decode_segfault, disassemble_code_line
from hangscope._xid.stamps import TASK, Stamp, read_stamp, seconds_between
from hangscope._xid.system import SystemKind, find_system_message

Kind = Literal["xid", "sxid", "lost-gpu", "segfault"] | SystemKind

_ADDRESS = r"(?P<pci>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}(?:\.\d)?)"
_XID = re.compile(
    r"(?:NVRM: ?|nvidia-\w+: )?(?P<switch>S)?Xid ?"
    r"(?:\( ?(?:PCI: ?)?(?P<pci>[^\s()]{1,40}?)(?: ?GPU-I: ?(?P<gi>\d{1,3}))?(?: ?GPU-CI: ?(?P<ci>\d{1,3}))? ?\)"
    r"|(?=:? ?\d+,)) ?:? ?(?P<code>\d{1,6})(?!\d)[, ]*"
    r"(?:pid ?= ?'?(?:(?P<pid>\d{1,10})\b|[^,]*)[', ]*)?(?:name ?= ?(?P<process>[^,]*),? ?)?(?P<rest>.*)",
    re.IGNORECASE,
)
_NEAR_MISS = re.compile(r"(?:NVRM: ?|nvidia-\w+: )?S?Xid ?\(", re.IGNORECASE)
_UUID = re.compile(rf"NVRM: GPU at (?:PCI:)?{_ADDRESS}: (?P<uuid>GPU-[0-9a-f-]{{36}})", re.IGNORECASE)
_NAMED_GPU = re.compile(rf"GPU (?:at )?(?:PCI:)?{_ADDRESS}", re.IGNORECASE)
_REPEATED = re.compile(r"message repeated (\d{1,9}) times: \[")
_MOST_KNOWN_GPUS = 10_000
# Other output can come between the lines of one report.
_REPORT_LINES = 4
# A port is logged as down when its driver loads, before any job can use it.
_BOOT_SECONDS = 90.0


@dataclass
class Event:
    kind: Kind
    line: int
    stamp: Stamp
    text: str
    code: int | None = None
    pci: str | None = None
    pid: int | None = None
    process: str | None = None
    uuid: str | None = None
    count: int = 1
    details: dict[str, Any] = field(default_factory=dict)
    file: Path | None = None

    @cached_property
    def device(self) -> str | None:
        return device_name(self.pci) if self.pci else None

    @cached_property
    def node(self) -> str | None:
        """Lines that name no host may be of different machines if they are in different logs."""
        return self.stamp.host or (whole_log(self.file) if self.file else None)

    @property
    def is_on_gpu(self) -> bool:
        return self.kind in ("xid", "lost-gpu") or self.details.get("device") == "gpu"


class EventReader:
    """Remembers what earlier messages said, such as which card is at an address."""

    def __init__(self) -> None:
        self.unreadable = 0
        self.first_unreadable_line: int | None = None
        self._uuids: dict[tuple[str | None, str], str] = {}
        self._announced: tuple[Message, str] | None = None
        self._segfault: Event | None = None
        self._links: dict[tuple[str | None, str | None], Event] = {}  # the last news of each port

    def read_all(self, messages: Iterable[Message]) -> list[Event]:
        return [event for message in messages if (event := self.read(message))]

    def read(self, message: Message) -> Event | None:
        text = message.text
        repeated = _REPEATED.search(message.prefix)
        if repeated:
            text = text.removesuffix("]").rstrip()
        event = _system_event(message, text) if message.is_system else self._parse(message, text)
        if event:
            event.file = message.file
        if event and event.kind.startswith("rdma") and not self._is_link_lost(event):
            return None
        if event and event.device:
            event.uuid = self._uuids.get((event.stamp.host, event.device))
        if event and repeated:
            event.count = int(repeated[1])
        return event

    def _is_link_lost(self, event: Event) -> bool:
        port = event.node, event.pci or event.details["interface"]
        last = self._links.get(port)
        if last or len(self._links) < _MOST_KNOWN_GPUS:
            self._links[port] = event
        if event.kind == "rdma-link-down":
            was_up = last is not None and last.kind == "rdma-link-up"
            return was_up or event.stamp.uptime is None or event.stamp.uptime > _BOOT_SECONDS
        if last and last.kind == "rdma-link-down":
            seconds = seconds_between(last.stamp, event.stamp)
            last.details |= {"up_on_line": event.line, "down_seconds": None if seconds is None else round(seconds)}
        return False

    def _parse(self, message: Message, text: str) -> Event | None:
        if found := _XID.match(text):
            return _xid(message, found)
        if found := SEGFAULT.match(text):
            self._segfault = _segfault(message, found)
            return self._segfault
        if _NEAR_MISS.match(text):
            self.unreadable += 1
            self.first_unreadable_line = self.first_unreadable_line or message.line
        elif text.lower().startswith("code:"):
            self._add_code(message)
        elif found := _UUID.match(text):
            if len(self._uuids) < _MOST_KNOWN_GPUS:
                self._uuids[read_stamp(message.prefix).host, device_name(found["pci"])] = found["uuid"]
        else:
            return self._lost_gpu(message, text)
        return None

    def _add_code(self, message: Message) -> None:
        # A kernel oops prints such a line too, so only one right after a segfault counts.
        crash, self._segfault = self._segfault, None
        if crash and message.line - crash.line <= _REPORT_LINES:
            crash.details["instructions"] = disassemble_code_line(message.text, int(crash.details["ip"], 16))

    def _lost_gpu(self, message: Message, text: str) -> Event | None:
        named = _NAMED_GPU.search(text)
        if "fallenoffthebus" not in text.replace(" ", "").lower():
            if named and "the nvidia gpu" in text.lower():
                self._announced = message, named["pci"]
            return None
        first, pci = message, named["pci"] if named else None
        if not named and self._announced and message.line - self._announced[0].line <= _REPORT_LINES:
            first, pci = self._announced
            text = f"{first.text} ... {text.removeprefix('NVRM: ')}"
        self._announced = None
        return Event("lost-gpu", first.line, read_stamp(first.prefix), text, pci=pci)


def without_copies(events: list[Event]) -> list[Event]:
    """Two tasks on one node print the same log, and syslog repeats kern.log."""
    sources: dict[tuple[object, ...], tuple[object, ...]] = {}
    kept = []
    for event in events:
        stamp = event.stamp
        host = None if (stamp.host or "").startswith(TASK) else stamp.host
        source = event.file, stamp.host
        is_telling = stamp.uptime is not None or (host is not None and stamp.wall is not None)
        if not is_telling or sources.setdefault((host, stamp.uptime, stamp.wall, event.text), source) == source:
            kept.append(event)
    return kept


def _system_event(message: Message, text: str) -> Event | None:
    found = find_system_message(text)
    if found is None:
        return None
    stamp = read_stamp(message.prefix)
    return Event(
        found.kind, message.line, stamp, text, None, found.pci, found.pid, found.process, details=found.details
    )


def _xid(message: Message, found: re.Match[str]) -> Event:
    code, rest = int(found["code"]), found["rest"]
    process = (found["process"] or "").strip("' ")
    details = decode_link(rest) if found["switch"] else decode_xid(code, rest)
    for name, group in (("gpu_instance", "gi"), ("compute_instance", "ci")):
        if found[group]:
            details[name] = int(found[group])
    return Event(
        "sxid" if found["switch"] else "xid",
        message.line,
        read_stamp(message.prefix),
        found[0],
        code=code,
        pci=found["pci"],
        pid=int(found["pid"]) if found["pid"] else None,
        process=None if process.lower() in ("", "<unknown>") else process,
        details=details,
    )


def _segfault(message: Message, found: re.Match[str]) -> Event:
    return Event(
        "segfault",
        message.line,
        read_stamp(message.prefix),
        found.string,
        pid=int(found["pid"]) if found["pid"] else None,
        process=found["process"],
        details=decode_segfault(found),
    )
