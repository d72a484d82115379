"""Runs every item at once, and gives up on those that are late."""

import time
from collections.abc import Callable
from pathlib import Path
from threading import Thread
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._live.evidence.environment import allowed_environment
from hangscope._live.evidence.gpus import query_gpus
from hangscope._live.evidence.libraries import loaded_libraries
from hangscope._live.evidence.process import describe_process
from hangscope._live.evidence.python_stacks import python_stacks
from hangscope._live.evidence.threads import sample_threads
from hangscope._xid.source import read_log, read_machine_log

# Child processes get less than all of the time, so that they are gone and their output is read before the end.
_CHILD_SHARE = 0.8


def gather(pid: int, *, kernel_log: Path | None = None, deadline: float = 5.0) -> dict[str, Any]:
    """Each item is `{"value": ...}` or `{"absent": reason}`. Never raises, and returns within `deadline` seconds."""
    ends_at = time.monotonic() + deadline
    seconds = deadline * _CHILD_SHARE
    readers: dict[str, Callable[[], object]] = {
        "process": lambda: describe_process(pid),
        "gpus": lambda: query_gpus(seconds),
        "threads": lambda: sample_threads(pid, seconds),
        "python_stacks": lambda: python_stacks(pid, seconds),
        "libraries": lambda: loaded_libraries(pid),
        "environment": lambda: allowed_environment(pid),
        "kernel_log": lambda: read_log(kernel_log) if kernel_log else read_machine_log(seconds),
    }
    items: dict[str, Any] = {name: {"absent": f"no answer within {deadline:g} s"} for name in readers}

    def fill(name: str) -> None:
        items[name] = _attempt(readers[name], pid)

    # Daemons, because even a read of /proc can block behind a wedged driver.
    started = []
    for name in readers:
        thread = Thread(target=fill, args=(name,), daemon=True)
        try:
            thread.start()
            started.append(thread)
        except RuntimeError as error:
            items[name] = {"absent": str(error)}
    for thread in started:
        thread.join(max(0, ends_at - time.monotonic()))
    return dict(items)


def _attempt(reader: Callable[[], object], pid: int) -> dict[str, Any]:
    try:
        return {"value": reader()}
    except HangscopeError as error:
        return {"absent": f"{error}. {error.remedy}" if error.remedy else str(error)}
    except OSError as error:
        if not Path(f"/proc/{pid}").exists():
            return {"absent": f"there is no process {pid}"}
        return {"absent": f"cannot read {error.filename or 'it'}: {error.strerror}"}
    except Exception as error:  # No item is worth losing the capture.
        return {"absent": f"{type(error).__name__}: {error}"}
