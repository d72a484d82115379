"""Undoes what a cuda-gdb leaves in its target when it ends without detaching."""

import os
import platform
import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hangscope._live.thread_states import STOPPED, read_threads

_BREAKPOINT = b"\x00\x00\x20\xd4" if platform.machine() == "aarch64" else b"\xcc"
# cuda-gdb sets breakpoints of its own in the loader, the C library and the driver.
_CODE = re.compile(r"^(\w+)-(\w+) r-xp (\w+) \S+ (\d+) +(/.*/(?:ld|libc|libpthread|libcuda)[.-][^/\n]*)$", re.MULTILINE)
_PAGE = 4096


def remove_breakpoints(pid: int) -> int:
    """A thread that reaches one dies of SIGTRAP, as at the next `dlopen`. Returns how many there were."""
    removed = 0
    with suppress(OSError), open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for start, end, offset, inode, name in _CODE.findall(os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())):
            address, size = int(start, 16), int(end, 16) - int(start, 16)
            with suppress(OSError), open(f"/proc/{pid}/root{name}", "rb") as file:
                if os.fstat(file.fileno()).st_ino != int(inode):
                    continue
                stored = os.pread(file.fileno(), size, int(offset, 16))
                for at in _breakpoints(os.pread(memory.fileno(), len(stored), address), stored):
                    os.pwrite(memory.fileno(), stored[at : at + len(_BREAKPOINT)], address + at)
                    removed += 1
    return removed


def _breakpoints(loaded: bytes, stored: bytes) -> Iterator[int]:
    """Only on pages that differ in nothing else: any other change is the program's own patch."""
    width = len(_BREAKPOINT)
    for page in range(0, len(loaded), _PAGE):
        if loaded[page : page + _PAGE] != stored[page : page + _PAGE]:
            places = range(page, page + _PAGE, width)
            changed = [at for at in places if loaded[at : at + width] != stored[at : at + width]]
            if all(loaded[at : at + width] == _BREAKPOINT for at in changed):
                yield from changed


def cancel_stop(pid: int) -> bool:
    """The SIGSTOP with which cuda-gdb halts a thread stops the whole process, once nobody is there to take it."""
    if any(thread.state == STOPPED or signal.SIGSTOP in thread.sent_to_thread for thread in read_threads(pid)):
        with suppress(OSError):
            os.kill(pid, signal.SIGCONT)
            return True
    return False
