"""Captures a live process with no debugger: nothing here traces, stops or signals it."""

import os
import time
from pathlib import Path

from hangscope import __version__
from hangscope._errors import HangscopeError
from hangscope._live.evidence import gather
from hangscope._live.evidence.procfs import read_status
from hangscope._live.processes import find_process, may_use_cuda
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import save_snapshot

_NOT_PAUSED = "the process was not paused, so its kernels and native stacks were not read"
_EVIDENCE_SECONDS = 15.0  # the evidence is all there will be, and nothing is paused meanwhile


def capture_without_pause(pid: int, path: Path, *, kernel_log: Path | None = None, why: str = _NOT_PAUSED) -> Snapshot:
    """Saves the evidence around the process at `path`. The snapshot's `gpu_state` is "no-cuda" or "unknown".

    HangscopeError means that there is no such process, or that `path` cannot be written.
    """
    find_process(pid)
    leader = int(read_status(pid)["Tgid"][0])
    if leader == os.getpid():
        raise HangscopeError(f"process {pid} is hangscope itself")
    if leader != pid:
        raise HangscopeError(f"{pid} is a thread of process {leader}", f"Attach to {leader}.")
    gpu_state = "unknown" if may_use_cuda(pid) else "no-cuda"
    snapshot = Snapshot("attach", time.time(), pid, gpu_state, tools={"hangscope": __version__})
    snapshot.evidence = gather(pid, kernel_log=kernel_log, deadline=_EVIDENCE_SECONDS)
    snapshot.evidence["debugger"] = {"absent": why}
    save_snapshot(snapshot, path)
    return snapshot
