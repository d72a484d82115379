"""Signals to the target, which may have ended."""

import ctypes
import os
import platform
import signal
from contextlib import suppress

_TGKILL = 131 if platform.machine() == "aarch64" else 234


def signal_process(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)


def stop_thread(pid: int, tid: int) -> None:
    """As cuda-gdb does it."""
    ctypes.CDLL(None).syscall(_TGKILL, pid, tid, signal.SIGSTOP)
