"""Keeps, of the kernel's own events, those that can bear on a GPU job."""

from bisect import bisect_left
from dataclasses import dataclass, field

from hangscope._xid.bursts import INSTANT_SECONDS
from hangscope._xid.devices import Devices
from hangscope._xid.events import Event
from hangscope._xid.stamps import seconds_between

_NEIGHBOURS = 2


@dataclass
class Sifted:
    kept: list[Event] = field(default_factory=list)
    doubtful: list[Event] = field(default_factory=list)  # on a device that is none of the GPUs that the log names


def sift(events: list[Event], devices: Devices) -> Sifted:
    """Call it after reading, since a later line may be the one that shows a device to be a GPU."""
    for event in events:
        if "device" in event.details:
            event.details["device"] = _role(event, devices)
    faults = [index for index, event in enumerate(events) if event.is_on_gpu and event.kind != "pcie-corrected"]
    sifted, has_gpu = Sifted(), devices.has_gpu
    for index, event in enumerate(events):
        role = event.details.get("device", "gpu")
        if role == "other" or (event.kind == "pcie-corrected" and role != "gpu"):
            continue
        at = bisect_left(faults, index)
        nearby = (events[other] for other in faults[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS])
        if role or not has_gpu or any(_coincide(event, fault) for fault in nearby):
            sifted.kept.append(event)
        else:
            sifted.doubtful.append(event)
    return sifted


def _role(event: Event, devices: Devices) -> str | None:
    """A GPU's audio function has another driver, and shares its link."""
    known = devices.role(event.pci)
    own: str | None = event.details["device"]
    is_other_function = not (event.pci or "").endswith(".0")
    return known if own is None or (known == "gpu" and is_other_function) else own


def _coincide(event: Event, fault: Event) -> bool:
    gap = seconds_between(event.stamp, fault.stamp)
    return event.node == fault.node and (gap is None or abs(gap) <= INSTANT_SECONDS)
