"""What NVML says that a job's GPUs are doing."""

from collections.abc import Collection
from contextlib import suppress
from enum import Enum
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._live.evidence.gpus import query_gpus

_NVML_SECONDS = 10
_FULL_PERCENT = 99


class Load(Enum):
    UNKNOWN = "unknown"
    IDLE = "idle"
    WORKING = "at work"
    SPINNING = "fully used with no memory traffic"


def gpu_load(pids: Collection[int]) -> Load:
    """A spin is a GPU that is fully used with no memory traffic, while none of the job's others works."""
    try:
        devices = query_gpus(_NVML_SECONDS, samples=2)["devices"]
    except (HangscopeError, OSError):
        return Load.UNKNOWN
    # In a container NVML gives the host's pids, and shows only the container's GPUs.
    own = [device for device in devices if any(each["pid"] in pids for each in device["processes"] or [])]
    loads = {_load(device["samples"]) for device in own or devices}
    return next((load for load in (Load.WORKING, Load.SPINNING, Load.UNKNOWN) if load in loads), Load.IDLE)


def lacks_utilisation() -> bool:
    """NVML answers, but not with the load of every GPU."""
    with suppress(HangscopeError, OSError):
        return any(
            _load(device["samples"]) is Load.UNKNOWN for device in query_gpus(_NVML_SECONDS, samples=1)["devices"]
        )
    return False


def _load(samples: list[dict[str, Any]]) -> Load:
    if not samples or any(sample["utilization"] is None for sample in samples):
        return Load.UNKNOWN
    if all(sample["utilization"] >= _FULL_PERCENT and not sample["memory_utilization"] for sample in samples):
        return Load.SPINNING
    return Load.WORKING if any(sample["utilization"] for sample in samples) else Load.IDLE
