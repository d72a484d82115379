"""Groups events into bursts, since one fault makes many lines."""

from hangscope._xid.catalogue import is_clean_up
from hangscope._xid.events import Event
from hangscope._xid.stamps import seconds_between

BURST_SECONDS = 30.0
INSTANT_SECONDS = 2.0
# With no times, nearness in the log is the only sign that lines belong together.
_BURST_LINES = 10
_MOST_OPEN = 64
# These kinds join no Xid's burst. Each makes its own, of events at most this many seconds apart.
_OWN_BURSTS = {
    "pcie-corrected": 3600.0,
    "blocked-task": 300.0,  # the kernel looks for them every 120 s
    "soft-lockup": 300.0,
    "driver-crash": BURST_SECONDS,
    "rdma-link-down": BURST_SECONDS,
    "oom-kill": BURST_SECONDS,
}


class _Burst:
    def __init__(self, first: Event) -> None:
        self.events: list[Event] = []
        self._latest: dict[str | None, Event] = {}
        self._onset = first
        self._has_switch = False
        self.add(first)

    def add(self, event: Event) -> None:
        if event.device not in self._latest:
            self._onset = event
        self.events.append(event)
        self._latest[event.device] = event
        self._has_switch |= event.kind == "sxid" and event.details["fatal"] is True

    def continues_on_its_device(self, event: Event) -> bool:
        latest = self._latest.get(event.device)
        if latest is None:
            return False
        if latest.stamp.text or event.stamp.text:
            return _within(latest, event, BURST_SECONDS)
        other_process = None not in (latest.pid, event.pid) and latest.pid != event.pid
        is_near = event.file == latest.file and event.line - latest.line <= _BURST_LINES
        return is_near and (is_clean_up(event) or not other_process)

    def spreads_to(self, event: Event) -> bool:
        # A dead GPU takes its switch ports down, and a job's other ranks are torn down, seconds later.
        follows = self._has_switch or event.kind == "sxid" or event.code == 45
        return _within(self._onset, event, BURST_SECONDS if follows else INSTANT_SECONDS)


def _within(earlier: Event, later: Event, seconds: float) -> bool:
    gap = seconds_between(earlier.stamp, later.stamp)
    return gap is not None and -INSTANT_SECONDS <= gap <= seconds


def _goes_on(earlier: Event, later: Event) -> bool:
    return not (earlier.stamp.text or later.stamp.text) or _within(earlier, later, _OWN_BURSTS[later.kind])


def group_into_bursts(events: list[Event]) -> list[list[Event]]:
    """In the order of their first lines. Hosts never share a burst, and each segfault stands alone."""
    bursts: list[_Burst] = []
    recent: dict[str | None, dict[str | None, _Burst]] = {}
    latest_of_kind: dict[tuple[object, ...], _Burst] = {}
    for event in events:
        if event.kind == "segfault":
            bursts.append(_Burst(event))
            continue
        if event.kind in _OWN_BURSTS:
            key = event.node, event.kind, event.device
            if key in latest_of_kind and _goes_on(latest_of_kind[key].events[-1], event):
                latest_of_kind[key].add(event)
            else:
                latest_of_kind[key] = _Burst(event)
                bursts.append(latest_of_kind[key])
            continue
        by_device = recent.setdefault(event.node, {})
        burst = by_device.pop(event.device, None)
        if burst is None or not burst.continues_on_its_device(event):
            burst = next((other for other in reversed(by_device.values()) if other.spreads_to(event)), None)
        if burst is None:
            burst = _Burst(event)
            bursts.append(burst)
        else:
            burst.add(event)
        by_device[event.device] = burst
        if len(by_device) > _MOST_OPEN:
            del by_device[next(iter(by_device))]
    return [burst.events for burst in bursts]
