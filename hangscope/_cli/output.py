"""The options that every reporting command shares, and the printing of its report."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from hangscope._cli.console import say
from hangscope._errors import HangscopeError
from hangscope._files import keeping_earlier

if TYPE_CHECKING:
    from hangscope._read.job.facts import RankFacts
    from hangscope._snapshot.model import Snapshot

FOUND, CAPTURE_FAILED = 3, 4
_log = logging.getLogger(__name__)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as one JSON document")
    parser.add_argument(
        "--html",
        type=Path,
        metavar="FILE",
        help="also write the report as a self-contained page, which is not redacted",
    )
    parser.add_argument("--bundle", type=Path, metavar="FILE", help="also pack a redacted bug report (.tar.gz)")
    parser.add_argument(
        "--kernel-log", type=Path, metavar="FILE", help="relate the Xids in this kernel log to the hang"
    )
    parser.add_argument(
        "--exit-code",
        action="store_true",
        help=f"exit with {FOUND} for a finding or a suspect rank, else with {CAPTURE_FAILED} if a capture failed",
    )


def report(
    arguments: argparse.Namespace,
    inputs: Iterable[tuple[str, "Snapshot"]],
    *,
    unreadable: Sequence[tuple[str, str]] = (),
    facts: Sequence["RankFacts"] = (),
    stream: TextIO | None = None,
    are_ranks: bool = False,
) -> int:
    kernel_log = read_kernel_log(arguments.kernel_log)
    opened = with_kernel_log(inputs, kernel_log)
    # Opening a core starts nvdisasm, which then runs while the engine and the templates load.
    inputs = chain(iter(list(islice(opened, 1))), opened)  # the list itself would keep that capture to the end
    inputs, for_bundle = tee(inputs) if arguments.bundle else (inputs, iter(()))
    from hangscope._report.document import build_document
    from hangscope._report.templating import load_templates

    load_templates(for_text=not arguments.json)
    document = build_document(inputs, unreadable, are_ranks=are_ranks, facts=facts)
    _log.info("captures analysed: %d, findings: %d", len(document["captures"]), len(document["findings"]))
    files: list[tuple[Path, Callable[[], None]]] = []
    if arguments.html:
        files.append((arguments.html, partial(_write_page, document, arguments.html)))
    if arguments.bundle:
        from hangscope._cli.bundle import pack

        write = partial(pack, for_bundle, arguments.bundle, unreadable=unreadable, facts=facts, are_ranks=are_ranks)
        files.append((arguments.bundle, partial(write, kernel_log=kernel_log)))
    if len({os.path.realpath(path) for path, _ in files}) < len(files):
        say(f"--html and --bundle both name {arguments.bundle}, so the page will be moved aside")
    _deliver(partial(_print, document, arguments.json, stream or sys.stdout), files)
    return _exit_status(document, has_job_files=bool(facts)) if arguments.exit_code else 0


def _exit_status(document: dict[str, Any], *, has_job_files: bool) -> int:
    """A healthy job's ranks can stand apart for an instant: among captures alone, a possible suspect is too little."""
    suspects = document["ranks"]["suspects"] if document["ranks"] else []
    if document["findings"] or any(has_job_files or suspect["certainty"] != "possible" for suspect in suspects):
        return FOUND
    superseded = {step["earlier"] for step in document["progress"]}
    latest = (capture for index, capture in enumerate(document["captures"]) if index not in superseded)
    return CAPTURE_FAILED if any(capture["gpu_state"] == "unknown" for capture in latest) else 0


def _print(document: dict[str, Any], as_json: bool, stream: TextIO | None) -> None:
    from hangscope._report.text import render_report

    if stream is None:
        raise HangscopeError("cannot print the report: standard output is closed")
    stream.write(json.dumps(document) + "\n" if as_json else render_report(document))
    stream.flush()


def _write_page(document: dict[str, Any], path: Path) -> None:
    from hangscope._report.html import write_html

    with keeping_earlier(path, say):
        write_html(document, path)


def _deliver(print_report: Callable[[], None], files: list[tuple[Path, Callable[[], None]]]) -> None:
    """One form of the report that fails costs none of the others. The last failure is raised."""
    failures: list[Exception] = []
    written: list[str] = []
    try:
        print_report()
    except Exception as error:
        failures.append(error)
    for path, write in files:
        _log.info("writing %s", path)
        try:
            write()
            written.append(str(path))
        except Exception as error:
            failures.append(error)
    if not failures:
        return
    for failure in failures[:-1]:
        say(str(failure))
    if written:
        say(f"not all of the report could be delivered, but it is whole in {' and '.join(written)}")
    raise failures[-1]


def read_kernel_log(path: Path | None) -> str | None:
    if not path:
        return None
    from hangscope._xid.source import salvage_log

    log, failure = salvage_log(path)
    if failure:
        say(f"{failure}; only the messages before that are used")
    return log


def with_kernel_log(inputs: Iterable[tuple[str, "Snapshot"]], log: str | None) -> Iterator[tuple[str, "Snapshot"]]:
    for source, snapshot in inputs:
        _log.info(
            "read %s: %s, GPU state %s, kernels: %d", source, snapshot.origin, snapshot.gpu_state, len(snapshot.grids)
        )
        if log is not None:
            snapshot.evidence["kernel_log"] = {"value": log}
        yield source, snapshot
