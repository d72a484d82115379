"""hangscope xid [FILE]"""

import argparse
import json
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_STDIN = 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        type=Path,
        help="a kernel log, or - for stdin (default: stdin if it is a pipe or a file, else this machine's log)",
    )
    source.add_argument("--local", action="store_true", help="read this machine's log, whatever stdin is")
    parser.add_argument("-f", "--follow", action="store_true", help="keep reading, and print each incident as it comes")
    parser.add_argument("--json", action="store_true", help="print one JSON document; with --follow, JSON lines")
    parser.add_argument("--exit-code", action="store_true", help="exit with 3 if there is an incident")


def run(arguments: argparse.Namespace) -> int:
    with _lines(arguments) as lines:
        found = _follow(lines, arguments.json) if arguments.follow else _report(lines, arguments.json)
    return 3 if found and arguments.exit_code else 0


@contextmanager
def _lines(arguments: argparse.Namespace) -> Iterator[Iterable[str]]:
    from hangscope._xid import source

    path: Path | None = arguments.file
    if arguments.local or (path is None and (sys.stdin is None or stat.S_ISCHR(os.fstat(_STDIN).st_mode))):
        with source.machine_lines(follow=arguments.follow) as lines:
            yield lines
    elif path is None or str(path) == "-":
        yield source.stream_lines(source.open_log(_STDIN), "stdin")
    elif arguments.follow and path.is_file():
        yield source.growing_file_lines(path)
    else:
        yield source.file_lines(path)


def _report(lines: Iterable[str], as_json: bool) -> bool:
    from hangscope._report.templating import render_text
    from hangscope._xid.document import describe_log

    document = describe_log(lines)
    _word(document["warnings"])
    for incident in document["incidents"]:
        _word(incident["notes"])
    print(json.dumps(document) if as_json else render_text("xid.txt.j2", **document).rstrip())
    return bool(document["incidents"])


def _follow(lines: Iterable[str], as_json: bool) -> bool:
    from hangscope._report.templating import render_text
    from hangscope._xid.document import SCHEMA, describe_incident
    from hangscope._xid.follow import follow

    # A flag and not an exception, so that an incident which is held or half printed still comes out.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    found = False
    for incident in map(describe_incident, follow(lines, stop.is_set)):
        _word(incident["notes"])
        if as_json:
            print(json.dumps({"schema": SCHEMA, **incident}), flush=True)
        else:
            print(render_text("xid_incidents.txt.j2", incidents=[incident]), end="", flush=True)
        found = True
    return found


def _word(notes: list[dict[str, Any]]) -> None:
    from hangscope._report.templating import render_text

    for note in notes:
        note["text"] = " ".join(render_text("xid_note.txt.j2", note=note).split())
