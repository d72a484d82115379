"""hangscope analyze PATH..."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli.output import add_report_arguments, report
from hangscope._files import refuse_to_overwrite
from hangscope._text import printable

if TYPE_CHECKING:
    from hangscope._snapshot.model import Snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a snapshot, GPU core, bundle or cuda-gdb log; two captures of one process; or a folder of ranks",
    )
    parser.add_argument(
        "--via", choices=["native", "cuda-gdb"], default="native", help="what reads a GPU core (default: native)"
    )
    parser.add_argument("--cuda-gdb", type=Path, metavar="PATH", help="the cuda-gdb for --via cuda-gdb")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the small snapshot of a large core")
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.save and (len(arguments.paths) > 1 or arguments.paths[0].is_dir()):
        arguments.parser.error("--save takes one input file")
    refuse_to_overwrite((arguments.save, arguments.html, arguments.bundle), (*arguments.paths, arguments.kernel_log))
    from hangscope._read.inputs import Inputs
    from hangscope._snapshot.store import save_snapshot

    to_save: list[Snapshot] = []
    inputs = Inputs(arguments.paths, partial(_open, arguments, to_save))
    try:
        return report(arguments, inputs, unreadable=inputs.unreadable, are_ranks=inputs.are_ranks)
    finally:
        for snapshot in to_save[:1]:
            save_snapshot(snapshot, arguments.save)
            print(f"Saved {printable(arguments.save)}", file=sys.stderr)


def _open(arguments: argparse.Namespace, to_save: list["Snapshot"], path: Path) -> Iterator[tuple[str, "Snapshot"]]:
    from hangscope._read.files import open_snapshots

    opened = _through_cuda_gdb(path, arguments.cuda_gdb) if arguments.via == "cuda-gdb" else open_snapshots(path)
    for source, snapshot in opened:
        yield source, snapshot
        if arguments.save:  # by now it holds all that the analysis read
            to_save.append(_with_baseline(snapshot))


def _through_cuda_gdb(path: Path, cuda_gdb: Path | None) -> Iterator[tuple[str, "Snapshot"]]:
    from hangscope._live.debugger import open_core_via_cuda_gdb

    with open_core_via_cuda_gdb(path, cuda_gdb) as snapshot:
        yield str(path), snapshot


def _with_baseline(snapshot: "Snapshot") -> "Snapshot":
    from hangscope._live.baseline import record_baseline

    if snapshot.source:
        record_baseline(snapshot)
    return snapshot
