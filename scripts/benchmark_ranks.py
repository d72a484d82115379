"""Times `hangscope analyze` on large jobs, and beside PyTorch's torchfrtrace. docs/jobs.md has the figures.

Run it with .venv/bin/python, after scripts/test has installed the toolchain. It needs 3 GB in TMPDIR.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import stage
from jobs import model
from toolchain import HANGSCOPE

from hangscope._live.baseline import record_baseline
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import GLOBAL
from hangscope._snapshot.store import write_snapshot

ENTRIES, GUILTY = 100, 37
TORCHFRTRACE = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]
# A child's peak memory starts at its parent's, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[2:], stdout=open(sys.argv[1], "w"), stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def cost(command, output=os.devnull):
    """Seconds of CPU and megabytes."""
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, output, *map(str, command)], text=True)
    status, seconds, megabytes = map(float, printed.split())
    if status:
        sys.exit(f"failed: {command}")
    return seconds, megabytes


def analyze(folder):
    output = folder.with_suffix(".json")
    measured = cost([*HANGSCOPE, "analyze", folder, "--json"], output)
    named = [suspect["rank"] for suspect in json.loads(output.read_text())["ranks"]["suspects"]]
    if named != [GUILTY]:
        sys.exit(f"{folder} blames {named}")
    return measured


def write_dumps(folder, size):
    """Tensor parallel by 8. One rank never enters the last all-reduce, and every buffer is full."""
    ranks = model.layout(8, 1, size // 8, steps=ENTRIES // 6 + 1)
    for rank in ranks:
        rank.done = len(rank.program) - 1
    ranks[GUILTY].stops_at = ranks[GUILTY].done
    model.write_dumps(ranks, folder, buffer=ENTRIES)


def write_snapshots(folder, size, *, all_differ=False):
    """Every rank waits for a peer but one, which has lost an increment."""
    waiting, guilty = (open_snapshot(stage.core(case, 90)) for case in ("silent-peer", "tensorrt"))
    for snapshot in (waiting, guilty):
        record_baseline(snapshot)
    folder.mkdir()
    for rank in range(size):
        snapshot = guilty if rank == GUILTY else waiting
        snapshot.pid, snapshot.captured_at = 1000 + rank, 1_800_000_000 + rank / 100
        snapshot.evidence["process"] = {"value": {"host_name": f"node{rank // 8}", "rank": rank, "world_size": size}}
        if all_differ:
            snapshot.record(GLOBAL, 0, rank.to_bytes(4, "little"))
        with (folder / f"rank{rank}.hangscope").open("wb") as file:
            write_snapshot(snapshot, file)


def write_unlike_snapshots(folder, size):
    """No two hold the same GPU state, so none shares its diagnosis."""
    write_snapshots(folder, size, all_differ=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dumps", type=int, default=16_384, metavar="N", help="0 to leave them out")
    parser.add_argument("--snapshots", type=int, default=10_000, metavar="N", help="0 to leave them out")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make the inputs here, or use those already here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:

        def made(write, size):
            folder = (arguments.keep or Path(temporary)) / f"{write.__name__.removeprefix('write_')}-{size}"
            if not folder.exists():
                write(folder, size)
            return folder

        if arguments.dumps:
            small = made(write_dumps, 256)
            ours, theirs = analyze(small), cost([*TORCHFRTRACE, small, "--prefix", "trace_"])
            for unit, own, other in zip(("s", "MB"), ours, theirs, strict=True):
                print(f"256 dumps, to torchfrtrace: {own:.1f} {unit} / {other:.1f} {unit} = {own / other:.2f}")
            print(
                "{:,} dumps: {:.1f} s, {:.0f} MB".format(arguments.dumps, *analyze(made(write_dumps, arguments.dumps)))
            )
        if size := arguments.snapshots:
            print("{:,} snapshots: {:.1f} s, {:.0f} MB".format(size, *analyze(made(write_snapshots, size))))
            unlike = made(write_unlike_snapshots, max(size // 10, GUILTY + 1))
            print(
                "{:,} snapshots that all differ: {:.1f} s, {:.0f} MB".format(len(os.listdir(unlike)), *analyze(unlike))
            )


if __name__ == "__main__":
    main()
