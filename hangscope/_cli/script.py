"""hangscope script"""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Save it as collect.gdb, and type `source collect.gdb` in a cuda-gdb that is attached to the hang."


def run(arguments: argparse.Namespace) -> int:
    from importlib.resources import files

    sys.stdout.write(files("hangscope.gdb_scripts").joinpath("collect.gdb").read_text(encoding="utf-8"))
    return 0
