"""The state of each thread of a process. Nothing here waits for a lock that a wedged driver may hold.

The warden uses this too, so it imports only the standard library.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

STOPPED, HELD, UNINTERRUPTIBLE = "T", "t", "D"  # by a signal, by a tracer, and inside the kernel
RUNNING, ASLEEP = "R", "S"
_ENDED = ("Z", "X")
_BLOCKED_SECONDS, _SAMPLE_SECONDS = 1.5, 0.05
_KERNEL_FRAMES = 6


class ThreadState(NamedTuple):
    id: int
    name: str
    state: str
    tracer: int
    switches: int
    # Sets of signals.
    blocked: frozenset[int]
    ignored: frozenset[int]
    caught: frozenset[int]
    sent_to_process: frozenset[int]
    sent_to_thread: frozenset[int]


def read_thread(pid: int, tid: int) -> ThreadState | None:
    """None once it has ended."""
    try:
        text = Path(f"/proc/{pid}/task/{tid}/status").read_text(errors="replace")
    except OSError:
        return None
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in text.split("\n"))}
    if status["State"][0] in _ENDED:
        return None
    masks = (_signals(status.get(name, "0")) for name in ("SigBlk", "SigIgn", "SigCgt", "ShdPnd", "SigPnd"))
    switches = int(status.get("voluntary_ctxt_switches", 0))
    return ThreadState(tid, status["Name"], status["State"][0], int(status["TracerPid"]), switches, *masks)


def _signals(mask: str) -> frozenset[int]:
    bits = int(mask, 16)
    return frozenset(number + 1 for number in range(bits.bit_length()) if bits >> number & 1)


def read_threads(pid: int) -> list[ThreadState]:
    """Those that have not ended."""
    with suppress(OSError):
        return [thread for tid in os.listdir(f"/proc/{pid}/task") if (thread := read_thread(pid, int(tid)))]
    return []


def is_alive(pid: int) -> bool:
    """Also if its main thread has ended, and others go on."""
    return bool(read_thread(pid, pid) or read_threads(pid))


def tracer_of(pid: int) -> int | None:
    return next((thread.tracer for thread in read_threads(pid) if thread.tracer), None)


def is_suspended(pid: int) -> bool:
    """Stopped by a signal, as by Ctrl-Z or `scontrol suspend`, or frozen, as by `docker pause`."""
    return any(thread.state == STOPPED for thread in read_threads(pid)) or is_frozen(pid)


def seems_suspended(pid: int) -> bool:
    """For frequent use: it asks the main thread alone, which may be asleep in the kernel while the others stop."""
    main = read_thread(pid, pid)
    return is_suspended(pid) if main is None else main.state == STOPPED or is_frozen(pid)


def is_frozen(pid: int, cgroups: Path = Path("/sys/fs/cgroup")) -> bool:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/cgroup").read_text(errors="replace").splitlines():
            _, controllers, group = line.split(":", 2)
            with suppress(OSError):
                if not controllers and "frozen 1" in Path(f"{cgroups}{group}/cgroup.events").read_text():
                    return True
                if controllers == "freezer" and "FROZEN" in Path(f"{cgroups}/freezer{group}/freezer.state").read_text():
                    return True
    return False


def blocked_threads(pid: int) -> list[ThreadState]:
    """Those that stay in state D without waking. One that only passes through it, as for a read, can be stopped."""
    blocked = [thread for thread in read_threads(pid) if thread.state == UNINTERRUPTIBLE]
    until = time.monotonic() + _BLOCKED_SECONDS
    while blocked and time.monotonic() < until:
        time.sleep(_SAMPLE_SECONDS)
        blocked = [thread for thread in blocked if _sleeps_on(pid, thread)]
    return blocked


def _sleeps_on(pid: int, thread: ThreadState) -> bool:
    now = read_thread(pid, thread.id)
    return now is not None and (now.state, now.switches) == (thread.state, thread.switches)


def can_be_stopped_by(pid: int, number: int) -> bool:
    """Whether a tracer would see the signal. One that is blocked, or taken by `sigwait`, stops no thread."""
    unblocked = (thread for thread in read_threads(pid) if number not in thread.blocked)
    return any("sigtimedwait" not in "".join(place_in_kernel(pid, thread.id)) for thread in unblocked)


def place_in_kernel(pid: int, tid: int) -> list[str]:
    """The kernel's functions, innermost first. Only root gets more than one."""
    task = Path(f"/proc/{pid}/task/{tid}")
    with suppress(OSError):
        frames = [line.partition("] ")[2] for line in (task / "stack").read_text().splitlines()[:_KERNEL_FRAMES]]
        if frames:  # each is `function+0x1a/0x80 [module]`
            return [frame.partition("+")[0] + "".join(frame.partition(" ")[1:]) for frame in frames]
    with suppress(OSError):
        return [name for name in (task / "wchan").read_text().split() if name != "0"]
    return []
