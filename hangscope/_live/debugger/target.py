"""What /proc says of the process to be attached to."""

import os
import re
from contextlib import suppress
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.evidence.procfs import mapped_files, read_status, read_text
from hangscope._live.thread_states import is_alive

DRIVER_LIBRARY = re.compile(r"/libcuda\.so[^/]*$")
_DESCRIPTOR_SYMBOL = b"cudbgInitiateDebuggerAttachProcedureFd"
_SYMBOL_NAMES_BYTES = 2**20  # a library has them near its start


def check_attachable(pid: int) -> None:
    if not is_alive(pid):
        raise HangscopeError(f"there is no process {pid}", "In a container, use the pid that `ps` shows there.")
    leader = _status_number(pid, "Tgid") or pid
    if leader == os.getpid():
        raise HangscopeError(f"process {pid} is hangscope itself")
    if leader != pid:
        raise HangscopeError(f"{pid} is a thread of process {leader}", f"Attach to {leader}.")


def _status_number(pid: int, name: str) -> int | None:
    with suppress(OSError, LookupError):
        return int(read_status(pid)[name][0])
    return None


def driver_libraries(pid: int) -> list[str] | None:
    """None where the memory map cannot be read."""
    with suppress(OSError):
        return [path for path in mapped_files(pid) if DRIVER_LIBRARY.search(path)]
    return None


def driver_offers_descriptor(pid: int) -> bool:
    for path in driver_libraries(pid) or ():
        with suppress(OSError), open(f"/proc/{pid}/root{path}", "rb") as library:
            return _DESCRIPTOR_SYMBOL in library.read(_SYMBOL_NAMES_BYTES)
    return False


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
