"""hangscope attach --via pipe"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli.console import say
from hangscope._errors import HangscopeError

if TYPE_CHECKING:
    from hangscope._live.pipe_dump import DumpOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "with --via pipe", "The driver's core dump needs no ptrace. It costs the process its CUDA context."
    )
    group.add_argument(
        "--pipe", metavar="PATH", type=Path, help="the driver's dump pipe, if hangscope does not find it"
    )
    group.add_argument("--allow-abort", action="store_true", help="go ahead even if the dump may kill the process")
    group.add_argument("--no-disk-check", action="store_true", help="go ahead even if the dump may not fit")
    group.add_argument("-y", "--yes", action="store_true", help="do not ask first on a terminal")


def run(arguments: argparse.Namespace) -> int:
    from contextlib import closing

    from hangscope._cli.output import report
    from hangscope._live.evidence import look_for_ras
    from hangscope._live.many import RasReport
    from hangscope._live.pipe_dump import PipeDump
    from hangscope._live.processes import find_process

    process = find_process(arguments.pid)
    path = arguments.output
    dump = PipeDump(process, path, dump_options(arguments), arguments.core)
    with closing(dump.finder):
        dump.check_room()
        confirm(arguments)
        ras = RasReport(look_for_ras([process.pid]))
        dump.fire()
        try:
            snapshot = dump.collect()
        except KeyboardInterrupt:
            raise HangscopeError(
                "interrupted after the pipe was fired", f"The driver goes on writing into {dump.finder.folder}"
            ) from None
    ras.offer_to(snapshot, path)
    say(f"Saved {path}")
    return report(arguments, [(str(path), snapshot)], stream=sys.stdout)


def dump_options(arguments: argparse.Namespace) -> "DumpOptions":
    from hangscope._diagnose.engine import diagnose
    from hangscope._live.pipe_dump import DumpOptions

    return DumpOptions(
        diagnose,
        say,
        arguments.deadline,
        allow_abort=arguments.allow_abort,
        check_disk=not arguments.no_disk_check,
        pipe=arguments.pipe,
        kernel_log=arguments.kernel_log,
    )


def confirm(arguments: argparse.Namespace) -> bool:
    """States the price, and asks where somebody is there to answer. Raises on a no."""
    from hangscope._live.pipe import COST

    say(COST)
    if not arguments.yes and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        print("Fire it? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise HangscopeError("the pipe was not fired")
    return True
