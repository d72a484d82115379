"""hangscope attach --all, and hangscope attach --slurm JOBID"""

import argparse
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli.console import positive_integer, say, stop_on_signal
from hangscope._errors import HangscopeError

if TYPE_CHECKING:
    from hangscope._live.many import Captured
    from hangscope._live.processes import Process
    from hangscope._snapshot.model import Snapshot

_Result = tuple[list[tuple[str, "Snapshot"]], list[tuple[str, str]]]
_SRUN_SECONDS = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("with --all or --slurm", "--output names a new folder, for one snapshot each.")
    group.add_argument(
        "--parallel", metavar="N", type=positive_integer, default=4, help="captures at once on a node (default: 4)"
    )
    group.add_argument(
        "--node-python",
        metavar="PATH",
        default=sys.executable,
        help="the Python that has hangscope on the job's nodes (default: this one)",
    )


def run(arguments: argparse.Namespace) -> int:
    from hangscope._cli.output import report

    if arguments.core or arguments.pipe:
        arguments.parser.error("--core and --pipe take one process, not --all or --slurm")
    if arguments.slurm is not None and arguments.via == "pipe":
        arguments.parser.error("--via pipe does not go with --slurm; use `hangscope run --via pipe` in the job")
    if arguments.slurm is not None and not re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", str(arguments.slurm)):
        arguments.parser.error("--slurm takes a job's number, such as 1234 or 1234_5")
    folder = arguments.output or Path(time.strftime("hang-%Y%m%d-%H%M%S"))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HangscopeError(f"{folder} is not an empty folder", "Choose a new one, so that no capture is lost.")
    try:
        snapshots, failures = (_on_this_node if arguments.slurm is None else _on_slurm_nodes)(arguments, folder)
    finally:
        if not arguments.output:
            with suppress(OSError):
                folder.rmdir()
    if not snapshots:
        for name, reason in failures:
            say(f"{name}: {reason}")
        raise HangscopeError("nothing was captured")
    say(f"The snapshots are in {folder}")
    status = report(arguments, snapshots, unreadable=failures, stream=sys.stdout, are_ranks=True)
    if all(snapshot.gpu_state == "unknown" for _, snapshot in snapshots):
        raise HangscopeError("no process's GPU state could be captured; the report says why")
    return status


def describe(process: "Process") -> str:
    from hangscope._live.evidence.process import describe_process

    rank = None
    with suppress(OSError):
        rank = describe_process(process.pid)["rank"]
    return f"{process.pid} ({process.name}{'' if rank is None else f', rank {rank}'})"


def quiet_capture(arguments: argparse.Namespace, cancelled: threading.Event) -> Callable[[int, Path], "Snapshot"]:
    from functools import partial

    from hangscope._diagnose.engine import diagnose
    from hangscope._live.debugger import capture_process, find_cuda_gdb

    find_cuda_gdb(arguments.cuda_gdb)
    return partial(
        capture_process,
        analyse=diagnose,
        cuda_gdb=arguments.cuda_gdb,
        deadline=arguments.deadline,
        kernel_log=arguments.kernel_log,
        cancel=cancelled,
    )


def _on_this_node(arguments: argparse.Namespace, folder: Path) -> _Result:
    import os

    from hangscope._cli.attach_pipe import confirm, dump_options
    from hangscope._live.many import capture_each, snapshot_name
    from hangscope._live.pipe_dump import dump_together
    from hangscope._live.processes import gpu_processes, own_pids

    processes = gpu_processes(own_pids())
    if not processes:
        raise HangscopeError("you have no process here that uses CUDA", "For another user's, run as that user.")
    for process in processes:
        say(f"Found {describe(process)}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    targets = [(process, folder / snapshot_name(os.uname().nodename, process.pid)) for process in processes]
    if arguments.via == "pipe":
        captures = dump_together(targets, dump_options(arguments), go_ahead=lambda: confirm(arguments))
    else:
        cancelled = stop_on_signal()
        capture = quiet_capture(arguments, cancelled)
        captures = capture_each(targets, capture, at_once=arguments.parallel, cancelled=cancelled, done=_tell)
    return (
        [(str(each.path), each.snapshot) for each in captures if each.snapshot],
        [(f"process {each.process.pid}", each.failure) for each in captures if each.failure],
    )


def _tell(captured: "Captured") -> None:
    say(f"Saved {captured.path}" if captured.path.exists() else f"Could not capture {captured.process.pid}")


def _on_slurm_nodes(arguments: argparse.Namespace, folder: Path) -> _Result:
    from hangscope._live.slurm import find_job, gather_from_nodes
    from hangscope._read.files import open_snapshot

    job = find_job(str(arguments.slurm))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    command = [arguments.node_python, "-m", "hangscope._cli.slurm_node", job.id]
    command += [f"--parallel={arguments.parallel}", f"--deadline={arguments.deadline}"]
    if arguments.cuda_gdb:
        command.append(f"--cuda-gdb={Path(arguments.cuda_gdb).absolute()}")
    say(f"Job {job.id} has {len(job.nodes)} node{'s' * (len(job.nodes) != 1)}.")
    patience = 2 * arguments.deadline + _SRUN_SECONDS
    gathered = gather_from_nodes(job, command, folder, say=say, cancelled=stop_on_signal(), patience=patience)
    snapshots, failures = [], list(gathered.failures.items())
    for path in gathered.paths:
        try:
            snapshots.append((str(path), open_snapshot(path)))
        except HangscopeError as error:
            failures.append((str(path), str(error)))
    return snapshots, failures
