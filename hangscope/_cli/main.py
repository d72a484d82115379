"""Picks the command, and turns errors into a message and an exit status."""

import argparse
import gc
import importlib
import io
import logging
import os
import sys
import threading
from collections.abc import Sequence

from hangscope import __version__
from hangscope._cli.console import add_verbose_argument, say, say_error, start_log
from hangscope._errors import HangscopeError

_log = logging.getLogger(__name__)

# Each has a module of its name with `add_arguments(parser)` and `run(arguments) -> int`.
# Those modules import the engine inside `run`, which keeps --help quick.
COMMANDS = {
    "attach": "capture a hung process and explain the hang",
    "analyze": "explain a hang from saved captures, or from a job's dumps, stacks and logs",
    "inspect": "look at the threads, registers, memory and code in a capture",
    "demo": "explain a staged sample hang",
    "scan": "list the spin loops and counter races in compiled code",
    "xid": "triage the Xids and other causes of a hang in kernel logs",
    "bundle": "pack a redacted bug report for the vendor",
    "run": "start a job and capture it if it stalls",
    "watch": "capture a running job if it stalls",
    "doctor": "check whether a capture would work here",
    "script": "print a cuda-gdb script that collects a log for `analyze`",
}


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hangscope", description="Explains why a CUDA kernel hangs.")
    parser.add_argument("--version", action="version", version=f"hangscope {__version__}")
    parser.add_argument("-v", dest="verbose", action="store_true", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    chosen = next((word for word in words if word != "-v"), None)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == chosen:
            module = importlib.import_module(f"hangscope._cli.{name}")
            module.add_arguments(command)
            add_verbose_argument(command)
            command.set_defaults(run=module.run, parser=command)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    arguments = _parser(words).parse_args(words)
    if arguments.verbose:
        start_log()
    _log.info("hangscope %s, Python %s", __version__, sys.version.split()[0])
    gc.set_threshold(100_000)  # an analysis makes many objects and frees few, so frequent collections only cost time
    threading.excepthook = _explain_thread_failure
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
        if sys.stdout:
            sys.stdout.flush()
        return status
    except (Exception, KeyboardInterrupt) as error:
        _explain(error)
    _flush_or_abandon_stdout()
    return 1


def _explain(error: BaseException) -> None:
    _log.info("the command failed", exc_info=error)
    if isinstance(error, BrokenPipeError):  # the reader has seen all that it wants
        return
    if isinstance(error, HangscopeError):
        say_error(error)
    elif isinstance(error, OSError):
        subject = f"{error.filename}: " if error.filename else ""
        say(f"{subject}{error.strerror or error}")
    elif isinstance(error, KeyboardInterrupt):
        say("interrupted")
    elif isinstance(error, MemoryError):
        say("out of memory")
    else:
        hint = "" if _log.isEnabledFor(logging.INFO) else "; run it again with -v for the traceback"
        say(f"internal error ({type(error).__name__}: {error}){hint}")


def _explain_thread_failure(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_value and not isinstance(failure.exc_value, SystemExit):
        _explain(failure.exc_value)


def _flush_or_abandon_stdout() -> None:
    """Python flushes once more as it exits, and would complain of the same failure."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
