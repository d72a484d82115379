"""Checks whether a capture would work, without touching the target. The wording is in doctor_check.txt.j2."""

import ctypes
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hangscope._errors import HangscopeError
from hangscope._live.debugger import find_cuda_gdb
from hangscope._live.debugger.folders import temporary_folder
from hangscope._live.debugger.program import version_of
from hangscope._live.driver import FIRST_WITH_SKIP_ABORT, driver_version, ignores_skip_abort
from hangscope._live.dump_settings import SKIP_ABORT, read_settings
from hangscope._live.evidence import query_gpus
from hangscope._live.evidence.child import run_within
from hangscope._live.evidence.live_environment import current_environment, job_environment
from hangscope._live.evidence.procfs import mapped_files, read_status, read_text
from hangscope._live.evidence.python_stacks import find_py_spy
from hangscope._live.many import explain
from hangscope._live.pipe import find_pipe
from hangscope._live.processes import all_processes, can_inspect, gpu_processes, shares_mounts
from hangscope._live.room import check_folder
from hangscope._xid.source import read_machine_log

OK, WARNING, FAILED = "ok", "warning", "failed"
_SECONDS = 10
_BACK_END = "libcudadebugger.so.1"
_LIBRARY_FOLDERS = ("/usr/lib64", "/usr/lib", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/local/nvidia/lib64")
_FIRST_DRIVER_WITH_BACK_END = 520
_PTRACE_SEIZE = 0x4206
_CAP_SYS_PTRACE = 19


class Check(NamedTuple):
    name: str
    status: str
    result: str  # picks the wording
    facts: dict[str, Any]


def _check(name: str, status: str, result: str, /, **facts: object) -> Check:
    return Check(name, status, result, facts)


def run_checks(pid: int | None, cuda_gdb: Path | None, output: Path, *, by_pipe: bool = False) -> list[Check]:
    driver = _driver()
    variables = job_environment(pid) if pid else dict(os.environ)
    back_end = _back_end(pid, variables, driver)  # it writes the driver's dumps too
    if by_pipe:
        route = [driver, back_end, _skip_abort(pid)]
    else:
        debugger = _debugger(cuda_gdb)
        route = [debugger, driver, _versions(debugger, driver), back_end, check_ptrace(pid), _temporary_folder(pid)]
    checks = [
        _target(pid) if pid else None,
        *route,
        _py_spy(),
        _mps(variables),
        _container(pid),
        _kernel_log(),
        _disk(output),
        _pipe(pid, is_needed=by_pipe) if pid else None,
    ]
    return [check for check in checks if check]


def _target(pid: int) -> Check:
    if not can_inspect(pid):
        return _check("process", WARNING, "hidden", pid=pid)
    if gpu_processes([pid]):
        return _check("process", OK, "uses-cuda", pid=pid)
    return _check("process", WARNING, "no-cuda", pid=pid)


def _debugger(explicit: Path | None) -> Check:
    try:
        path = find_cuda_gdb(explicit)
    except HangscopeError as error:
        return _check("cuda-gdb", FAILED, "missing", reason=str(error))
    try:
        return _check("cuda-gdb", OK, "found", path=str(path), version=version_of(path))
    except HangscopeError as error:
        return _check("cuda-gdb", FAILED, "broken", path=str(path), reason=str(error))


def _py_spy() -> Check:
    if path := find_py_spy():
        return _check("py-spy", OK, "found", path=path)
    return _check("py-spy", WARNING, "missing")


def _skip_abort(pid: int | None) -> Check | None:
    if (version := driver_version(pid)) is None:
        return None
    if ignores_skip_abort(version):
        return _check("skip_abort", FAILED, "too-old", version=version, first=FIRST_WITH_SKIP_ABORT)
    return _check("skip_abort", OK, "known", version=version)


def _driver() -> Check:
    try:
        state = query_gpus(_SECONDS, samples=1)
    except HangscopeError as error:
        return _check("driver", FAILED, "missing", reason=str(error))
    errors = [error for device in state["devices"] for error in device["errors"]]
    problem = state["incomplete"] or next(iter(errors), None)
    facts = {"version": state["driver_version"], "cuda": state["cuda_version"], "gpus": len(state["devices"])}
    return _check("driver", WARNING if problem else OK, "found", problem=problem, **facts)


def _versions(debugger: Check, driver: Check) -> Check | None:
    if debugger.result != "found" or driver.result != "found":
        return None
    facts = {"debugger": debugger.facts["version"], "cuda": driver.facts["cuda"]}
    ours, theirs = (tuple(map(int, version.split("."))) for version in facts.values())
    if ours > theirs:
        return _check("versions", FAILED if ours[0] > theirs[0] else WARNING, "newer", **facts)
    return _check("versions", *((WARNING, "older") if ours[0] < theirs[0] else (OK, "match")), **facts)


def _back_end(pid: int | None, variables: dict[str, str], driver: Check) -> Check:
    if int(driver.facts.get("version", "999").partition(".")[0]) < _FIRST_DRIVER_WITH_BACK_END:
        return _check("back end", OK, "built-in")
    folders = [*filter(None, variables.get("LD_LIBRARY_PATH", "").split(":")), *_LIBRARY_FOLDERS]
    with suppress(OSError):
        folders += re.findall(rf"=> (.+)/{re.escape(_BACK_END)}", run_within(["/sbin/ldconfig", "-p"], _SECONDS).output)
    with suppress(OSError):
        folders += [os.path.dirname(name) for name in (mapped_files(pid) if pid else []) if "/libcuda.so" in name]
    root = f"/proc/{pid}/root" if pid and not shares_mounts(pid) else ""
    for folder in folders:
        if os.path.exists(f"{root}{folder}/{_BACK_END}"):
            return _check("back end", OK, "found", path=f"{folder}/{_BACK_END}")
    return _check("back end", FAILED, "missing", library=_BACK_END)


def _can_trace_a_child() -> bool:
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as child:
        allowed = ctypes.CDLL(None).ptrace(*map(ctypes.c_long, (_PTRACE_SEIZE, child.pid, 0, 0))) == 0
        child.kill()
    return bool(allowed)


def check_ptrace(pid: int | None) -> Check:
    scope = 0
    with suppress(OSError, ValueError):
        scope = int(read_text("/proc/sys/kernel/yama/ptrace_scope"))
    capable = bool(int(read_status(os.getpid())["CapEff"][0], 16) >> _CAP_SYS_PTRACE & 1)
    if not _can_trace_a_child():
        return _check("ptrace", FAILED, "forbidden", scope=scope)
    if pid is None:
        return _check("ptrace", *((WARNING, "yama") if scope and not capable else (OK, "allowed")), scope=scope)
    status = read_status(pid)
    if tracer := int(status["TracerPid"][0]):
        return _check("ptrace", FAILED, "traced", tracer=tracer)
    try:
        # The kernel applies the test of an attach to this open, and the process notices nothing.
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        return _check("ptrace", FAILED, "denied", scope=scope, other_user=int(status["Uid"][0]) != os.getuid())
    except OSError as error:
        return _check("ptrace", WARNING, "unknown", reason=explain(error))
    return _check("ptrace", OK, "allowed", scope=scope)


def _temporary_folder(pid: int | None) -> Check:
    ours, theirs = temporary_folder(pid or os.getpid())
    try:
        tempfile.TemporaryFile(dir=ours).close()
    except OSError as error:
        return _check("TMPDIR", FAILED, "unwritable", theirs=str(theirs), reason=error.strerror)
    if pid and current_environment(pid) is None:
        return _check("TMPDIR", WARNING, "unknown", ours=str(theirs))
    return _check("TMPDIR", OK, "usable", theirs=str(theirs))


def _mps(variables: dict[str, str]) -> Check:
    control = Path(variables.get("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps", "control")
    if os.path.exists(control):
        return _check("MPS", WARNING, "on", sign=f"{control} exists")
    for process in all_processes():
        if process.name.startswith("nvidia-cuda-mps"):
            return _check("MPS", WARNING, "on", sign=f"its daemon runs as {process.pid}")
    return _check("MPS", OK, "off")


def _container(pid: int | None) -> Check:
    if pid and not shares_mounts(pid):
        return _check("container", OK, "elsewhere", pid=pid)
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return _check("container", WARNING, "pod")
    inside = any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv", "/.singularity.d")))
    return _check("container", OK, "inside" if inside else "none")


def _kernel_log() -> Check:
    try:
        read_machine_log(_SECONDS)
    except HangscopeError:
        return _check("kernel log", WARNING, "hidden")
    return _check("kernel log", OK, "readable")


def _disk(output: Path) -> Check:
    try:
        return _check("disk", OK, "room", folder=str(output.absolute()), free_mib=check_folder(output) >> 20)
    except HangscopeError as error:
        return _check("disk", FAILED, "unusable", reason=str(error))


def _pipe(pid: int, *, is_needed: bool) -> Check:
    settings = read_settings(pid)
    if not (pipe := find_pipe(pid, settings)):
        return _check("dump pipe", FAILED, "missing") if is_needed else _check("dump pipe", OK, "none")
    if settings.known and SKIP_ABORT in settings.flags and not ignores_skip_abort(driver_version(pid)):
        return _check("dump pipe", OK, "armed", path=str(pipe))
    return _check("dump pipe", WARNING, "aborts", path=str(pipe), known=settings.known)
