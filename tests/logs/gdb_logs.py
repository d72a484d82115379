"""Logs from real cuda-gdb on staged cores, and their comparison with the cores."""

import io
import os
import resource
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from stage import core
from toolchain import ROOT, cuda_gdb

from hangscope._read.log import read_log

SCRIPT = ROOT / "gdb_scripts" / "collect.gdb"
TABLES = [f"info cuda {table}" for table in ("devices", "kernels", "blocks", "threads", "warps", "lanes")]


def _run(version, path, commands):
    """What the terminal shows, and what cuda-gdb logged."""
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [cuda_gdb(version), "-nx", "-q", "-ex", f"target cudacore {path}"],
            input="".join(f"{command}\n" for command in commands),
            cwd=folder,
            env={**os.environ, "TMPDIR": folder},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
        )
        log = Path(folder, "hangscope-gdb.log")
        return result.stdout, log.read_text() if log.exists() else None


def logged(version, path, commands):
    return _run(version, path, commands)[1]


def collected(version, path):
    return logged(version, path, [f"source {SCRIPT}"])


@cache
def typed(version, case, sm, *commands):
    """A session as someone would copy it from the terminal."""
    shown, _ = _run(version, core(case, sm), ["set trace-commands on", *commands])
    return shown.replace("(cuda-gdb) (cuda-gdb) ", "(cuda-gdb) ").replace("(cuda-gdb) +", "(cuda-gdb) ")


def read(*texts):
    return read_log([io.BytesIO(text.encode()) for text in texts])


def state(snapshot):
    """All that the analysis can see, in a form that compares."""
    return {
        "devices": snapshot.devices,
        "grids": [vars(grid) for grid in snapshot.grids],
        "code": ["".join(listing.text.split()) for module in snapshot.modules for listing in module.listings],
        "registers": snapshot.lane_registers,
        "stacks": snapshot.call_stacks,
        "memory": {space: list(memory) for space, memory in snapshot.memory.items()},
    }


def _places(grid):
    return {cta.index: sorted((g.warp, g.lanes, g.pc, g.exception) for g in cta.groups) for cta in grid.ctas}


def assert_agrees_with_core(log, dump):
    """The log has every thread, and whatever else it holds is what the core holds."""
    numbers = {(grid.device, grid.id): number for number, grid in enumerate(dump.grids)}
    in_core = [numbers[grid.device, grid.id] for grid in log.grids]
    assert sorted(in_core) == list(range(len(dump.grids)))
    for grid, number in zip(log.grids, in_core, strict=True):
        real = dump.grids[number]
        assert (grid.size, grid.block, grid.entry, grid.complete) == (real.size, real.block, real.entry, True)
        assert _places(grid) == _places(real)
        assert {(cta.index, cta.sm) for cta in grid.ctas if cta.sm is not None} <= {(c.index, c.sm) for c in real.ctas}
    for thread, registers in log.lane_registers.items():
        real = dump.registers(thread._replace(grid=in_core[thread.grid]))
        assert {name: real.get(name, 0) for name in registers} == registers
    for thread, stack in log.call_stacks.items():
        assert stack == dump.return_addresses(thread._replace(grid=in_core[thread.grid]))
    for space, memory in log.memory.items():
        real_space = space if space.grid is None else space._replace(grid=in_core[space.grid])
        for address, data in memory:
            words = (dump.read(real_space, address + at, 1) for at in range(len(data)))
            assert b"".join(words) == data
