"""Runs every item at once, and gives up on those that are late."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._live.evidence.environment import allowed_environment
from hangscope._live.evidence.gpus import query_gpus
from hangscope._live.evidence.libraries import loaded_libraries
from hangscope._live.evidence.live_environment import job_environment
from hangscope._live.evidence.process import describe_process
from hangscope._live.evidence.python_stacks import python_stacks
from hangscope._live.evidence.ras import RasSocket, find_ras_socket, ras_report
from hangscope._live.evidence.recorder_pipe import STEM_VARIABLE, RecorderPipe, find_recorder_pipe
from hangscope._live.evidence.spawned_rank import spawned_place
from hangscope._live.evidence.threads import sample_threads
from hangscope._xid.source import read_machine_log, salvage_log

# Child processes get less than all of the time, so that they are gone and their output is read before the end.
_CHILD_SHARE = 0.8
ASKING_SECONDS = 20.0  # for what the job itself must answer
_PIPE = "recorder pipe"
_Readers = dict[str, Callable[[], object]]


def gather(pid: int, *, kernel_log: Path | None = None, deadline: float = 5.0) -> dict[str, Any]:
    """Each item is `{"value": ...}` or `{"absent": reason}`. Never raises.

    It returns within `deadline` seconds, and ASKING_SECONDS more if the process has a Flight Recorder pipe.
    """
    seconds, ends_at = deadline * _CHILD_SHARE, time.monotonic() + deadline
    log_failures: list[HangscopeError] = []
    readers: _Readers = {
        "process": lambda: describe_process(pid),
        "gpus": lambda: query_gpus(seconds),
        "threads": lambda: sample_threads(pid, seconds),
        "python_stacks": lambda: python_stacks(pid, seconds),
        "libraries": lambda: loaded_libraries(pid),
        "environment": lambda: allowed_environment(pid),
        "kernel_log": lambda: _kernel_log(kernel_log, log_failures) if kernel_log else read_machine_log(seconds),
        _PIPE: lambda: find_recorder_pipe(pid, job_environment(pid)),
    }
    items = _read_all(readers, pid, deadline)
    if log_failures:
        items["rest_of_kernel_log"] = {"absent": str(log_failures[0])}
    _add_spawned_rank(pid, items, ends_at - time.monotonic())
    # Afterwards, so that the stacks and threads do not show the job at work on the dump.
    if pipe := items.pop(_PIPE).get("value"):
        items |= _read_all({"flight_recorder": lambda: _flight_recorder(pid, pipe)}, pid, ASKING_SECONDS)
    elif any(library["name"] == "torch_cuda" for library in items["libraries"].get("value", [])):
        items["flight_recorder"] = {"absent": f"the job has no pipe for it, which {STEM_VARIABLE}=STEM would open"}
    return items


def look_for_ras(pids: Sequence[int], deadline: float = 5.0) -> RasSocket | None:
    """Never raises, and returns within `deadline` seconds."""
    return _read_all({"socket": lambda: find_ras_socket(pids)}, os.getpid(), deadline)["socket"].get("value")


def gather_ras(ras: RasSocket) -> dict[str, Any]:
    """The item `nccl_ras`. Ask before any rank of the job is paused, or that rank is reported as unresponsive."""
    return _read_all(
        {"nccl_ras": lambda: ras_report(ras, ASKING_SECONDS * _CHILD_SHARE)}, ras.holders[0], ASKING_SECONDS
    )


def _kernel_log(path: Path, failures: list[HangscopeError]) -> str:
    log, failure = salvage_log(path)
    failures += [failure] if failure else []
    return log


def _add_spawned_rank(pid: int, items: dict[str, Any], seconds: float) -> None:
    """A rank from Slurm or MPI is then that of the task which started all the workers."""
    process, stacks = items["process"].get("value"), items["python_stacks"].get("value")
    if not (process and stacks) or process["launcher"] == "torchrun" or process["rank_source"] in ("pipe", "title"):
        return
    reader = partial(spawned_place, pid, stacks, seconds * _CHILD_SHARE)
    if place := _read_all({"place": reader}, pid, seconds)["place"].get("value"):
        process |= place._asdict()


def _flight_recorder(pid: int, pipe: RecorderPipe) -> object:
    from hangscope._live.evidence.flight_recorder import collect_dump  # few jobs have the pipe

    return collect_dump(pid, pipe, job_environment(pid), ASKING_SECONDS * _CHILD_SHARE)


def _read_all(readers: _Readers, pid: int, deadline: float) -> dict[str, Any]:
    ends_at = time.monotonic() + deadline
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
