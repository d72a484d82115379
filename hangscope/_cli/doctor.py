"""hangscope doctor [PID]"""

import argparse
import json
from pathlib import Path

from hangscope._cli.console import positive_integer
from hangscope._cli.rehearse import rehearse

_NOT_READY = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", metavar="PID", nargs="?", type=positive_integer, help="a process to check too; it is not touched")
    add("--cuda-gdb", metavar="PATH", type=Path, help="the cuda-gdb to check")
    add("--via", choices=["cuda-gdb", "pipe"], default="cuda-gdb", help="the route to check (default: cuda-gdb)")
    add("--rehearse", action="store_true", help="capture a small hang of hangscope's own on the GPU, and check it")
    add(
        "-o",
        "--output",
        metavar="PATH",
        type=Path,
        help="the folder where captures would go (default: here); with --rehearse, a file for a record to send us",
    )
    add("--json", action="store_true", help="print one JSON document")
    add("--exit-code", action="store_true", help=f"exit with {_NOT_READY} if a check or the rehearsal fails")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.rehearse:
        return _check(arguments)
    if arguments.pid or arguments.via == "pipe":
        arguments.parser.error("--rehearse attaches cuda-gdb to a process of its own, so it takes no PID and no pipe")
    if rehearse(arguments):
        return 0
    return _NOT_READY if arguments.exit_code else 1


def _check(arguments: argparse.Namespace) -> int:
    from hangscope._live.processes import find_process
    from hangscope._live.readiness import FAILED, run_checks
    from hangscope._report.templating import render_text

    if arguments.pid:
        find_process(arguments.pid)
    checks = []
    for check in run_checks(
        arguments.pid, arguments.cuda_gdb, arguments.output or Path(), by_pipe=arguments.via == "pipe"
    ):
        worded = render_text("doctor_check.txt.j2", case=f"{check.name}/{check.result}", **check.facts)
        text, _, fix = (" ".join(part.split()) for part in worded.partition("\nFix:"))
        checks.append({**check._asdict(), "text": text, "fix": fix or None})
    ready = all(check["status"] != FAILED for check in checks)
    document = {"schema": 1, "via": arguments.via, "ready": ready, "checks": checks}
    print(json.dumps(document) if arguments.json else render_text("doctor.txt.j2", **document).rstrip())
    return _NOT_READY if arguments.exit_code and not ready else 0
