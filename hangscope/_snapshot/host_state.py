"""Checks the stored host evidence for the shapes that reports rely on. docs/snapshot-format.md has them in full."""

from dataclasses import dataclass
from typing import Any

from hangscope._snapshot import schema
from hangscope._snapshot.model import Snapshot


@dataclass
class _Sample:
    utilization: float | None
    memory_utilization: float | None
    power_watts: float | None


@dataclass
class _Process:
    pid: int | None


@dataclass
class _Gpu:
    index: int
    name: str | None
    samples: list[_Sample]
    processes: list[_Process] | None


@dataclass
class _Gpus:
    driver_version: str | None
    devices: list[_Gpu]


@dataclass
class _Thread:
    tid: int
    state: str | None = None
    cpu_percent: float | None = None
    running_share: float | None = None


@dataclass
class _Frame:
    function: str | None
    file: str | None
    line: int | None


@dataclass
class _Stack:
    name: str | None
    frames: list[_Frame]


_SHAPES: dict[str, Any] = {
    "process": dict[str, Any],
    "gpus": _Gpus,
    "threads": list[_Thread],
    "python_stacks": list[_Stack],
    "libraries": list[dict[str, Any]],
    "environment": dict[str, str],
    "kernel_log": str,
    "flight_recorder": dict[str, Any],
    "nccl_ras": str,
}


def check_host_state(snapshot: Snapshot) -> None:
    """An item of the wrong shape becomes absent, and the rest of the capture stays."""
    for item, entry in snapshot.evidence.items():
        try:
            schema.decoder(str if "absent" in entry else _SHAPES.get(item, Any))(
                entry.get("absent", entry.get("value"))
            )
        except (TypeError, ValueError, AttributeError):
            snapshot.evidence[item] = {"absent": "it is corrupt in this snapshot"}
    for thread in snapshot.host_threads:
        bytes.fromhex((thread.code_before_pc or "") + " " + (thread.code_at_pc or ""))
