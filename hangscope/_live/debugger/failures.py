"""Why an attach failed, and what to do about it. cuda-gdb reports most failures only as log lines."""

import os
import re
from contextlib import suppress
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.debugger import target
from hangscope._live.evidence.procfs import read_stat, read_status, read_text
from hangscope._live.thread_states import is_alive, place_in_kernel, read_thread, tracer_of
from hangscope._snapshot.model import Snapshot

_DENIED = "the kernel does not allow tracing this process"
_SYS_PTRACE = 19
_MATCH_THE_DRIVER = "Use the cuda-gdb of the CUDA version that nvidia-smi shows, with --cuda-gdb."
_BACK_END = (
    "Check that the driver's libcudadebugger.so.1 is installed where the target can load it, and that hangscope "
    "runs in the target's container. The target's own output may say more."
)
_QUOTED = "the driver's debugger failed ({said})"
_MOST_THREADS_NAMED = 3
# The first that matches wins.
_KNOWN = (
    ("is executing new program", "the process replaced itself with another program in mid-attach", "Try again."),
    (
        "Could not find CUDA Debugger back-end",
        "the driver's debugger library, libcudadebugger.so.1, is missing",
        _BACK_END,
    ),
    (
        "Incompatible CUDA driver version|The CUDA driver is not compatible",
        "this cuda-gdb does not fit the driver",
        _MATCH_THE_DRIVER,
    ),
    (
        "The CUDA driver has not initialized yet",
        "the process has loaded the CUDA driver, but has not initialised it",
        "If the job has several processes, attach to one that nvidia-smi lists.",
    ),
    (
        "watchdogged GPU",
        "the GPU drives a display, and its watchdog rules out debugging",
        "Run the job on a GPU with no display, or with the display server stopped.",
    ),
    (
        r"Attaching not possible|Failed to attach\. For more",
        "the driver refused the attach: the process is an MPS client, or one of its threads holds a driver lock",
        "Try again. Under MPS, rerun the job without nvidia-cuda-mps-server.",
    ),
    (
        "driver does not support attaching",
        "the driver does not offer an attach, as happens before the process has initialised CUDA",
        "If the job has several processes, attach to one that nvidia-smi lists.",
    ),
    (
        "Attach failed due to .*internal driver error.*",
        "the driver reported an internal error ({said})",
        f"Look for an Xid with `hangscope xid`. {_MATCH_THE_DRIVER}",
    ),
    ("Timed out waiting for the CUDA API to initialize", "the driver's debugger back end did not start", _BACK_END),
    (
        "failed to grab the lock file",
        "another cuda-gdb holds the lock file",
        "End that cuda-gdb, or remove cuda-dbg/cuda-gdb.lock in TMPDIR if none is running.",
    ),
    (
        "Failed to suspend device.*",
        "the driver could not suspend the GPU ({said})",
        f"Look for an Xid with `hangscope xid`. {_MATCH_THE_DRIVER}",
    ),
    (
        "Couldn't write extended state status",
        "this cuda-gdb does not know this CPU's registers",
        "Use a newer cuda-gdb, with --cuda-gdb.",
    ),
    (
        "The program being debugged was signaled while in a function called from GDB",
        "a signal reached the process in mid-attach",
        "Try again.",
    ),
    (
        "The CUDA driver (?:initialization failed|could not allocate|has hit an internal error).*",
        "the driver could not start its debugger ({said})",
        f"Check that no other debugger or profiler is using the GPU. {_MATCH_THE_DRIVER}",
    ),
    ("(?m)^Error: .*CUDBG_ERROR_.*", _QUOTED, f"Look for an Xid with `hangscope xid`. {_MATCH_THE_DRIVER}"),
)


def logged_failure(messages: list[str]) -> HangscopeError | None:
    text = "".join(messages)
    for pattern, cause, remedy in _KNOWN:
        if found := re.search(pattern, text):
            return HangscopeError(cause.format(said=found[0][:300].removesuffix(", error message=")), remedy)
    return None


def silent_failure(pid: int, messages: list[str]) -> HangscopeError:
    """For an attach that shows no GPU, with no message that is known to mean failure."""
    if found := re.search(".*CUDBG_ERROR_.*", "".join(messages)):
        return HangscopeError(_QUOTED.format(said=found[0][:300]), _MATCH_THE_DRIVER)
    if any(path.endswith("(deleted)") for path in target.driver_libraries(pid) or ()):
        return HangscopeError(
            "the driver library was replaced after the process loaded it, so cuda-gdb cannot read it",
            "Put the same version of libcuda back at its path, and try again.",
        )
    return HangscopeError(
        "the process has loaded the CUDA driver, but cuda-gdb found no GPU in it, or gave up waiting for the driver",
        "Check that nvidia-smi lists this process, and try again.",
    )


def already_traced(tracer: int) -> HangscopeError:
    name = "unknown"
    with suppress(OSError):
        name = read_stat(f"/proc/{tracer}").name
    return HangscopeError(
        f"process {tracer} ({name}) is already tracing it, and there can be only one tracer",
        "Detach that one first. Do not kill a cuda-gdb that is attaching: the target can die with it.",
    )


def suspended(pid: int) -> HangscopeError:
    return HangscopeError(
        "the process is stopped or frozen, and reading its GPU means running code in it",
        f"A suspended job is not a hung one. Resume it (`kill -CONT {pid}`, `fg`, `scontrol resume` or "
        "`docker unpause`), and attach if it still makes no progress.",
    )


def deaf_to_signals() -> HangscopeError:
    return HangscopeError(
        "every thread blocks SIGURG, with which cuda-gdb stops the process when the driver has news",
        "cuda-gdb 13.1 or later, on a driver for CUDA 13.1 or later, does not need it.",
    )


def unstoppable(pid: int, thread_ids: list[int]) -> HangscopeError:
    places = []
    for thread in filter(None, (read_thread(pid, tid) for tid in thread_ids[:_MOST_THREADS_NAMED])):
        place = " < ".join(place_in_kernel(pid, thread.id))
        places.append(f"{thread.id} ({thread.name}) in state {thread.state}" + (f", at {place}" if place else ""))
    if len(thread_ids) > _MOST_THREADS_NAMED:
        places.append(f"and {len(thread_ids) - _MOST_THREADS_NAMED} more")
    return HangscopeError(
        f"a debugger must stop every thread, and these do not stop: {'; '.join(places) or 'they have ended since'}",
        "A thread in state D sleeps inside the kernel. If that is in an nvidia module, run `hangscope xid` and "
        "nvidia-bug-report.sh; otherwise look at the file system or device that it waits for.",
    )


def refusal(pid: int, messages: list[str]) -> HangscopeError:
    """Why ptrace itself failed."""
    message = "".join(messages).rpartition("Attaching to ")[2].partition("\n")[2].strip()
    if not is_alive(pid):
        return HangscopeError("the process ended before the attach")
    if tracer := tracer_of(pid):
        return already_traced(tracer)
    if read_thread(pid, pid) is None:
        return HangscopeError("its main thread has exited, and cuda-gdb attaches only through that", "Use --no-pause.")
    if not re.search("Operation not permitted|Permission denied", message):
        return logged_failure([message]) or HangscopeError(f"cuda-gdb said: {message[-300:]}", _MATCH_THE_DRIVER)
    return HangscopeError(_DENIED, _permission_remedy(pid))


def _permission_remedy(pid: int) -> str:
    scope, capable, owner = 0, False, os.geteuid()
    with suppress(OSError, ValueError):
        scope = int(read_text("/proc/sys/kernel/yama/ptrace_scope"))
    with suppress(OSError, LookupError):
        capable = bool(int(read_status(os.getpid())["CapEff"][0], 16) >> _SYS_PTRACE & 1)
        owner = int(read_status(pid)["Uid"][0])
    in_container = "KUBERNETES_SERVICE_HOST" in os.environ or any(
        Path(marker).exists() for marker in ("/.dockerenv", "/run/.containerenv")
    )
    if scope == 3:
        return "kernel.yama.ptrace_scope is 3, which forbids all tracing until the next boot."
    if capable:
        return "hangscope has CAP_SYS_PTRACE, so look for a seccomp, AppArmor or SELinux rule against ptrace."
    if os.geteuid() == 0 or (in_container and owner == os.geteuid()):
        return (
            "Tracing needs CAP_SYS_PTRACE here. Adding it to a container restarts it and loses the hang, so use "
            "`docker exec --privileged` or `kubectl debug --profile=sysadmin`, or attach as root on the host."
        )
    if owner != os.geteuid():
        return "The process belongs to another user. Run hangscope as that user, or with sudo."
    if scope:
        return f"kernel.yama.ptrace_scope is {scope}. Run hangscope with sudo, or have that set to 0."
    return "The process may have made itself undumpable. Run hangscope with sudo."


def record_failure(snapshot: Snapshot, error: HangscopeError) -> None:
    snapshot.gpu_state = "unknown"
    snapshot.evidence["attach"] = {"absent": str(error), "remedy": error.remedy}
    snapshot.warn(f"The GPU's state is unknown, because {error}. {error.remedy or ''}".rstrip())


def attach_failure(snapshot: Snapshot) -> HangscopeError | None:
    """Why `capture_process` left the GPU's state unknown."""
    item = snapshot.evidence.get("attach")
    return HangscopeError(item["absent"], item.get("remedy")) if item else None


def ptrace_was_denied(snapshot: Snapshot) -> bool:
    return str(attach_failure(snapshot)) == _DENIED
