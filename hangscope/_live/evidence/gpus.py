"""Asks NVML about the GPUs, from a child process, since a call can block for good on a wedged driver."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._live.evidence.child import run_within

_PROBE = Path(__file__).with_name("nvml_probe.py")


def query_gpus(deadline: float, *, samples: int = 3) -> dict[str, Any]:
    """What NVML told within `deadline` seconds. Raises HangscopeError if that names no GPU."""
    outcome = run_within([sys.executable, str(_PROBE), str(samples), str(deadline)], deadline, _probe_environment())
    state: dict[str, Any] = {"devices": []}
    call = failure = None
    # The last piece is empty, or a line that was cut short.
    for line in outcome.output.split("\n")[:-1]:
        if line.startswith("{"):
            report = json.loads(line)
            state, call, failure = report.get("state", state), report.get("call", call), report.get("failure")
    if outcome.status is None:
        failure = f"{call or 'NVML'} did not return within {deadline:g} s"
    elif outcome.status:
        last_error = outcome.errors.strip().rpartition("\n")[2]
        failure = f"{call or 'NVML'} crashed: {last_error or f'status {outcome.status}'}"
    if not state["devices"]:
        raise HangscopeError(failure or "the NVIDIA driver sees no GPU")
    return state | {"incomplete": failure}


def _probe_environment() -> dict[str, str]:
    """A job's PYTHONPATH can hide Python's own modules. The probe needs only the part that holds pynvml, if any."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    needed = [folder for folder in folders if folder and os.path.isfile(os.path.join(folder, "pynvml.py"))]
    return os.environ | {"PYTHONPATH": os.pathsep.join(needed)}
