"""Python stacks, from py-spy."""

import json
import os
import re
import shutil
import sysconfig
import time
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._live.evidence.child import run_within

_MOST_FRAMES = 200
_MOST_TRIES = 4  # the frames of a thread that runs can change while they are read
_LASTING_FAILURE = re.compile(r"find python version|Permission|Unsupported version", re.IGNORECASE)


def find_py_spy() -> str | None:
    return shutil.which("py-spy", path=os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")]))


def python_stacks(pid: int, seconds: float) -> list[dict[str, Any]]:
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
        for thread in dump_threads(pid, seconds)
    ]


def dump_threads(pid: int, seconds: float, *options: str) -> list[dict[str, Any]]:
    py_spy = find_py_spy()
    if py_spy is None:
        raise HangscopeError("py-spy is not installed", "pip install py-spy")
    ends_at = time.monotonic() + seconds
    for _ in range(_MOST_TRIES):
        # With --nonblocking it only reads memory. It never traces or stops the target, so killing it is safe.
        command = [py_spy, "dump", "--nonblocking", "--json", *options, "--pid", str(pid)]
        outcome = run_within(command, ends_at - time.monotonic())
        if outcome.status is None:
            raise HangscopeError(f"py-spy gave no answer within {seconds:g} s")
        if outcome.status == 0:
            return list(json.loads(outcome.output))
        if _LASTING_FAILURE.search(outcome.errors):
            break
    reason = outcome.errors.strip().partition("\n")[0].removeprefix("Error: ")
    raise HangscopeError(f"py-spy failed: {reason or f'status {outcome.status}'}")
