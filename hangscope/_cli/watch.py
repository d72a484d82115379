"""hangscope watch PID"""

import argparse
import json
import sys

from hangscope._cli.console import positive_integer, say, stop_on_signal
from hangscope._cli.output import FOUND, add_report_arguments
from hangscope._cli.watching import add_watch_arguments, make_shelf, make_watcher, report_captures, without_cuda_gdb
from hangscope._errors import HangscopeError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=positive_integer, help="the job; its children are watched too")
    add_watch_arguments(parser, most_captures=1)
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from hangscope._live.debugger import find_cuda_gdb
    from hangscope._live.processes import can_inspect, find_process
    from hangscope._report.document import build_document
    from hangscope._watch.routes import DebuggerRoute
    from hangscope._watch.signs import output_marks

    if arguments.json and arguments.max_captures > 1:
        arguments.parser.error("--json prints one document, so it cannot go with --max-captures above 1")
    root = find_process(arguments.pid)
    if not can_inspect(root.pid):
        raise HangscopeError(f"process {root.pid} cannot be inspected", "Run as its owner, or as root with SYS_PTRACE.")
    if arguments.cuda_gdb:
        find_cuda_gdb(arguments.cuda_gdb)  # one that was named must be there
    elif warning := without_cuda_gdb(None):
        say(warning)
    shelf = make_shelf(arguments)
    shelf.check_room()
    statuses: list[int] = []
    watcher = make_watcher(
        arguments,
        root,
        DebuggerRoute(arguments.cuda_gdb),
        shelf,
        output_sign=lambda: output_marks(root.pid),
        stop=stop_on_signal(),
        show=lambda captures: statuses.append(report_captures(arguments, captures, sys.stdout)),
    )
    watcher.scene.say(f"Watching {root.pid} ({root.name}). The alarm takes {arguments.timeout:g} s.")
    watcher.run()
    if shelf.stalls:
        return FOUND if FOUND in statuses else max(statuses, default=1)
    say(f"{'The watch was stopped' if root.still_runs() else 'The job has ended'}, with no stall confirmed.")
    if arguments.json:
        print(json.dumps(build_document([])))
    return 0
