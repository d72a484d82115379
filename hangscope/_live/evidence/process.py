"""Who the process is, where it runs, and its place in a distributed job."""

import os
import platform
import pwd
import time
from contextlib import suppress
from typing import Any

from hangscope._live.evidence.place import place_in_job
from hangscope._live.evidence.procfs import TICKS_PER_SECOND, read_stat, read_status, read_text


def describe_process(pid: int) -> dict[str, Any]:
    stat = read_stat(f"/proc/{pid}")
    boot_time = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    command_line = read_text(f"/proc/{pid}/cmdline").rstrip("\0")
    system = os.uname()
    return {
        "pid": pid,
        "name": stat.name,
        "command_line": command_line.split("\0") if command_line else [],
        "host_name": system.nodename,
        "user": _user_name(int(read_status(pid)["Uid"][0])),
        "os": _distribution(),
        "kernel": system.release,
        "machine": system.machine,
        "started_at": round(boot_time + stat.start_ticks / TICKS_PER_SECOND, 2),
        "boot_time": round(boot_time, 2),
        **place_in_job(pid)._asdict(),
    }


def _user_name(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _distribution() -> str | None:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return None
