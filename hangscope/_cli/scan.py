"""hangscope scan PATH..."""

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        type=Path,
        help="a cubin, fat binary, library, executable, SASS text or folder, or - for stdin",
    )
    parser.add_argument(
        "--arch", action="extend", default=[], type=_targets, help="only code for these targets, such as sm_80,sm_90"
    )
    parser.add_argument(
        "--kernel",
        metavar="TEXT",
        action="append",
        default=[],
        help="only functions whose symbol or demangled name contains TEXT; may be repeated",
    )
    parser.add_argument("--jobs", metavar="N", type=_count, help="worker processes (default: one for each core)")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--exit-code", action="store_true", help="exit with 3 if a race is flagged")


def run(arguments: argparse.Namespace) -> int:
    from hangscope._report.templating import render_text
    from hangscope._scan.document import scan
    from hangscope._scan.model import Filters

    filters = Filters(tuple(arguments.arch), tuple(arguments.kernel))
    with _progress_bar() as progress:
        document = scan(arguments.paths, filters, arguments.jobs, progress)
    print(json.dumps(document) if arguments.json else render_text("scan.txt.j2", **document).rstrip())
    return 3 if document["races"] and arguments.exit_code else 0


def _targets(text: str) -> list[str]:
    found = [re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d[af]?)", word.strip().lower()) for word in text.split(",")]
    if not all(found):
        raise argparse.ArgumentTypeError(f"{text!r} is not a target such as sm_90")
    return [f"sm_{match[1]}{match[2]}" for match in found if match]


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    # No refreshing thread, as the workers are forked.
    console = Console(stderr=True)
    with Progress(console=console, transient=True, auto_refresh=False, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Scanning", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
