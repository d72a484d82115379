"""hangscope attach"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli import attach_many, attach_pipe
from hangscope._cli.console import positive_integer, positive_seconds, say
from hangscope._cli.output import add_report_arguments, report
from hangscope._errors import HangscopeError
from hangscope._files import unused_path

if TYPE_CHECKING:
    from hangscope._snapshot.model import Snapshot

_MAX_SAMPLES = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("pid", metavar="PID", type=positive_integer, nargs="?", help="the hung process")
    which.add_argument("--all", action="store_true", help="every process of yours here that uses CUDA or is a rank")
    which.add_argument("--slurm", metavar="JOBID", help="every rank of a Slurm job, on all of its nodes")
    which.add_argument("--hosts", metavar="LIST|FILE", help="your ranks on these hosts, through ssh: a,b or gpu[1-8]")
    which.add_argument("--kubernetes", metavar="SELECTOR", help="the ranks in the pods with these labels")
    add(
        "--no-pause",
        action="store_true",
        help="gather stacks and logs only, without stopping any process: the safe first look",
    )
    add("--via", choices=["cuda-gdb", "pipe"], default="cuda-gdb", help="how to capture (default: cuda-gdb)")
    add(
        "-o",
        "--output",
        metavar="PATH",
        type=Path,
        help="the snapshot's file, or a folder for it (default: a new file in the working directory)",
    )
    add(
        "--timeout",
        dest="deadline",
        metavar="SECONDS",
        type=positive_seconds,
        default=120.0,
        help="detach after this long, with what has been read (default: 120)",
    )
    add("--cuda-gdb", metavar="PATH", type=Path, help="the cuda-gdb to use (default: from PATH or the CUDA install)")
    add("--core", metavar="FILE", type=Path, help="also write a GPU core, which can be as large as the GPU's memory")
    add("--samples", metavar="N", type=positive_integer, default=1, help="capture N times, to see whether it moves")
    add(
        "--interval",
        metavar="SECONDS",
        type=positive_seconds,
        default=5.0,
        help="the time between samples (default: 5)",
    )
    add_report_arguments(parser)
    attach_many.add_arguments(parser)
    attach_pipe.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    _check_options(arguments)
    if arguments.pid is None:
        return attach_many.run(arguments)
    with _snapshot_paths(arguments.pid, arguments.output, arguments.samples) as paths:
        return _attach(arguments, paths)


def _attach(arguments: argparse.Namespace, paths: list[Path]) -> int:
    _check_files(arguments, paths)
    if arguments.via == "pipe":
        arguments.output = paths[0]
        return attach_pipe.run(arguments)
    if arguments.pipe:
        arguments.parser.error("--pipe goes with --via pipe")
    if arguments.no_pause:
        return _report(arguments, [(paths[0], _look(arguments, paths[0]))])
    return _report(arguments, _take_samples(arguments, paths))


def _check_options(arguments: argparse.Namespace) -> None:
    if arguments.samples > 1 and (arguments.pid is None or arguments.via == "pipe"):
        arguments.parser.error("--samples takes one process and cuda-gdb")
    if arguments.samples > _MAX_SAMPLES:
        arguments.parser.error(f"--samples takes at most {_MAX_SAMPLES}")
    if arguments.no_pause and (arguments.via == "pipe" or arguments.core or arguments.samples > 1):
        arguments.parser.error("--no-pause reads no GPU state, so it does not go with --via pipe, --core or --samples")
    if arguments.kubernetes is None and (arguments.namespace or arguments.context or arguments.container):
        arguments.parser.error("--namespace, --context and --container go with --kubernetes")


def _check_files(arguments: argparse.Namespace, snapshots: list[Path]) -> None:
    """Before the target is touched, as there may be no second chance."""
    captures = [*snapshots, *filter(None, [arguments.core])]
    outputs = [*captures, *filter(None, [arguments.html, arguments.bundle])]
    if len({path.resolve() for path in outputs}) < len(outputs):
        arguments.parser.error("each output needs a file of its own")
    for path in outputs:
        if not path.parent.is_dir():
            raise HangscopeError(f"cannot write {path}: there is no folder {path.parent}")
    for path in filter(_holds_data, captures):
        raise HangscopeError(f"{path} exists, and may be an earlier capture", "Choose another name, or remove it.")
    if arguments.kernel_log and not os.access(arguments.kernel_log, os.R_OK):
        raise HangscopeError(f"cannot read {arguments.kernel_log}")


def _report(arguments: argparse.Namespace, captures: "list[tuple[Path, Snapshot]]") -> int:
    from hangscope._live.debugger import attach_failure

    arguments.kernel_log = None  # it is in the snapshots, and a pipe cannot be read again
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
    if arguments.core and not _holds_data(arguments.core):
        raise HangscopeError(f"no GPU core was written to {arguments.core}; the report says why")
    return status


def _look(arguments: argparse.Namespace, path: Path) -> "Snapshot":
    from hangscope._cli.progress import showing_progress
    from hangscope._live.many import with_ras
    from hangscope._live.no_pause import capture_without_pause

    with showing_progress() as progress:
        progress("Gathering evidence")
        capture = partial(capture_without_pause, kernel_log=arguments.kernel_log)
        return with_ras(capture, [arguments.pid])(arguments.pid, path)


def _take_samples(arguments: argparse.Namespace, paths: list[Path]) -> "list[tuple[Path, Snapshot]]":
    from hangscope._cli.progress import showing_progress
    from hangscope._diagnose.engine import diagnose
    from hangscope._live.debugger import capture_process
    from hangscope._live.many import with_ras

    captures: list[tuple[Path, Snapshot]] = []
    try:
        with showing_progress() as progress:
            for path in paths:
                if captures:
                    progress("Waiting for the next sample")
                    time.sleep(arguments.interval)
                capture = partial(
                    capture_process,
                    analyse=diagnose,
                    cuda_gdb=arguments.cuda_gdb,
                    deadline=arguments.deadline,
                    core=None if captures else arguments.core,
                    kernel_log=arguments.kernel_log,
                    progress=progress,
                )
                snapshot = (capture if captures else with_ras(capture, [arguments.pid]))(arguments.pid, path)
                captures.append((path, snapshot))
                if snapshot.gpu_state == "unknown":
                    break
    except KeyboardInterrupt:
        for path in filter(_holds_data, paths):
            say(f"what was captured is in {path}")
        raise
    except HangscopeError as error:
        if not captures:
            raise
        captures[-1][1].warn(f"No further sample was taken: {error}.")
    return captures


@contextmanager
def _snapshot_paths(pid: int, output: Path | None, samples: int) -> Iterator[list[Path]]:
    from hangscope._snapshot.store import SUFFIX

    endings = [f"-{number + 1}" for number in range(samples)] if samples > 1 else [""]
    if output and not output.is_dir():
        yield [output.with_stem(output.stem + ending) for ending in endings]
        return
    folder = output or Path("." if os.access(".", os.W_OK) else tempfile.gettempdir())
    stem = f"hang-{pid}-{time.strftime('%Y%m%d-%H%M%S')}"
    with ExitStack() as claims:
        yield [claims.enter_context(unused_path(folder, stem, ending + SUFFIX)) for ending in endings]


def _holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _pipe_advice(pid: int, snapshot: "Snapshot") -> str | None:
    from hangscope._live.debugger import ptrace_was_denied
    from hangscope._live.pipe import COST, find_pipe

    try:
        has_pipe = ptrace_was_denied(snapshot) and find_pipe(pid)
    except (HangscopeError, OSError):
        return None
    return (
        f"The process has a core dump pipe, so `hangscope attach {pid} --via pipe` needs no tracing. {COST}"
        if has_pipe
        else None
    )
