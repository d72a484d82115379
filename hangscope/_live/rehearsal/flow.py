"""Starts the hang, captures it, checks the finding, and checks that the process then finishes."""

import json
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hangscope._diagnose.engine import diagnose
from hangscope._errors import HangscopeError
from hangscope._live.debugger import attach_failure, capture_process, wait_until_released
from hangscope._live.driver import driver_version
from hangscope._live.many import explain
from hangscope._live.rehearsal import hang
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import Snapshot

_CAPTURE_SECONDS = 40  # over before the hang ends by itself
_CAUSE = "lost-increment"


@dataclass
class Step:
    name: str  # hang, capture, finding or release
    passed: bool
    text: str


@dataclass
class Rehearsal:
    versions: dict[str, str | None] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    snapshot: Snapshot | None = None

    @property
    def passed(self) -> bool:
        return all(step.passed for step in self.steps)


def rehearse(folder: Path, cuda_gdb: Path | None, progress: Callable[[str], object]) -> Rehearsal:
    """Raises HangscopeError only where there is no GPU."""
    progress("Starting a kernel that hangs")
    command = [sys.executable, "-I", "-S", hang.__file__]
    # A session of its own, so that Ctrl-C does not reach it in mid-attach.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            return _rehearse_on(process, folder / "rehearsal.hangscope", cuda_gdb, progress)
        finally:
            process.kill()
            wait_until_released()


def _rehearse_on(
    process: "subprocess.Popen[bytes]", path: Path, cuda_gdb: Path | None, progress: Callable[[str], object]
) -> Rehearsal:
    started = _next_report(process)
    if "no_gpu" in started:
        raise HangscopeError(f"there is no GPU to rehearse on: {started['no_gpu']}")
    if "failure" in started:
        return Rehearsal(steps=[Step("hang", False, started["failure"])])
    rehearsal = Rehearsal({"GPU": started["gpu"], "driver": driver_version(process.pid), "CUDA": started["cuda"]})
    rehearsal.steps.append(Step("hang", True, f"Process {process.pid} hangs in a kernel that loses increments."))
    try:
        capture_process(
            process.pid, path, analyse=diagnose, cuda_gdb=cuda_gdb, deadline=_CAPTURE_SECONDS, progress=progress
        )
        rehearsal.snapshot = snapshot = open_snapshot(path)  # what counts is what was saved
        rehearsal.versions["cuda-gdb"] = snapshot.tools.get("cuda-gdb")
        rehearsal.steps.append(_check_capture(snapshot))
        if snapshot.gpu_state == "captured":
            rehearsal.steps.append(_check_finding(snapshot))
    except HangscopeError as error:
        rehearsal.steps.append(Step("capture", False, explain(error)))
    progress("Releasing the kernel")
    rehearsal.steps.append(_check_release(process))
    return rehearsal


def _next_report(process: "subprocess.Popen[bytes]") -> dict[str, Any]:
    """The process ends by itself, so this does too. The driver may print lines of its own."""
    assert process.stdout
    for line in process.stdout:
        with suppress(ValueError):
            if line.startswith(b"{"):
                return dict(json.loads(line))
    status = process.wait()
    if status == -signal.SIGALRM:
        return {"failure": "The process was still waiting for the GPU after a minute."}
    how = f"of signal {-status}" if status < 0 else f"with status {status}"
    return {"failure": f"The process died {how}."}


def _check_capture(snapshot: Snapshot) -> Step:
    if failure := attach_failure(snapshot):
        return Step("capture", False, explain(failure))
    paused = f"It was paused for {snapshot.paused_seconds or 0:.1f} s."
    return Step("capture", snapshot.gpu_state == "captured", " ".join([paused, *snapshot.warnings]))


def _check_finding(snapshot: Snapshot) -> Step:
    diagnosis = diagnose(snapshot)
    if not diagnosis.findings:
        problems = [kernel.code_problem for kernel in diagnosis.kernels if kernel.code_problem]
        return Step("finding", False, " ".join(["No hang was found.", *problems]))
    finding = diagnosis.findings[0]
    values = {(wait.observed, wait.expected) for wait in finding.waits}
    found = f"{finding.cause} ({finding.certainty}), with {len(finding.ctas)} blocks stuck."
    is_right = (finding.cause, len(finding.ctas), values) == (_CAUSE, hang.BLOCKS, {(1, hang.BLOCKS)})
    right = f"It should be {_CAUSE}, with {hang.BLOCKS} blocks that read 1 and wait for {hang.BLOCKS}."
    return Step("finding", is_right, found if is_right else f"{found} {right}")


def _check_release(process: "subprocess.Popen[bytes]") -> Step:
    assert process.stdin
    process.stdin.close()
    report = _next_report(process)
    if "failure" in report:
        return Step("release", False, report["failure"])
    if report["result"] != hang.RIGHT_RESULT:
        return Step("release", False, f"The kernel computed {report['result']}, and not {hang.RIGHT_RESULT}.")
    if status := process.wait():
        return Step("release", False, f"The result was right, but the process ended with status {status}.")
    return Step("release", True, "The kernel went on, and the process finished with the right result.")
