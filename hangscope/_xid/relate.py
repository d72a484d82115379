"""Says whether each Xid in a log, and each of the kernel's own events, bears on one hung process."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hangscope._xid.catalogue import entry_for, is_warning, look_up
from hangscope._xid.document import MOST_MESSAGES, describe_event
from hangscope._xid.events import Event, EventReader
from hangscope._xid.messages import Scanner
from hangscope._xid.pci import PciAddress, parse_pci
from hangscope._xid.selection import select
from hangscope._xid.sifting import sift
from hangscope._xid.stamps import DAY, Stamp, in_latest_year

_WIDEST_ZONE = 14 * 3600.0
# The kernel's log clock is not disciplined, so it parts from the wall clock as uptime grows.
_DRIFT = 1e-4
_ROUNDING_SECONDS = 2.0
# A core does not say when its process started. A GPU that broke this shortly before it has seen no reset and new job.
_RECENT_SECONDS = 300.0
_CONTEXT_ONLY = ("application", "clean-up")
_MEANWHILE = {"lifetime": "while this process ran", "recent": "shortly before the capture"}
_LEFT_OUT = ("sxid", "segfault", "pcie-corrected")
_MATTERS_IF = {
    "oom-kill": "it matters if the process that was killed belongs to this job",
    "rdma-link-down": "it matters if the job's collectives use that adapter",
    "blocked-task": "a task is stuck in the driver, which can hold up every process that calls it",
    "soft-lockup": "a task is stuck in the driver, which can hold up every process that calls it",
    "driver-crash": "the driver crashed, which can hold up every process that calls it",
}


@dataclass(frozen=True)
class _Times:
    captured: float | None
    booted: float | None
    started: float | None


def relate(
    log_text: str,
    *,
    pid: int | None,
    pci_addresses: Sequence[str],
    captured_at: float | None,
    boot_time: float | None,
    process_started_at: float | None,
) -> list[dict[str, Any]]:
    """One dict for each Xid, and for each other event that can explain a hang, whose `code` is None."""
    events = _events(log_text, pci_addresses)
    ours = [address for text in pci_addresses if (address := parse_pci(text))]
    logged = {address for event in events if event.is_on_gpu and (address := parse_pci(event.pci))}
    on_our_gpu = {address: _is_ours(address, ours, logged) for address in logged}
    times = _Times(captured_at, boot_time, process_started_at)
    last_boot = _start_of_last_boot(events)
    related = []
    for index, event in enumerate(events):
        moment = _moment(event.stamp, times, in_last_boot=index >= last_boot)
        address = parse_pci(event.pci)
        period = _period(moment, times) if moment or index >= last_boot else "earlier boot"
        relation, reason = _judge(event, pid, on_our_gpu.get(address) if address else None, period)
        before = round(captured_at - moment[0]) if moment and moment[1] < 3600 and captured_at is not None else None
        described = describe_event(event) | {"relation": relation, "reason": reason, "seconds_before_capture": before}
        related.append(described)
    return related


def _events(log_text: str, pci_addresses: Sequence[str]) -> list[Event]:
    scanner = Scanner()
    for pci in pci_addresses:
        scanner.devices.add(pci, "gpu")
    messages, _ = select(scanner.scan(io.StringIO(log_text, newline=None)), most_faults=MOST_MESSAGES, most_others=0)
    events = sift(EventReader().read_all(messages), scanner.devices).kept
    lost_with_xid = {event.device for event in events if event.kind == "xid" and event.code == 79}
    # The kernel repeats its own messages many times, and the last is nearest to the hang.
    last = {(event.kind, event.device, event.pid): event for event in events}

    def counts(event: Event) -> bool:
        if event.kind == "lost-gpu":
            return event.device not in lost_with_xid
        return event.kind == "xid" or (
            event.kind not in _LEFT_OUT and last[event.kind, event.device, event.pid] is event
        )

    return list(filter(counts, events))


def _is_ours(address: PciAddress, ours: list[PciAddress], logged: set[PciAddress]) -> bool | None:
    matches = [own for own in ours if own.agrees_with(address)]
    if not matches:
        return False if ours else None
    # Cloud machines tell their GPUs apart by the domain alone.
    if all(own.domain is None and len({o.domain for o in logged if own.agrees_with(o)}) > 1 for own in matches):
        return None
    return True


def _start_of_last_boot(events: list[Event]) -> int:
    start, previous = 0, 0.0
    for index, event in enumerate(events):
        if event.stamp.uptime is not None:
            if event.stamp.uptime < previous - _ROUNDING_SECONDS:
                start = index
            previous = event.stamp.uptime
    return start


def _moment(stamp: Stamp, times: _Times, *, in_last_boot: bool) -> tuple[float, float] | None:
    """The Unix time, and by how many seconds it may be off."""
    wall = stamp.wall if stamp.clock in ("utc", "local") else None
    if stamp.clock == "yearless" and stamp.wall is not None and times.captured is not None:
        # A log saved soon after the capture has no line much later than it.
        wall = in_latest_year(stamp.wall, times.captured + 30 * DAY)
    if stamp.clock != "utc" and stamp.uptime is not None and times.booted is not None and in_last_boot:
        from_uptime = times.booted + stamp.uptime
        if wall is None or abs(wall - from_uptime) <= _WIDEST_ZONE:
            return from_uptime, _ROUNDING_SECONDS + _DRIFT * stamp.uptime
    if wall is None:
        return None
    drift = _DRIFT * max(0, wall - times.booted) if times.booted is not None else 0
    return wall, _ROUNDING_SECONDS + drift + (0 if stamp.clock == "utc" else _WIDEST_ZONE)


def _period(moment: tuple[float, float] | None, times: _Times) -> str:
    if moment is None:
        return "unknown"
    earliest, latest = moment[0] - moment[1], moment[0] + moment[1]
    if times.booted is not None and latest < times.booted:
        return "earlier boot"
    if times.started is not None and latest < times.started:
        return "before start"
    if times.captured is not None and earliest > times.captured:
        return "after capture"
    if times.started is not None and earliest >= times.started and times.captured is not None:
        return "lifetime"
    if times.started is None and times.captured is not None and times.captured - earliest <= _RECENT_SECONDS:
        return "recent"
    return "unknown"


def _judge(event: Event, pid: int | None, our_gpu: bool | None, period: str) -> tuple[str, str]:
    cause = event.details.get("caused_by")
    category = (entry_for(event) if cause is None else look_up(cause)).category
    context_only = category in _CONTEXT_ONLY and event.code != 154
    our_pid = None if pid is None or event.pid is None else pid == event.pid
    if period == "earlier boot":
        return "unrelated", "it is from before the machine last booted"
    if period == "before start":
        if context_only or is_warning(event) or our_gpu is False or event.kind in ("oom-kill", "rdma-link-down"):
            return "unrelated", "it came before this process started"
        return "unknown", "it came before this process started, but such a fault can last until the GPU is reset"
    if period == "after capture":
        if our_pid:
            return "unknown", "it names this process but came after the capture, so it may be the hang's end"
        return "unrelated", "it came after the capture"
    return _judge_in_time(event, our_pid, our_gpu, period, context_only)


def _judge_in_time(
    event: Event, our_pid: bool | None, our_gpu: bool | None, period: str, context_only: bool
) -> tuple[str, str]:
    if our_pid:
        return "related", "it names this process"
    if event.kind in _MATTERS_IF:
        return "unknown", _MATTERS_IF[event.kind]
    if is_warning(event):
        return "unrelated", "it is a notice that stops no work"
    if our_gpu is False:
        if period in _MEANWHILE and not context_only:
            return "unknown", f"another GPU failed {_MEANWHILE[period]}, which matters if the kernel waits for a peer"
        return "unrelated", "it is on another GPU, and would matter only if the kernel waits for work there"
    if context_only and our_pid is False:
        return "unrelated", f"it ended a context of another process, pid {event.pid} as the host numbers them"
    if our_gpu and period in _MEANWHILE and not context_only:
        return "related", f"it hit this GPU {_MEANWHILE[period]}"
    return "unknown", _what_is_missing(our_gpu, period, context_only)


def _what_is_missing(our_gpu: bool | None, period: str, context_only: bool) -> str:
    missing = [
        *(["whether it is on this GPU"] if our_gpu is None else []),
        *(["whether it came while this process ran"] if period == "unknown" else []),
        *(["whether it was this process's fault"] if context_only else []),
    ]
    return f"{'it is on this GPU, but ' if our_gpu else ''}nothing shows {' or '.join(missing)}"
