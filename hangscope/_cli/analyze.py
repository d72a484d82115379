"""hangscope analyze PATH..."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli.console import say
from hangscope._cli.output import add_report_arguments, report
from hangscope._errors import HangscopeError
from hangscope._files import keeping_earlier, refuse_to_overwrite
from hangscope._report.precompile import start_compiling
from hangscope._text import printable

if TYPE_CHECKING:
    from hangscope._snapshot.model import Snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="snapshots, GPU cores, bundles or cuda-gdb logs; a job's Flight Recorder dumps, stacks, logs or RAS "
        "reports; a folder of any of these; or - for standard input",
    )
    parser.add_argument(
        "--via",
        choices=["native", "cuda-gdb"],
        default="native",
        help="read a GPU core with hangscope's own reader, or with cuda-gdb (default: native)",
    )
    parser.add_argument("--cuda-gdb", type=Path, metavar="PATH", help="the cuda-gdb for --via cuda-gdb")
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="also write a snapshot, which is far smaller than a core"
    )
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.save and (len(arguments.paths) > 1 or arguments.paths[0].is_dir()):
        arguments.parser.error("--save takes one input file")
    if arguments.kernel_log == Path("-") and Path("-") in arguments.paths:
        arguments.parser.error("standard input can hold the capture or the kernel log, but not both")
    refuse_to_overwrite((arguments.save, arguments.html, arguments.bundle), (*arguments.paths, arguments.kernel_log))
    start_compiling(for_text=not arguments.json)
    from hangscope._read.inputs import Inputs

    to_save: list[Snapshot] = []
    opener = partial(_through_cuda_gdb, arguments.cuda_gdb) if arguments.via == "cuda-gdb" else None
    inputs = Inputs(arguments.paths, opener)
    captures = _keeping(inputs, to_save) if arguments.save else inputs
    captures = _minding_kernel_log(captures, arguments.kernel_log) if arguments.kernel_log else captures
    try:
        return report(arguments, captures, unreadable=inputs.unreadable, are_ranks=inputs.are_ranks, facts=inputs.facts)
    finally:
        for snapshot in to_save[:1]:
            from hangscope._snapshot.store import save_snapshot

            with keeping_earlier(arguments.save, say):
                save_snapshot(snapshot, arguments.save)
            print(f"Saved {printable(arguments.save)}", file=sys.stderr)


def _minding_kernel_log(captures: Iterable[tuple[str, "Snapshot"]], log: Path) -> Iterator[tuple[str, "Snapshot"]]:
    is_used = False
    for capture in captures:
        is_used = True
        yield capture
    if not is_used:
        say(f"--kernel-log applies to GPU captures, and there is none. `hangscope xid {log}` reads that log.")


def _keeping(captures: Iterable[tuple[str, "Snapshot"]], kept: list["Snapshot"]) -> Iterator[tuple[str, "Snapshot"]]:
    for source, snapshot in captures:
        yield source, snapshot
        kept.append(_with_baseline(snapshot))  # by now it holds all that the analysis read
    if not kept:
        raise HangscopeError("--save needs a GPU capture, and this input holds none")


def _through_cuda_gdb(cuda_gdb: Path | None, path: Path) -> Iterator[tuple[str, "Snapshot"]]:
    from hangscope._live.debugger import open_core_via_cuda_gdb

    with open_core_via_cuda_gdb(path, cuda_gdb) as snapshot:
        yield str(path), snapshot


def _with_baseline(snapshot: "Snapshot") -> "Snapshot":
    from hangscope._live.baseline import record_baseline

    if snapshot.source:
        record_baseline(snapshot)
    return snapshot
