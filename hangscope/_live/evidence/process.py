"""Who the process is, where it runs, and its place in a distributed job."""

import os
import platform
import pwd
import time
from contextlib import suppress
from typing import Any

from hangscope._live.evidence.environment import read_environment
from hangscope._live.evidence.procfs import TICKS_PER_SECOND, read_stat, read_status, read_text

# Innermost first: under srun, torchrun's workers all inherit one Slurm rank.
_LAUNCHERS = (
    ("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("Slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
)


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
        **_place_in_job(read_environment(pid) or {}),
    }


def _user_name(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _distribution() -> str | None:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return None


def _place_in_job(variables: dict[str, str]) -> dict[str, Any]:
    for launcher, *names in _LAUNCHERS:
        rank, size, local = (int(text) if (text := variables.get(name, "")).isdecimal() else None for name in names)
        if rank is not None:
            return {"launcher": launcher, "rank": rank, "world_size": size, "local_rank": local}
    return dict.fromkeys(("launcher", "rank", "world_size", "local_rank"))
