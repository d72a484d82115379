"""Samples what each host thread does while the process still runs."""

import os
import platform
import time
from contextlib import suppress
from typing import Any

from hangscope._live.evidence.procfs import TICKS_PER_SECOND, Stat, read_stat, read_text

_SAMPLES = 5
_INTERVAL_SECONDS = 0.4
# The calls that a thread can wait in, numbered for x86_64 and for aarch64.
_SYSTEM_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "poll": (7, None),
    "ioctl": (16, 29),
    "pread64": (17, 67),
    "select": (23, None),
    "sched_yield": (24, 124),
    "pause": (34, None),
    "nanosleep": (35, 101),
    "connect": (42, 203),
    "accept": (43, 202),
    "sendto": (44, 206),
    "recvfrom": (45, 207),
    "sendmsg": (46, 211),
    "recvmsg": (47, 212),
    "wait4": (61, 260),
    "flock": (73, 32),
    "fsync": (74, 82),
    "rt_sigtimedwait": (128, 137),
    "rt_sigsuspend": (130, 133),
    "futex": (202, 98),
    "restart_syscall": (219, 128),
    "clock_nanosleep": (230, 115),
    "epoll_wait": (232, None),
    "waitid": (247, 95),
    "openat": (257, 56),
    "pselect6": (270, 72),
    "ppoll": (271, 73),
    "epoll_pwait": (281, 22),
    "accept4": (288, 242),
    "io_uring_enter": (426, 426),
    "epoll_pwait2": (441, 441),
}
_NAMES = {
    (machine, numbers[column]): name
    for column, machine in enumerate(("x86_64", "aarch64"))
    for name, numbers in _SYSTEM_CALLS.items()
}


def sample_threads(pid: int, seconds: float) -> list[dict[str, Any]]:
    tasks = f"/proc/{pid}/task"
    samples: dict[int, list[tuple[float, Stat]]] = {tid: [] for tid in sorted(map(int, os.listdir(tasks)))}
    for round_number in range(_SAMPLES):
        if round_number:
            time.sleep(min(_INTERVAL_SECONDS, seconds / 2) / (_SAMPLES - 1))
        for tid, seen in samples.items():
            with suppress(FileNotFoundError, ProcessLookupError):
                seen.append((time.monotonic(), read_stat(f"{tasks}/{tid}")))
    return [_describe(f"{tasks}/{tid}", tid, seen) for tid, seen in samples.items() if len(seen) == _SAMPLES]


def _describe(directory: str, tid: int, seen: list[tuple[float, Stat]]) -> dict[str, Any]:
    (began, first), (ended, last) = seen[0], seen[-1]
    cpu_seconds = (last.cpu_ticks - first.cpu_ticks) / TICKS_PER_SECOND
    return {
        "tid": tid,
        "name": last.name,
        "state": last.state,
        "cpu_percent": min(100, round(100 * cpu_seconds / (ended - began))),
        "running_share": sum(stat.state == "R" for _, stat in seen) / len(seen),
        "system_call": _system_call(directory),
        "wait_channel": _wait_channel(directory),
    }


def _system_call(directory: str) -> str | None:
    with suppress(OSError):
        number = read_text(f"{directory}/syscall").partition(" ")[0]
        if number.isdecimal():
            return _NAMES.get((platform.machine(), int(number)), f"system call {number}")
    return None


def _wait_channel(directory: str) -> str | None:
    with suppress(OSError):
        return read_text(f"{directory}/wchan").strip().removeprefix("0") or None
    return None
