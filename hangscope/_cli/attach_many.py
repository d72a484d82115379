"""hangscope attach for many processes: --all, --slurm, --hosts and --kubernetes"""

import argparse
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli.console import positive_integer, say, stop_on_signal
from hangscope._errors import HangscopeError
from hangscope._files import unused_path

if TYPE_CHECKING:
    from hangscope._live.launchers.launcher import Launcher
    from hangscope._live.many import Capture, Captured
    from hangscope._live.processes import Process
    from hangscope._snapshot.model import Snapshot

_Snapshots = Iterator[tuple[str, "Snapshot"]]
_Failures = list[tuple[str, str]]
_START_SECONDS = 60
_SPARE_SECONDS = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("with many processes", "--output names a new folder, for one snapshot each.")
    add = group.add_argument
    add("--parallel", metavar="N", type=positive_integer, default=4, help="captures at once on a node (default: 4)")
    add("--fanout", metavar="N", type=positive_integer, default=32, help="hosts or pods at once (default: 32)")
    add(
        "--node-python",
        metavar="PATH",
        help="the Python that has hangscope on the nodes (default: this one, or on hosts and pods any on PATH)",
    )
    add = parser.add_argument_group("with --kubernetes").add_argument
    add("-n", "--namespace", help="the pods' namespace (default: kubectl's)")
    add("--context", help="the kubeconfig context (default: kubectl's)")
    add(
        "--container", metavar="NAME", help="the job's container (default: the one with GPUs, or else kubectl's choice)"
    )


def run(arguments: argparse.Namespace) -> int:
    _check_options(arguments)
    if arguments.output:
        return _attach(arguments, arguments.output)
    with unused_path(Path(), time.strftime("hang-%Y%m%d-%H%M%S"), is_folder=True) as folder:
        return _attach(arguments, folder)


def _attach(arguments: argparse.Namespace, folder: Path) -> int:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HangscopeError(f"{folder} is not an empty folder", "Choose a new one, so that no capture is lost.")
    if arguments.kernel_log and not os.access(arguments.kernel_log, os.R_OK):
        raise HangscopeError(f"cannot read {arguments.kernel_log}")
    snapshots, failures = (_on_this_node if arguments.all else _on_other_nodes)(arguments, folder)
    first = next(snapshots, None)
    if first is None:
        for name, reason in failures:
            say(f"{name}: {reason}")
        raise HangscopeError("nothing was captured")
    say(f"The snapshots are in {folder}")
    return _report(arguments, chain([first], snapshots), failures)


def _report(arguments: argparse.Namespace, snapshots: _Snapshots, failures: _Failures) -> int:
    from hangscope._cli.output import report

    gpu_states = set()

    def noting_states() -> _Snapshots:
        for source, snapshot in snapshots:
            gpu_states.add(snapshot.gpu_state)
            yield source, snapshot

    status = report(arguments, noting_states(), unreadable=failures, stream=sys.stdout, are_ranks=True)
    if "unknown" in gpu_states and "captured" not in gpu_states and not arguments.no_pause:
        raise HangscopeError("no process's GPU state could be captured; the report says why")
    return status


def _check_options(arguments: argparse.Namespace) -> None:
    if arguments.core or arguments.pipe:
        arguments.parser.error("--core and --pipe take one process")
    if arguments.via == "pipe" and not arguments.all:
        arguments.parser.error("--via pipe does not reach other nodes; use `hangscope run --via pipe` in the job")
    if arguments.slurm is not None and not re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", str(arguments.slurm)):
        arguments.parser.error("--slurm takes a job's number, such as 1234 or 1234_5")
    if arguments.kubernetes is not None and not arguments.kubernetes.strip():  # kubectl would take every pod
        arguments.parser.error("--kubernetes takes a label selector, such as job-name=train")


def describe(process: "Process") -> str:
    from hangscope._live.evidence.place import place_in_job

    rank = None
    with suppress(OSError):
        rank = place_in_job(process.pid).rank
    return f"{process.pid} ({process.name}{'' if rank is None else f', rank {rank}'})"


def quiet_capture(arguments: argparse.Namespace, cancelled: threading.Event) -> "Capture":
    """A worker that has not loaded CUDA is not paused. Without a cuda-gdb none is, and the rest is still gathered."""
    from hangscope._live.no_pause import capture_without_pause

    if arguments.no_pause:
        return partial(capture_without_pause, kernel_log=arguments.kernel_log)
    from hangscope._diagnose.engine import diagnose
    from hangscope._live.worker_capture import capture_worker

    return partial(
        capture_worker,
        analyse=diagnose,
        cuda_gdb=arguments.cuda_gdb,
        deadline=arguments.deadline,
        kernel_log=arguments.kernel_log,
        cancel=cancelled,
    )


def _on_this_node(arguments: argparse.Namespace, folder: Path) -> tuple[_Snapshots, _Failures]:
    from hangscope._cli.attach_pipe import confirm, dump_options
    from hangscope._live.evidence import look_for_ras
    from hangscope._live.many import RasReport, capture_each, snapshot_name
    from hangscope._live.pipe_dump import dump_together
    from hangscope._live.processes import gpu_processes, own_pids
    from hangscope._live.workers import job_workers

    processes = (gpu_processes if arguments.via == "pipe" else job_workers)(own_pids())
    if not processes:
        raise HangscopeError(
            "you have no process here that uses CUDA or is a rank of a job", "For another user's, run as that user."
        )
    for process in processes:
        say(f"Found {describe(process)}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    targets = [(process, folder / snapshot_name(os.uname().nodename, process.pid)) for process in processes]
    ras = RasReport(look_for_ras([process.pid for process in processes]))
    if arguments.via == "pipe":
        captures = dump_together(targets, dump_options(arguments), go_ahead=lambda: confirm(arguments))
        for each in captures:
            if each.snapshot:
                ras.offer_to(each.snapshot, each.path)
    else:
        cancelled = stop_on_signal()
        capture = ras.added_to(quiet_capture(arguments, cancelled))
        captures = capture_each(targets, capture, at_once=arguments.parallel, cancelled=cancelled, done=_tell)
    return (
        ((str(each.path), each.snapshot) for each in captures if each.snapshot),
        [(f"process {each.process.pid}", each.failure) for each in captures if each.failure],
    )


def _tell(captured: "Captured") -> None:
    say(f"Saved {captured.path}" if captured.path.exists() else f"Could not capture {captured.process.pid}")


def _launcher(arguments: argparse.Namespace) -> "Launcher":
    from hangscope._live.launchers.kubernetes import Kubernetes
    from hangscope._live.launchers.slurm import Slurm
    from hangscope._live.launchers.ssh import Ssh

    if arguments.slurm is not None:
        return Slurm(arguments.slurm)
    if arguments.hosts is not None:
        return Ssh(arguments.hosts)
    return Kubernetes(arguments.kubernetes, arguments.namespace, arguments.context, arguments.container)


def _node_options(arguments: argparse.Namespace) -> list[str]:
    options = [f"--parallel={arguments.parallel}", f"--deadline={arguments.deadline}"]
    if arguments.cuda_gdb:
        options.append(f"--cuda-gdb={Path(arguments.cuda_gdb).absolute()}")
    if arguments.no_pause:
        options.append("--no-pause")
    return options


def _on_other_nodes(arguments: argparse.Namespace, folder: Path) -> tuple[_Snapshots, _Failures]:
    from hangscope._live.launchers.fan_out import Limits, gather_from_nodes
    from hangscope._live.launchers.launcher import NodeTask

    plan = _launcher(arguments).plan(NodeTask(arguments.node_python, _node_options(arguments)))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    count = sum(len(route.nodes) for route in plan.routes)
    say(f"Reaching {count} node{'s' * (count != 1)}.")
    patience = _SPARE_SECONDS + (0 if arguments.no_pause else 2 * arguments.deadline)
    # A step can wait for Slurm's controller for much longer than a login takes.
    limits = Limits(arguments.fanout, _START_SECONDS if arguments.slurm is None else patience, patience)
    gathered = gather_from_nodes(plan, folder, limits, say=say, cancelled=stop_on_signal())
    failures = list(gathered.failures.items())
    return _open_each(gathered.paths, failures), failures


def _open_each(paths: list[Path], failures: _Failures) -> _Snapshots:
    """One at a time, as a large job's would not fit in memory together."""
    from hangscope._read.files import open_snapshot

    for path in paths:
        try:
            yield str(path), open_snapshot(path)
        except HangscopeError as error:
            failures.append((str(path), str(error)))
