"""The options that every reporting command shares, and the printing of its report."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from hangscope._snapshot.model import Snapshot

FOUND = 3


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as one JSON document")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write the report as a self-contained page")
    parser.add_argument("--bundle", type=Path, metavar="FILE", help="also pack a redacted bug report (.tar.gz)")
    parser.add_argument(
        "--kernel-log", type=Path, metavar="FILE", help="relate the Xids in this kernel log to the hang"
    )
    parser.add_argument("--exit-code", action="store_true", help=f"exit with {FOUND} if there is a finding")


def report(
    arguments: argparse.Namespace,
    inputs: Iterable[tuple[str, "Snapshot"]],
    *,
    unreadable: Sequence[tuple[str, str]] = (),
    stream: TextIO | None = None,
    are_ranks: bool = False,
) -> int:
    opened = with_kernel_log(inputs, arguments.kernel_log)
    # Opening a core starts nvdisasm, which then runs while the engine and the templates load.
    inputs = chain(list(islice(opened, 1)), opened)
    inputs, for_bundle = tee(inputs) if arguments.bundle else (inputs, iter(()))
    from hangscope._report.document import build_document
    from hangscope._report.text import load_templates, render_report

    load_templates(for_text=not arguments.json)
    document = build_document(inputs, unreadable, are_ranks=are_ranks)
    print(json.dumps(document) + "\n" if arguments.json else render_report(document), end="", file=stream or sys.stdout)
    if arguments.html:
        from hangscope._report.html import write_html

        write_html(document, arguments.html)
    if arguments.bundle:
        from hangscope._cli.bundle import pack

        pack(list(for_bundle), arguments.bundle, unreadable=unreadable, are_ranks=are_ranks)
    return FOUND if arguments.exit_code and document["findings"] else 0


def with_kernel_log(inputs: Iterable[tuple[str, "Snapshot"]], path: Path | None) -> Iterator[tuple[str, "Snapshot"]]:
    log = None
    if path:
        from hangscope._xid.source import read_log

        log = read_log(path)
    for source, snapshot in inputs:
        if log is not None:
            snapshot.evidence["kernel_log"] = {"value": log}
        yield source, snapshot
