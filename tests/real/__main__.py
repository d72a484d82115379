"""Stages cases of real library code, and checks hangscope's report of each against its answer."""

import argparse
import gc
import json
import shutil
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from real.answers import check
from real.cases import CASES, ON_REQUEST


def main():
    parser = argparse.ArgumentParser(prog="python -m real", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="such as 'nccl-*' or 'release-*' (default: all but the releases)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the cores and their answers there")
    arguments = parser.parse_args()
    every = (CASES | ON_REQUEST).items()
    chosen = {name: case for name, case in every if any(fnmatch(name, pattern) for pattern in arguments.patterns)}
    if arguments.patterns and not chosen:
        parser.error(f"no case matches; there are {', '.join(CASES)} and release-VERSION-*")
    gc.set_threshold(100_000)  # as the command does
    faults = []
    for name, case in (chosen or CASES).items():
        folder = arguments.keep or Path(tempfile.mkdtemp())
        try:
            answer, fault = check(case, folder / name)
            (folder / f"{name}.json").write_text(json.dumps(answer, indent=2) + "\n")
        finally:
            if not arguments.keep:
                shutil.rmtree(folder)
        faults.append(fault)
        print(f"{name}: {fault or 'ok'}", flush=True)
    print(f"{faults.count(None)} of {len(faults)} match")
    return int(any(faults))


if __name__ == "__main__":
    sys.exit(main())
