"""Times hangscope beside its baselines and prints the ratios. docs/verification.md has the method and the figures.

Run it with .venv/bin/python, after scripts/test has installed the toolchain.
"""

import argparse
import compileall
import os
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import numpy as np
import short_runs
import stage
from toolchain import HANGSCOPE, ROOT, cuda_gdb

from hangscope import _elf
from hangscope._live.baseline import record_baseline
from hangscope._sass.cubin import Cubin
from hangscope._sass.image import EXECUTABLE, SYMBOL, SYMBOL_TABLE
from hangscope._sass.library import Library
from hangscope._snapshot.model import Cta, Grid, LaneGroup, Snapshot
from hangscope._snapshot.module import Module
from hangscope._snapshot.store import save_snapshot

GLOBAL_MEMORY, CODE = 0x80000002, 0x7F0000000000


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float  # with its children's; less moved than the clock by other work on the machine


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
        return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def compare(name, command, baseline, target, repeats):
    """The two take turns, so that both meet the same load."""
    runs = [(run_once(command), run_once(baseline)) for _ in range(repeats)]
    ours, theirs = (Cost(*map(statistics.median, zip(*side, strict=True))) for side in zip(*runs, strict=True))
    time_cell = f"{ours.seconds:.2f} s / {theirs.seconds:.2f} s = {ours.seconds / theirs.seconds:.2f}"
    memory_cell = f"{ours.megabytes:.0f} MB / {theirs.megabytes:.0f} MB = {ours.megabytes / theirs.megabytes:.2f}"
    cpu_cell = f"{ours.cpu_seconds:.2f} s / {theirs.cpu_seconds:.2f} s = {ours.cpu_seconds / theirs.cpu_seconds:.2f}"
    print(f"| {name} | {time_cell} | {cpu_cell} | {memory_cell} | {target} |", flush=True)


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


def loaded(image):
    """Gives the code addresses, as the driver does."""
    image = bytearray(image)
    header = _elf.parse_header(image)
    stored, _ = _elf.read_sections(header, lambda offset, size: bytes(image[offset : offset + size]))
    sections = np.frombuffer(image, _elf.SECTION, len(stored), header.table_offset)
    sections["address"] = np.where(stored["flags"] & EXECUTABLE, CODE + stored["offset"], 0)
    (table,) = stored[stored["type"] == SYMBOL_TABLE]
    symbols = np.frombuffer(image, SYMBOL, int(table["size"]) // SYMBOL.itemsize, int(table["offset"]))
    placed = symbols["section"] < len(stored)
    symbols["value"][placed] += sections["address"][symbols["section"][placed]]
    return bytes(image)


def stuck_in_large_module(module, name, path):
    """A snapshot with one warp at the first poll of a function. It has no memory, as the module is what costs."""
    image = loaded(module.read_bytes())
    library = Library(cubin=Cubin(image))
    section = next(found for found in library.cubin.every_section if name in found.name)
    library.load([section.address])
    kernel = library.kernel(library.find(section.address)[0])
    polls = (kernel.instruction(spin.polls[0].access.site) for spin in kernel.spin_loops)
    pc = section.address + next(poll.offset for poll in polls if poll.function == section.name)
    ctas = [Cta((0, 0, 0), 0, [LaneGroup(0, 2**32 - 1, pc)])]
    grid = Grid(1, 0, section.name, (1, 1, 1), (32, 1, 1), 0, section.address, ctas=ctas)
    save_snapshot(Snapshot("core", modules=[Module(image)], grids=[grid]), path)
    return path


def every_lane_polling(path):
    """A snapshot of a full H100 in which each of 270,336 threads waits on a flag of its own."""
    one_cta = short_runs.captured(path.with_suffix(".nvcudmp"), "own_flags", 1, 1024, short_runs.STATE, 1)
    record_baseline(one_cta)
    save_snapshot(short_runs.filled_with_copies(one_cta, 264), path)
    return path


def in_a_child(function, *arguments):
    """A process's peak memory starts from its parent's, so the parent must stay small."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", metavar="PATTERN", help="run the rows whose names match")
    parser.add_argument(
        "--large-module", nargs=2, metavar=("CUBIN", "FUNCTION"), help="also time a hang in this function"
    )
    arguments = parser.parse_args()
    compileall.compile_dir(ROOT / "hangscope", quiet=1)  # as pip does when it installs
    small, full = (in_a_child(stage.core, case, 90) for case in ("tensorrt", "full-h100"))
    print("| Work | Time: hangscope / baseline | CPU time | Peak memory | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        huge = with_more_memory(full, Path(scratch) / "huge.nvcudmp", 80 * 2**30)
        many, few = (folder_of_ranks(Path(scratch) / str(count), count) for count in (1024, 102))
        polling = in_a_child(every_lane_polling, Path(scratch) / "polling.hangscope")
        python = [sys.executable, "-c", "pass"]
        rows = [
            ("`tensorrt`, sm_90", analyze(small), opening_in_cuda_gdb(small), "1"),
            ("`full-h100`", analyze(full), opening_in_cuda_gdb(full), "0.25 and 0.5"),
            ("Every lane polls its own flag, against `tensorrt`", analyze(polling), analyze(small), "5 s"),
            ("`full-h100` with 80 GiB, against without", analyze(huge), analyze(full), "1.2 and 1.2"),
            ("`full-h100` over MI", analyze(full, "--via", "cuda-gdb"), opening_in_cuda_gdb(full), "2"),
            ("1,024 ranks, against 102", analyze(many), analyze(few), "12, within 30 s"),
            ("`--help`, against starting Python", [*HANGSCOPE, "--help"], python, "0.2 s"),
        ]
        if arguments.large_module:
            module, function = arguments.large_module
            stuck = in_a_child(stuck_in_large_module, Path(module), function, Path(scratch) / "large.hangscope")
            rows.append(("A hang in a large module, against `tensorrt`", analyze(stuck), analyze(small), "5 s"))
        for row in (row for row in rows if re.search(arguments.only, row[0])):
            compare(*row, arguments.repeats)


if __name__ == "__main__":
    main()
