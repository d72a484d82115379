"""Captures one worker of a job, with cuda-gdb only where that is of use."""

from collections.abc import Callable
from pathlib import Path
from threading import Event

from hangscope._errors import HangscopeError
from hangscope._live.debugger import capture_process, find_cuda_gdb
from hangscope._live.many import explain
from hangscope._live.no_pause import capture_without_pause
from hangscope._live.processes import may_use_cuda
from hangscope._snapshot.model import Snapshot


def capture_worker(
    pid: int,
    path: Path,
    *,
    analyse: Callable[[Snapshot], object],
    cuda_gdb: Path | None,
    deadline: float,
    kernel_log: Path | None,
    cancel: Event,
) -> Snapshot:
    """A process without CUDA is not worth a pause, and a machine without cuda-gdb still gives its evidence."""
    if not may_use_cuda(pid):
        return capture_without_pause(pid, path, kernel_log=kernel_log)
    try:
        program = find_cuda_gdb(cuda_gdb)
    except HangscopeError as error:
        return capture_without_pause(pid, path, kernel_log=kernel_log, why=explain(error))
    return capture_process(
        pid, path, analyse=analyse, cuda_gdb=program, deadline=deadline, kernel_log=kernel_log, cancel=cancel
    )
