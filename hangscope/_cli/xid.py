"""hangscope xid [FILE...]"""

import argparse
import json
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hangscope._xid.document import Log
    from hangscope._xid.since import Since

_STDIN = 0
_SINCE_FORMS = '"2026-03-14 09:00", 09:00, today, yesterday, 2h, "30 min ago", or [5000] for seconds after boot'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="*",
        type=Path,
        help="kernel logs, plain or compressed, or - for stdin "
        "(default: stdin if it is a pipe or a file, else this machine's log)",
    )
    parser.add_argument("--local", action="store_true", help="read this machine's log, whatever stdin is")
    parser.add_argument("--since", type=_since, metavar="TIME", help=f"leave out what came earlier: {_SINCE_FORMS}")
    parser.add_argument(
        "-f",
        "--follow",
        action="store_true",
        help="keep reading, and print each incident as it comes; takes one FILE at most",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document; with --follow, JSON lines")
    parser.add_argument("--exit-code", action="store_true", help="exit with 3 if there is an incident")


def _since(text: str) -> "Since":
    from hangscope._xid.since import parse_since

    if since := parse_since(text, datetime.now()):
        return since
    raise argparse.ArgumentTypeError(f"{text!r} is not a time such as {_SINCE_FORMS}")


def run(arguments: argparse.Namespace) -> int:
    if arguments.local and arguments.files:
        arguments.parser.error("--local takes no FILE")
    if arguments.follow and len(arguments.files) > 1:
        arguments.parser.error("--follow takes one FILE")
    with _logs(arguments) as logs:
        if arguments.follow:
            found = _follow(logs[0][1], arguments.since, arguments.json)
        else:
            found = _report(logs, arguments.since, arguments.json)
    return 3 if found and arguments.exit_code else 0


@contextmanager
def _logs(arguments: argparse.Namespace) -> Iterator[list["Log"]]:
    from hangscope._xid.rotation import oldest_first
    from hangscope._xid.source import machine_lines

    paths = oldest_first(arguments.files)
    if arguments.local or (not paths and (sys.stdin is None or stat.S_ISCHR(os.fstat(_STDIN).st_mode))):
        with machine_lines(follow=arguments.follow) as lines:
            yield [(None, lines)]
    else:
        yield [(path if len(paths) > 1 else None, _lines(path, arguments.follow)) for path in paths or [Path("-")]]


def _lines(path: Path, follow: bool) -> Iterable[str]:
    from hangscope._xid import source

    if str(path) == "-":
        return source.stdin_lines()
    return source.growing_file_lines(path) if follow and path.is_file() else source.file_lines(path)


def _report(logs: list["Log"], since: "Since | None", as_json: bool) -> bool:
    from hangscope._report.templating import render_text
    from hangscope._xid.document import describe_logs

    document = describe_logs(logs, since)
    _word(document["warnings"])
    for incident in document["incidents"]:
        _word(incident["notes"])
    print(json.dumps(document) if as_json else render_text("xid.txt.j2", **document).rstrip())
    return bool(document["incidents"])


def _follow(lines: Iterable[str], since: "Since | None", as_json: bool) -> bool:
    from hangscope._report.templating import render_text
    from hangscope._xid.document import SCHEMA, describe_incident
    from hangscope._xid.follow import follow

    # A flag and not an exception, so that an incident which is held or half printed still comes out.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    found = False
    for incident in map(describe_incident, follow(lines, stop.is_set, since)):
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
