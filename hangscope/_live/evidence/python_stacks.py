"""Python stacks, from py-spy."""

import json
import os
import shutil
import sysconfig
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._live.evidence.child import run_within

_MOST_FRAMES = 200


def python_stacks(pid: int, seconds: float) -> list[dict[str, Any]]:
    search_path = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    py_spy = shutil.which("py-spy", path=search_path)
    if py_spy is None:
        raise HangscopeError("py-spy is not installed", "pip install py-spy")
    # With --nonblocking it only reads memory. It never traces or stops the target, so killing it is safe.
    outcome = run_within([py_spy, "dump", "--nonblocking", "--json", "--pid", str(pid)], seconds)
    if outcome.status is None:
        raise HangscopeError(f"py-spy gave no answer within {seconds:g} s")
    if outcome.status:
        reason = outcome.errors.strip().partition("\n")[0].removeprefix("Error: ")
        raise HangscopeError(f"py-spy failed: {reason or f'status {outcome.status}'}")
    return [
        {
            "tid": thread.get("os_thread_id"),
            "name": thread.get("thread_name"),
            "holds_gil": thread.get("owns_gil"),
            "frames": [
                {"function": frame["name"], "file": frame["filename"], "line": frame["line"]}
                for frame in thread["frames"][:_MOST_FRAMES]
            ],
        }
        for thread in json.loads(outcome.output)
    ]
