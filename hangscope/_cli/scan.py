"""hangscope scan PATH..."""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from hangscope._errors import HangscopeError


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
    parser.add_argument(
        "--exit-code", action="store_true", help="exit with 3 if there is a warning that the baseline does not list"
    )
    parser.add_argument("--baseline", metavar="FILE", type=Path, help="accept the warnings that this file lists")
    parser.add_argument("--write-baseline", metavar="FILE", type=Path, help="accept every warning, and list them here")


def run(arguments: argparse.Namespace) -> int:
    from hangscope._report.templating import render_text
    from hangscope._scan.baseline import Baseline, baseline_of, mark_accepted, read_baseline, write_baseline
    from hangscope._scan.document import scan
    from hangscope._scan.model import Filters

    baseline = read_baseline(arguments.baseline) if arguments.baseline else Baseline()
    if arguments.write_baseline:
        _check_replaceable(arguments.write_baseline)
    filters = Filters(tuple(arguments.arch), tuple(arguments.kernel))
    with _progress_bar() as progress:
        document = scan(arguments.paths, filters, arguments.jobs, progress)
    if arguments.write_baseline:
        baseline = baseline_of(document)
    mark_accepted(document, baseline)
    print(json.dumps(document) if arguments.json else render_text("scan.txt.j2", **document).rstrip())
    if arguments.write_baseline:
        write_baseline(arguments.write_baseline, baseline)
    return 3 if document["new_warnings"] and arguments.exit_code else 0


def _check_replaceable(path: Path) -> None:
    """Before the scan, which can be long. Only an earlier baseline is written over."""
    from hangscope._scan.baseline import read_baseline

    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise HangscopeError(f"cannot write {path}: it is not a file in a folder that exists")
    if path.exists() and path.stat().st_size:
        try:
            read_baseline(path)
        except HangscopeError as error:
            raise HangscopeError(f"{error}, so it is not written over", "Name another file.") from error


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
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.fields[left]}")
    is_hidden, start = not sys.stderr.isatty(), time.monotonic()
    # No refreshing thread, as the workers are forked.
    with Progress(
        "Scanning", *columns, console=Console(stderr=True), transient=True, auto_refresh=False, disable=is_hidden
    ) as bar:
        task = bar.add_task("", total=None, left="")

        def show(done: int, total: int) -> None:
            left = _time_left(done, total, time.monotonic() - start)
            bar.update(task, completed=done, total=total, left=left, refresh=True)

        yield show


def _time_left(done: int, total: int, elapsed: float) -> str:
    """Judged from the start. Long jobs end in bunches, so the pace between two of them says little."""
    if not done:
        return "so far"
    return f"so far, about {timedelta(seconds=round(elapsed * (total - done) / done))} left"
