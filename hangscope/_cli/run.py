"""hangscope run -- COMMAND"""

import argparse
import os
import re
import resource
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli.console import say
from hangscope._cli.watching import (
    add_watch_arguments,
    default_report_arguments,
    make_shelf,
    make_watcher,
    report_captures,
    without_cuda_gdb,
)
from hangscope._errors import HangscopeError

if TYPE_CHECKING:
    from hangscope._watch.job import Job
    from hangscope._watch.shelf import Shelf


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND [ARGUMENT ...]"
    parser.epilog = "The job keeps its streams, signals and exit status. Reports go to stderr and to the folder."
    add_watch_arguments(parser, most_captures=3, also_kills=", or after a dump with --via pipe")
    parser.add_argument(
        "--via",
        choices=("cuda-gdb", "pipe"),
        default="cuda-gdb",
        help="pipe: use the driver's core dump, after three timeouts of silence. It needs no ptrace, "
        "and it costs the job its CUDA context (default: cuda-gdb)",
    )
    parser.add_argument("--keep-core", action="store_true", help="with --via pipe, keep the core: all GPU memory")
    parser.add_argument(
        "--allow-abort", action="store_true", help="with --via pipe, dump even if the driver would then kill the job"
    )
    parser.add_argument(
        "--ignore-lines",
        metavar="REGEX",
        type=_regular_expression,
        help="lines of output that match, such as a health check's, are no sign of life",
    )
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="the job")


def _regular_expression(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from error
    return text


def run(arguments: argparse.Namespace) -> int:
    from hangscope._watch.inheritance import reserve_closed_streams
    from hangscope._watch.job import Job
    from hangscope._watch.streams import Streams

    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        arguments.parser.error("name the job after --")
    if (arguments.keep_core or arguments.allow_abort) and arguments.via != "pipe":
        arguments.parser.error("--keep-core needs --via pipe, and so does --allow-abort")
    if arguments.ignore_lines and arguments.heartbeat:
        arguments.parser.error("with --heartbeat the output is not looked at, so --ignore-lines would do nothing")
    reserve_closed_streams()
    shelf = make_shelf(arguments)
    dumps = _prepare_dumps(shelf) if arguments.via == "pipe" else None
    try:
        variables = _variables(dumps)
        streams = Streams(observe=arguments.heartbeat is None, routine=arguments.ignore_lines)
        job = Job(command, variables, streams)
        stop = threading.Event()
        watch = threading.Thread(target=_watch, args=(arguments, job, shelf, variables, streams.markers, stop))
        watch.start()
        status = job.wait()
        stop.set()
        watch.join()
    finally:
        if dumps:
            _tidy(dumps)
    return _end_like(status)


def _prepare_dumps(shelf: "Shelf") -> Path:
    from hangscope._live.dump_settings import check_usable, settings_of
    from hangscope._live.pipe import COST

    check_usable(settings_of(os.environ))
    folder = shelf.private_folder("dumps-")
    say(f"The driver's core dump is armed. {COST}")
    return folder


def _variables(dumps: Path | None) -> dict[str, str]:
    from hangscope._live.dump_settings import armed
    from hangscope._watch.inheritance import original_environment

    return armed(original_environment(), dumps) if dumps else original_environment()


def _watch(
    arguments: argparse.Namespace,
    job: "Job",
    shelf: "Shelf",
    variables: dict[str, str],
    markers: list[Path],
    stop: threading.Event,
) -> None:
    """The engine is loaded here, once the job runs, so that it neither delays the job nor stops it by failing."""
    from hangscope._live.driver import driver_version, ignores_skip_abort
    from hangscope._live.processes import find_process
    from hangscope._watch.routes import DebuggerRoute, PipeRoute
    from hangscope._watch.signs import file_marks

    try:
        root = find_process(job.pid)
    except HangscopeError:
        return
    by_pipe = arguments.via == "pipe"
    watcher = make_watcher(
        arguments,
        root,
        PipeRoute(variables, arguments.keep_core, arguments.allow_abort)
        if by_pipe
        else DebuggerRoute(arguments.cuda_gdb),
        shelf,
        output_sign=lambda: file_marks(markers),
        stop=stop,
        show=lambda captures: report_captures(default_report_arguments([]), captures, sys.stderr),
        signals_held=job.signals_held,
    )
    try:
        shelf.check_room()
    except HangscopeError as error:
        watcher.scene.say(f"The job runs, but a capture would fail: {error}. {error.remedy or ''}".rstrip())
    if not by_pipe and (warning := without_cuda_gdb(arguments.cuda_gdb)):
        watcher.scene.say(warning)
    if by_pipe and not arguments.allow_abort and ignores_skip_abort(version := driver_version()):
        watcher.scene.say(f"Driver {version} kills a job after its dump, so none is taken without --allow-abort.")
    watcher.run()
    if shelf.has_enough:
        say("That is --max-captures: the job is no longer watched.")


def _tidy(dumps: Path) -> None:
    with suppress(OSError):
        for path in dumps.iterdir():
            if path.is_fifo():
                path.unlink()
            else:
                say(f"A dump is left at {path}")
        dumps.rmdir()


def _end_like(status: int) -> int:
    """A shell stops a script only if the command died of the signal. PID 1 cannot, and gives the shell's number."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status
