"""hangscope demo"""

import argparse

from hangscope._cli.output import add_report_arguments, report

_SAMPLE = "tensorrt.sm_89.nvcudmp.xz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from importlib import resources

    from hangscope._read.files import open_snapshot

    with resources.as_file(resources.files("hangscope.sample_dumps") / _SAMPLE) as path:
        snapshot = open_snapshot(path)
    snapshot.tools["staged"] = "yes"  # a core of this driver has no place to say so
    return report(arguments, [(_SAMPLE, snapshot)])
