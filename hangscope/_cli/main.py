"""Picks the command, and turns errors into a message and an exit status."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from hangscope import __version__
from hangscope._errors import HangscopeError
from hangscope._text import printable

# Each has a module of its name with `add_arguments(parser)` and `run(arguments) -> int`.
# Those modules import the engine inside `run`, which keeps --help quick.
COMMANDS = {
    "attach": "capture a hung process and explain the hang",
    "analyze": "explain a snapshot, GPU core, bundle or cuda-gdb log",
    "demo": "explain a staged sample hang",
    "scan": "list the spin loops and counter races in compiled code",
    "xid": "triage the Xid errors in a kernel log",
    "bundle": "pack a redacted bug report for the vendor",
    "run": "start a job and capture it if it stalls",
    "watch": "capture a running job if it stalls",
    "doctor": "check whether a capture would work here",
    "script": "print a cuda-gdb script that collects a log for `analyze`",
}


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hangscope", description="Explains why a CUDA kernel hangs.")
    parser.add_argument("--version", action="version", version=f"hangscope {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in words[:1]:
            module = importlib.import_module(f"hangscope._cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run, parser=command)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    arguments = _parser(words).parse_args(words)
    gc.set_threshold(100_000)  # an analysis makes many objects and frees few, so frequent collections only cost time
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except HangscopeError as error:
        print(f"hangscope: {printable(error)}", file=sys.stderr)
        if error.remedy:
            print(f"  {printable(error.remedy)}", file=sys.stderr)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        print(f"hangscope: {printable(subject)}{error.strerror or error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("hangscope: interrupted", file=sys.stderr)
    return 1
