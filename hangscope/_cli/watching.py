"""What `run` and `watch` share: their options, and the watcher made from them."""

import argparse
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from hangscope._cli.console import positive_integer, positive_seconds, say
from hangscope._errors import HangscopeError

if TYPE_CHECKING:
    from hangscope._live.many import Captured
    from hangscope._live.processes import Process
    from hangscope._watch.routes import DebuggerRoute, PipeRoute
    from hangscope._watch.shelf import Shelf
    from hangscope._watch.signs import Sign
    from hangscope._watch.watcher import Watcher


def add_watch_arguments(parser: argparse.ArgumentParser, *, most_captures: int, also_kills: str = "") -> None:
    add = parser.add_argument
    add(
        "--timeout",
        metavar="SECONDS",
        type=positive_seconds,
        default=300.0,
        help="look at the job after this long with no sign of life (default: 300)",
    )
    add(
        "--heartbeat",
        metavar="FILE",
        type=Path,
        help="the job shows life by touching this file; its output is then ignored",
    )
    add(
        "-o",
        "--output",
        metavar="FOLDER",
        type=Path,
        default=Path("hangscope-captures"),
        help="where captures go (default: %(default)s)",
    )
    add(
        "--max-captures",
        metavar="N",
        type=positive_integer,
        default=most_captures,
        help="stop watching after this many stalls (default: %(default)s)",
    )
    add(
        "--max-size",
        metavar="MIB",
        type=positive_integer,
        default=2048,
        help="start no capture once the folder holds this much (default: %(default)s)",
    )
    add(
        "--on-stall",
        metavar="COMMAND",
        help="run this shell command when a stall is confirmed, or outlasts two alarms; it gets HANGSCOPE_PID, "
        "HANGSCOPE_CAPTURE, HANGSCOPE_OUTCOME and HANGSCOPE_SUSPECTS",
    )
    add("--kill", action="store_true", help=f"end the job if one of its kernels is stuck by itself{also_kills}")
    add("--kill-any-stall", action="store_true", help="end the job after any confirmed stall, a stuck collective too")
    add("--events", metavar="FILE", type=Path, help="append what the watch does, as JSON lines")
    add("--metrics", metavar="FILE", type=Path, help="keep metrics here, in Prometheus's text-file form")
    add("--cuda-gdb", metavar="PATH", type=Path, help="the cuda-gdb to use")
    add(
        "--capture-timeout",
        metavar="SECONDS",
        type=positive_seconds,
        default=120.0,
        help="give up on one capture after this long (default: 120)",
    )


def without_cuda_gdb(cuda_gdb: Path | None) -> str | None:
    """The warning, if there is none to be found."""
    from hangscope._live.debugger import find_cuda_gdb

    try:
        find_cuda_gdb(cuda_gdb)
    except HangscopeError as error:
        return f"Only the host side can be captured: {error}. `hangscope doctor` says how to mend that."
    return None


def make_shelf(arguments: argparse.Namespace) -> "Shelf":
    from hangscope._watch.shelf import Shelf

    return Shelf(arguments.output, arguments.max_captures, arguments.max_size * 2**20)


def make_watcher(
    arguments: argparse.Namespace,
    root: "Process",
    route: "DebuggerRoute | PipeRoute",
    shelf: "Shelf",
    *,
    output_sign: "Sign",
    stop: threading.Event,
    show: Callable[[list["Captured"]], object],
    signals_held: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> "Watcher":
    from hangscope._watch.actions import Response
    from hangscope._watch.alarm import Alarm
    from hangscope._watch.journal import Journal
    from hangscope._watch.looks import Look, Outcome, Scene
    from hangscope._watch.signs import file_marks
    from hangscope._watch.streams import own_writes_show
    from hangscope._watch.watcher import Watcher, load_of

    sign = (lambda: file_marks([arguments.heartbeat])) if arguments.heartbeat else output_sign
    alarm = Alarm(arguments.timeout, sign, lambda: load_of(root))
    alarm.hears_itself = not arguments.heartbeat and not getattr(arguments, "ignore_lines", None) and own_writes_show()

    def tell(text: str) -> None:
        with alarm.own_output():
            say(text)

    def report(stall: Path, look: Look) -> None:
        try:
            for name, words in (("report.txt", []), ("report.json", ["--json"])):
                with (stall / name).open("w", encoding="utf-8") as file:
                    report_captures(default_report_arguments(words), look.captures, file)
        finally:
            with alarm.own_output():
                if look.outcome is Outcome.STALLED:
                    show(look.captures)

    scene = Scene(alarm, stop, tell, signals_held, arguments.capture_timeout, getattr(arguments, "kernel_log", None))
    journal = Journal(root.pid, arguments.events, arguments.metrics)
    response = Response(arguments.on_stall, arguments.kill, arguments.kill_any_stall)
    return Watcher(root, scene, route, shelf, journal, report, response)


def default_report_arguments(words: list[str]) -> argparse.Namespace:
    from hangscope._cli.output import add_report_arguments

    parser = argparse.ArgumentParser()
    add_report_arguments(parser)
    return parser.parse_args(words)


def report_captures(arguments: argparse.Namespace, captures: list["Captured"], stream: TextIO) -> int:
    from hangscope._cli.output import report

    status = report(
        arguments,
        [(str(each.path), each.snapshot) for each in captures if each.snapshot],
        unreadable=[(f"process {each.process.pid}", each.failure) for each in captures if each.failure],
        stream=stream,
    )
    stream.flush()
    return status
