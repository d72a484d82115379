"""Finds the processes that use a GPU."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from hangscope._errors import HangscopeError
from hangscope._live.evidence.procfs import mapped_files, open_files, parent_of, read_stat, read_status
from hangscope._live.thread_states import is_alive

_DRIVER = re.compile(r"/libcuda\.so[.\d]*(?: \(deleted\))?$")
_DEVICE = "/dev/nvidia"


class Process(NamedTuple):
    """The start time tells it from a later process with the same pid."""

    pid: int
    start_ticks: int
    name: str

    def still_runs(self) -> bool:
        found = identify(self.pid)
        return found is not None and found.start_ticks == self.start_ticks


def identify(pid: int) -> Process | None:
    with suppress(OSError, IndexError):
        stat = read_stat(f"/proc/{pid}")
        if stat.state not in "ZX" or is_alive(pid):
            return Process(pid, stat.start_ticks, stat.name)
    return None


def find_process(pid: int) -> Process:
    if process := identify(pid):
        return process
    raise HangscopeError(f"there is no process {pid}")


def can_inspect(pid: int) -> bool:
    """Root without CAP_SYS_PTRACE passes the file's mode, and is still refused."""
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb"):
        return True
    return False


def shares_mounts(pid: int) -> bool:
    """True also where that cannot be told."""
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt")
    return True


def _all_pids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdecimal())


def all_processes() -> list[Process]:
    return [process for pid in _all_pids() if (process := identify(pid))]


def own_pids() -> list[int]:
    """Those of the calling user. Root too gets only its own."""
    pids = []
    for pid in _all_pids():
        with suppress(OSError, KeyError):
            if int(read_status(pid)["Uid"][0]) == os.getuid():
                pids.append(pid)
    return pids


def family(root: int) -> list[Process]:
    """A process and its descendants, parents first, without this process and its own."""
    children = defaultdict(list)
    for pid in _all_pids():
        if pid != os.getpid():
            children[parent_of(pid)].append(pid)
    pids = [root]
    for pid in pids:
        pids += children.pop(pid, [])
    return [process for pid in pids if (process := identify(pid))]


def may_use_cuda(pid: int) -> bool:
    """True also where the memory map cannot be read."""
    with suppress(OSError):
        files = mapped_files(pid)
        return not files or any(map(_DRIVER.search, files))
    return True


def gpu_processes(pids: Iterable[int]) -> list[Process]:
    """Those that have loaded the CUDA driver, less the launchers and forked workers that only carry it along."""
    loaded, mapping = [], set()
    for pid in pids:
        with suppress(OSError):
            files = mapped_files(pid)
            if any(map(_DRIVER.search, files)):
                loaded.append(pid)
            if any(name.startswith(_DEVICE) for name in files):
                mapping.add(pid)
    opened = [pid for pid in loaded if any(name.startswith(_DEVICE) for name in open_files(pid).values())]
    # A fork, such as a data loader's, inherits the open device and not its mappings.
    users = [pid for pid in opened if pid in mapping or parent_of(pid) not in mapping]
    return [process for pid in users or loaded if (process := identify(pid))]
