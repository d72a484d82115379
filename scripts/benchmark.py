"""Times hangscope beside its baselines and prints the ratios. docs/performance.md has the method and the figures.

Run it with .venv/bin/python, after scripts/test has installed the toolchain.
"""

import argparse
import compileall
import os
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import stage
from toolchain import HANGSCOPE, ROOT, cuda_gdb

from hangscope._sass.cubin import Cubin
from hangscope._sass.library import Library

GLOBAL_MEMORY = 0x80000002


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run_once(command):
    with tempfile.TemporaryDirectory() as empty_cache:
        environment = os.environ | {"XDG_CACHE_HOME": empty_cache, "PATH": f"{cuda_gdb().parent}:{os.environ['PATH']}"}
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {command}")
        return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def compare(name, command, baseline, target, repeats):
    """The two take turns, so that both meet the same load."""
    runs = [(run_once(command), run_once(baseline)) for _ in range(repeats)]
    ours, theirs = (Cost(*map(statistics.median, zip(*side, strict=True))) for side in zip(*runs, strict=True))
    time_cell = f"{ours.seconds:.2f} s / {theirs.seconds:.2f} s = {ours.seconds / theirs.seconds:.2f}"
    memory_cell = f"{ours.megabytes:.0f} MB / {theirs.megabytes:.0f} MB = {ours.megabytes / theirs.megabytes:.2f}"
    print(f"| {name} | {time_cell} | {memory_cell} | {target} |", flush=True)


def opening_in_cuda_gdb(core):
    commands = (f"target cudacore {core}", "info cuda threads", "disassemble")
    return [cuda_gdb(), "-nx", "-batch", *(word for command in commands for word in ("-ex", command))]


def analyze(*words):
    return [*HANGSCOPE, "analyze", *words]


def with_more_memory(core, path, size):
    """Grows the lowest section of global memory, as a hole at the end of the file."""
    shutil.copy(core, path)
    with path.open("r+b") as file:
        (table,) = struct.unpack("<Q", os.pread(file.fileno(), 8, 0x28))
        rows = struct.iter_unpack("<IIQQ40x", os.pread(file.fileno(), 64 * 64, table))
        _, row = min((address, row) for row, (_, kind, _, address) in enumerate(rows) if kind == GLOBAL_MEMORY)
        end = path.stat().st_size
        os.pwrite(file.fileno(), struct.pack("<2Q", end, size), table + 64 * row + 24)
        file.truncate(end + size)
    return path


def folder_of_ranks(folder, count):
    folder.mkdir()
    for rank, case in enumerate(("tensorrt", "silent-peer")):
        run_once(analyze(stage.core(case, 90), "--save", folder / f"rank{rank}.hangscope"))
    for rank in range(2, count):
        shutil.copy(folder / "rank1.hangscope", folder / f"rank{rank}.hangscope")
    return folder


def analyse_largest_kernel(path):
    """The part of a diagnosis that grows with the module: finding, disassembling and slicing one function."""
    cubin = Cubin(path.read_bytes())
    section = max(cubin.sections.values(), key=lambda found: found.size)
    library = Library(cubin=cubin)
    library.load_sections([section])
    print(len(library.kernel(library.functions[section.name]).spin_loops), "spin loops in", section.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--large-module", type=Path, metavar="CUBIN", help="also time one function of this module")
    parser.add_argument("--one-function", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one_function:
        return analyse_largest_kernel(arguments.one_function)
    compileall.compile_dir(ROOT / "hangscope", quiet=1)  # as pip does when it installs
    small, full = stage.core("tensorrt", 90), stage.core("full-h100", 90)
    print("| Work | Time: hangscope / baseline | Peak memory | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        huge = with_more_memory(full, Path(scratch) / "huge.nvcudmp", 80 * 2**30)
        many, few = (folder_of_ranks(Path(scratch) / str(count), count) for count in (1024, 102))
        python = [sys.executable, "-c", "pass"]
        rows = [
            ("`tensorrt`, sm_90", analyze(small), opening_in_cuda_gdb(small), "1.5"),
            ("`full-h100`", analyze(full), opening_in_cuda_gdb(full), "0.25 and 0.5"),
            ("The same with 80 GiB, against without", analyze(huge), analyze(full), "1.2 and 1.2"),
            ("`full-h100` over MI", analyze(full, "--via", "cuda-gdb"), opening_in_cuda_gdb(full), "2"),
            ("1,024 ranks, against 102", analyze(many), analyze(few), "12, within 30 s"),
            ("`--help`, against starting Python", [*HANGSCOPE, "--help"], python, "0.2 s"),
        ]
        if arguments.large_module:
            one = [sys.executable, __file__, "--one-function", arguments.large_module]
            rows.append(("A large module's largest function, against `tensorrt`", one, analyze(small), "5 s"))
        for row in rows:
            compare(*row, arguments.repeats)


if __name__ == "__main__":
    main()
