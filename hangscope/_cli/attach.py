"""hangscope attach"""

import argparse
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli.console import positive_integer, positive_seconds, say
from hangscope._cli.output import add_report_arguments, report
from hangscope._errors import HangscopeError

if TYPE_CHECKING:
    from hangscope._snapshot.model import Snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", metavar="PID", type=positive_integer, nargs="?", help="the hung process")
    add(
        "-o",
        "--output",
        metavar="PATH",
        type=Path,
        help="the snapshot's file, or a folder for it (default: a new file in the working directory)",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=positive_seconds,
        default=120.0,
        help="detach after this long, with what has been read (default: 120)",
    )
    add("--cuda-gdb", metavar="PATH", type=Path, help="the cuda-gdb to use (default: from PATH or the CUDA install)")
    add("--core", metavar="FILE", type=Path, help="also write a GPU core, which can be as large as the GPU's memory")
    add("--samples", metavar="N", type=positive_integer, default=1, help="capture N times, to see whether it moves")
    add("--interval", metavar="SECONDS", type=positive_seconds, default=5.0, help="between samples (default: 5)")
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.pid is None:
        arguments.parser.error("give the PID of the hung process")
    return _attach(arguments)


def _attach(arguments: argparse.Namespace) -> int:
    from hangscope._capture.debugger import attach_failure

    captures = _take_samples(arguments)
    try:
        status = report(arguments, [(str(path), snapshot) for path, snapshot in captures])
    except BrokenPipeError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, HangscopeError) else f"{type(error).__name__}: {error}"
        kept = ", ".join(str(path) for path, _ in captures)
        raise HangscopeError(f"the report failed: {cause}", f"The capture is kept in {kept}.") from error
    snapshot = captures[-1][1]
    if failure := attach_failure(snapshot):
        remedy = " ".join(filter(None, [failure.remedy, _pipe_advice(arguments.pid, snapshot)]))
        raise HangscopeError(f"cannot capture the GPU state of process {arguments.pid}: {failure}", remedy)
    if arguments.core and (
        missing := [text for _, each in captures for text in each.warnings if "No GPU core" in text]
    ):
        raise HangscopeError(missing[0])
    return status


def _take_samples(arguments: argparse.Namespace) -> "list[tuple[Path, Snapshot]]":
    from hangscope._capture.debugger import capture_process
    from hangscope._cli.progress import showing_progress
    from hangscope._diagnose.engine import diagnose

    captures: list[tuple[Path, Snapshot]] = []
    paths = _snapshot_paths(arguments.pid, arguments.output, arguments.samples)
    before = {path: _identity(path) for path in paths}
    try:
        with showing_progress() as progress:
            for path in paths:
                if captures:
                    progress("Waiting for the next sample")
                    time.sleep(arguments.interval)
                snapshot = capture_process(
                    arguments.pid,
                    path,
                    analyse=diagnose,
                    cuda_gdb=arguments.cuda_gdb,
                    deadline=arguments.timeout,
                    core=None if captures else arguments.core,
                    kernel_log=arguments.kernel_log,
                    progress=progress,
                )
                captures.append((path, snapshot))
                if snapshot.gpu_state == "unknown":
                    break
    except KeyboardInterrupt:
        for path in paths:
            if _identity(path) != before[path]:
                say(f"what was captured is in {path}")
        raise
    except HangscopeError as error:
        if not captures:
            raise
        captures[-1][1].warn(f"No further sample was taken: {error}.")
    return captures


def _snapshot_paths(pid: int, output: Path | None, samples: int) -> list[Path]:
    from hangscope._snapshot.store import SUFFIX

    def numbered(path: Path) -> list[Path]:
        return [path.with_stem(f"{path.stem}-{n + 1}") for n in range(samples)] if samples > 1 else [path]

    if output and not output.is_dir():
        return numbered(output)
    folder = output or Path() if output or os.access(".", os.W_OK) else Path(os.environ.get("TMPDIR") or "/tmp")
    stem, repeat = f"hang-{pid}-{time.strftime('%Y%m%d-%H%M%S')}", 1
    paths = numbered(folder / f"{stem}{SUFFIX}")
    while any(path.exists() for path in paths):
        repeat += 1
        paths = numbered(folder / f"{stem}.{repeat}{SUFFIX}")
    return paths


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _pipe_advice(pid: int, snapshot: "Snapshot") -> str | None:
    from hangscope._capture.debugger import ptrace_was_denied
    from hangscope._capture.pipe import COST, find_pipe

    try:
        has_pipe = ptrace_was_denied(snapshot) and find_pipe(pid)
    except (HangscopeError, OSError):
        return None
    return (
        f"The process has a core dump pipe, so `hangscope attach {pid} --via pipe` needs no tracing. {COST}"
        if has_pipe
        else None
    )
