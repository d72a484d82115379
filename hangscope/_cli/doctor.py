"""hangscope doctor [PID]"""

import argparse
import json
from pathlib import Path

from hangscope._cli.console import positive_integer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", metavar="PID", nargs="?", type=positive_integer, help="a process to check too; it is not touched")
    add("--cuda-gdb", metavar="PATH", type=Path, help="the cuda-gdb to check")
    add("-o", "--output", metavar="FOLDER", type=Path, default=Path(), help="where captures would go (default: here)")
    add("--json", action="store_true", help="print one JSON document")
    add("--exit-code", action="store_true", help="exit with 3 if a check fails")


def run(arguments: argparse.Namespace) -> int:
    from hangscope._live.processes import find_process
    from hangscope._live.readiness import FAILED, run_checks
    from hangscope._report.templating import render_text

    if arguments.pid:
        find_process(arguments.pid)
    checks = []
    for check in run_checks(arguments.pid, arguments.cuda_gdb, arguments.output):
        worded = render_text("doctor_check.txt.j2", case=f"{check.name}/{check.result}", **check.facts)
        text, _, fix = (" ".join(part.split()) for part in worded.partition("\nFix:"))
        checks.append({**check._asdict(), "text": text, "fix": fix or None})
    ready = all(check["status"] != FAILED for check in checks)
    document = {"schema": 1, "ready": ready, "checks": checks}
    print(json.dumps(document) if arguments.json else render_text("doctor.txt.j2", **document).rstrip())
    return 3 if arguments.exit_code and not ready else 0
