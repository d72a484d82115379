"""Staged captures with the host's side filled in, and the members of their bundles."""

import io
import tarfile
import zipfile

import zstandard
from kernel_logs import START, at, page_fault, xid
from stage import core

from hangscope._live.baseline import record_baseline
from hangscope._read.files import open_snapshot
from hangscope._report.document import diagnose_or_warn
from hangscope._snapshot.model import HostFrame, HostThread

PID = 4321


def staged(name, sm=90, opt="-O3"):
    return open_snapshot(core(name, sm, opt))


def attached(name, sm=90, rank=None, host="node7"):
    """As `attach` leaves it: with its margins, and with no source to ask for more."""
    snapshot = staged(name, sm)
    record_baseline(snapshot)
    diagnose_or_warn(snapshot)
    now, pci = START.timestamp(), f"0000:{snapshot.devices[0].pci}"
    snapshot.source, snapshot.origin, snapshot.pid, snapshot.captured_at = None, "attach", PID, now
    snapshot.host_threads = [
        HostThread(PID, "python3", [HostFrame(0x7F00, "cuStreamSynchronize", "/lib/libcuda.so.1")])
    ]
    process = {"host_name": host, "user": "ada", "rank": rank, "os": "Ubuntu 24.04 LTS", "machine": "x86_64"}
    process |= {"command_line": ["python3", "train.py"], "started_at": now - 3000, "boot_time": now - 90000}
    sample = {"utilization": 100, "memory_utilization": 0, "power_watts": 44.0}
    gpu = {"index": 0, "name": "NVIDIA H100", "samples": [sample], "processes": [{"pid": PID}], "errors": []}
    log = [
        at(-9000, page_fault(pci=pci, pid=77)),
        at(-4000, xid(43, pci=pci, pid=77)),
        at(-60, xid(13, pci=pci, pid=PID)),
    ]
    values = {
        "process": process,
        "gpus": {"driver_version": "570.86.15", "cuda_version": "12.8", "devices": [gpu]},
        "libraries": [{"name": "TensorRT", "version": "10.6.0.26", "path": "/opt/TensorRT-10.6.0.26/libnvinfer.so"}],
        "environment": {"CUDA_DEVICE_MAX_CONNECTIONS": "1"},
        "kernel_log": "\n".join(log) + "\n",
    }
    snapshot.evidence = {name: {"value": value} for name, value in values.items()}
    return snapshot


def members(path):
    with tarfile.open(path) as archive:
        return {entry.name.partition("/")[2]: archive.extractfile(entry).read() for entry in archive}


def unpacked_members(path):
    """With what is inside each snapshot, and inside its modules."""
    found = members(path)
    for name in [name for name in found if name.endswith(".hangscope")]:
        with zipfile.ZipFile(io.BytesIO(found[name])) as archive:
            for inner in archive.namelist():
                data = archive.read(inner)
                found[f"{name}/{inner}"] = zstandard.decompress(data) if inner.endswith(".zst") else data
    return found


def comparable(value):
    """Findings without the input's name and the source lines, which a bundle drops."""
    if isinstance(value, list):
        return list(map(comparable, value))
    if isinstance(value, dict):
        dropped = ("source", "summary", "evidence", "table")
        return {name: comparable(inner) for name, inner in value.items() if name not in dropped}
    return value
