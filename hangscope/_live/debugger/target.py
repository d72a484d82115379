"""What /proc says of the process to be attached to."""

import os
import re
from contextlib import suppress
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.evidence import read_environment
from hangscope._live.evidence.procfs import mapped_files, read_stat, read_status, read_text

DRIVER_LIBRARY = re.compile(r"/libcuda\.so[^/]*$")


def check_attachable(pid: int) -> None:
    if not is_alive(pid):
        raise HangscopeError(f"there is no process {pid}", "In a container, use the pid that `ps` shows there.")
    leader = _status_number(pid, "Tgid") or pid
    if leader == os.getpid():
        raise HangscopeError(f"process {pid} is hangscope itself")
    if leader != pid:
        raise HangscopeError(f"{pid} is a thread of process {leader}", f"Attach to {leader}.")


def thread_states(pid: int) -> set[str]:
    """Of the threads that have not ended."""
    states = set()
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                states.add(read_stat(f"/proc/{pid}/task/{task}").state)
    return states - {"Z", "X"}


def is_alive(pid: int) -> bool:
    return bool(thread_states(pid))


def tracer_of(pid: int) -> int | None:
    return _status_number(pid, "TracerPid") or None


def _status_number(pid: int, name: str) -> int | None:
    with suppress(OSError, LookupError):
        return int(read_status(pid)[name][0])
    return None


def driver_libraries(pid: int) -> list[str] | None:
    """None where the memory map cannot be read."""
    with suppress(OSError):
        return [path for path in mapped_files(pid) if DRIVER_LIBRARY.search(path)]
    return None


def readable_ranges(pid: int) -> list[range]:
    with suppress(OSError):
        found = re.findall(r"^(\w+)-(\w+) r", read_text(f"/proc/{pid}/maps"), re.MULTILINE)
        return [range(int(start, 16), int(end, 16)) for start, end in found]
    return []


def executable_is_here(pid: int) -> bool:
    """Whether its path leads to the same file from here, as it may not from outside a container."""
    link = Path(f"/proc/{pid}/exe")
    with suppress(OSError):
        return link.samefile(link.readlink())
    return False


def debugger_environment(pid: int) -> dict[str, str]:
    """Ours, with the target's TMPDIR: the driver and cuda-gdb meet in that folder."""
    ours, theirs = dict(os.environ), None
    with suppress(OSError, HangscopeError):
        theirs = read_environment(pid)
    if theirs is not None and "TMPDIR" not in theirs:
        ours.pop("TMPDIR", None)
    elif theirs and os.path.isdir(theirs["TMPDIR"]):
        ours["TMPDIR"] = theirs["TMPDIR"]
    return ours
