"""Captures through a real cuda-gdb: a live process, or a core file by the same collector."""

from hangscope._live.debugger.attachment import wait_until_released
from hangscope._live.debugger.cores import open_core_via_cuda_gdb
from hangscope._live.debugger.failures import attach_failure, ptrace_was_denied
from hangscope._live.debugger.live import DEFAULT_DEADLINE, capture_process
from hangscope._live.debugger.program import find_cuda_gdb

__all__ = [
    "DEFAULT_DEADLINE",
    "attach_failure",
    "capture_process",
    "find_cuda_gdb",
    "open_core_via_cuda_gdb",
    "ptrace_was_denied",
    "wait_until_released",
]
