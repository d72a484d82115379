"""What the report says of one capture besides its findings: the GPUs, the host, the kernel log, and what is absent."""

import time
from typing import Any

from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.host_waits import host_wait
from hangscope._snapshot.model import Snapshot

_MOST_FRAMES = 64


def evidence_value(snapshot: Snapshot, item: str, kind: type) -> Any:
    """A stored item is outside input: one of the wrong shape counts as absent."""
    entry = snapshot.evidence.get(item)
    value = entry.get("value") if isinstance(entry, dict) else None
    return value if isinstance(value, kind) else kind()


def describe_capture(source: str, snapshot: Snapshot, diagnosis: Diagnosis) -> dict[str, Any]:
    process = evidence_value(snapshot, "process", dict)
    absent = {
        space.kind
        for space, _, _ in snapshot.absent_memory
        if space.kind not in {held.kind for held in snapshot.memory}
    }
    return {
        "source": source,
        "origin": snapshot.origin,
        "staged": snapshot.tools.get("core written by") == "staged" or "staged" in snapshot.tools,
        "captured_at": snapshot.captured_at and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(snapshot.captured_at)),
        "pid": snapshot.pid,
        "host": _only(str, process.get("host_name")),
        "rank": _only(int, process.get("rank")),
        "world_size": _only(int, process.get("world_size")),
        "gpu_state": snapshot.gpu_state,
        "paused_seconds": snapshot.paused_seconds,
        "tools": snapshot.tools,
        "devices": snapshot.devices,
        "loaded_modules": snapshot.loaded_modules,
        "kernels": diagnosis.kernels,
        "spin_loops": diagnosis.spin_loops,
        "host_threads": _host_threads(snapshot, process),
        "evidence": {
            item: entry for item, entry in snapshot.evidence.items() if item != "kernel_log" or "absent" in entry
        },
        "has_kernel_log": "value" in snapshot.evidence.get("kernel_log", ()),
        "xids": _xids(snapshot, process),
        "absent": sorted(absent) + (["registers"] if snapshot.absent_registers and not snapshot.lane_registers else []),
        "next_commands": _next_commands(snapshot, diagnosis),
        "warnings": snapshot.warnings,
    }


def _only(kind: type, value: Any) -> Any:
    return value if type(value) is kind else None


def _host_threads(snapshot: Snapshot, process: dict[str, Any]) -> list[dict[str, Any]]:
    if not snapshot.host_threads:
        return []
    from hangscope._diagnose.host import describe_thread  # capstone is slow to load, and a core has no host threads

    rows = {row.get("tid"): row for row in evidence_value(snapshot, "threads", list) if isinstance(row, dict)}
    described = []
    for thread in snapshot.host_threads:
        names = [frame.function or "" for frame in thread.frames]
        at, before = (bytes.fromhex(code) if code else None for code in (thread.code_at_pc, thread.code_before_pc))
        activity = describe_thread(names, at, before, str(process.get("machine") or "x86_64"), rows.get(thread.id))
        wait, frames = host_wait(activity.cuda_call, names), thread.frames[:_MOST_FRAMES]
        described.append({"id": thread.id, "name": thread.name, **vars(activity), "wait": wait, "frames": frames})
    return described


def _xids(snapshot: Snapshot, process: dict[str, Any]) -> list[dict[str, Any]]:
    log = evidence_value(snapshot, "kernel_log", str)
    if not log:
        return []
    from hangscope._xid.relate import relate

    busy = {grid.device for grid in snapshot.grids}
    return relate(
        log,
        pid=snapshot.pid,
        pci_addresses=[device.pci for device in snapshot.devices if device.pci and (device.index in busy or not busy)],
        captured_at=snapshot.captured_at,
        boot_time=_only(float, process.get("boot_time")),
        process_started_at=_only(float, process.get("started_at")),
    )


def _next_commands(snapshot: Snapshot, diagnosis: Diagnosis) -> list[str]:
    settled = bool(diagnosis.findings) and all(finding.certainty == "proven" for finding in diagnosis.findings)
    if snapshot.origin != "log" or settled:
        return []
    from hangscope._report.next_commands import next_commands

    return next_commands(snapshot)
