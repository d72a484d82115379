"""hangscope bundle PATH... -o FILE"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope._cli.console import say
from hangscope._cli.output import read_kernel_log, with_kernel_log
from hangscope._files import keeping_earlier, refuse_to_overwrite

if TYPE_CHECKING:
    from hangscope._read.job.facts import RankFacts
    from hangscope._snapshot.model import Snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="whatever `hangscope analyze` takes")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the .tar.gz to write")
    parser.add_argument(
        "--include",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="add a file, such as nvidia-bug-report.log.gz; text is redacted, anything else is not; may be repeated",
    )
    parser.add_argument("--kernel-log", type=Path, metavar="FILE", help="add this kernel log's driver messages")
    parser.add_argument(
        "--no-redact", action="store_true", help="keep names, secrets, all captured registers and memory, and the cubin"
    )


def run(arguments: argparse.Namespace) -> int:
    from hangscope._read.inputs import Inputs

    output = arguments.output
    refuse_to_overwrite([output], (*arguments.paths, *arguments.include, arguments.kernel_log))
    inputs = Inputs(arguments.paths)
    kernel_log = read_kernel_log(arguments.kernel_log)
    captures = with_kernel_log(inputs, kernel_log)
    pack(
        _with_baseline(captures) if arguments.no_redact else captures,
        output,
        unreadable=inputs.unreadable,
        facts=inputs.facts,
        are_ranks=inputs.are_ranks,
        include=arguments.include,
        kernel_log=kernel_log,
        redact=not arguments.no_redact,
    )
    return 0


def pack(
    inputs: Iterable[tuple[str, "Snapshot"]],
    path: Path,
    *,
    unreadable: Sequence[tuple[str, str]] = (),
    facts: Sequence["RankFacts"] = (),
    are_ranks: bool = False,
    include: Sequence[Path] = (),
    kernel_log: str | None = None,
    redact: bool = True,
) -> None:
    from hangscope._report.bundle import write_bundle
    from hangscope._report.templating import render_text

    with keeping_earlier(path, say):
        contents = write_bundle(
            inputs,
            path,
            unreadable=unreadable,
            facts=facts,
            are_ranks=are_ranks,
            include=include,
            kernel_log=kernel_log,
            redact=redact,
        )
    packed = render_text(
        "bundle/packed.txt.j2", path=path, size=path.stat().st_size, contents=contents, skipped=unreadable
    )
    print(packed, end="", file=sys.stderr)
    if kernel_log == "":
        say("the kernel log holds no message that bears on a hang; --include packs a whole file")


def _with_baseline(captures: Iterable[tuple[str, "Snapshot"]]) -> Iterator[tuple[str, "Snapshot"]]:
    from hangscope._live.baseline import record_baseline

    for source, snapshot in captures:
        if snapshot.source:
            record_baseline(snapshot)
        yield source, snapshot
