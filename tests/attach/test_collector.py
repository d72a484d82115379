"""The collector under real cuda-gdb, against hangscope's own reader of the same core."""

import gzip
import os
import re
import signal
from dataclasses import replace

import pytest
from stage import answer, core, mismatch
from stage.case import SYNC, SYNC_SIZE
from toolchain import cuda_gdb, hangscope_json

from hangscope._errors import HangscopeError
from hangscope._live.baseline import record_baseline
from hangscope._live.debugger import open_core_via_cuda_gdb
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import GLOBAL, Thread


def comparable(grid):
    """cuda-gdb leaves the count of registers to the cubin, and the core rounds it up."""
    ctas = [replace(cta, groups=sorted(cta.groups, key=lambda each: (each.warp, each.lanes))) for cta in grid.ctas]
    return vars(replace(grid, module=None, registers_per_thread=None, ctas=sorted(ctas, key=lambda cta: cta.index)))


@pytest.mark.parametrize(
    ("version", "case"),
    [
        ("12.4", ("tensorrt", 89)),
        ("12.4", ("victim-device", 80)),
        ("12.4", ("wild-store", 90)),
        ("12.9", ("tensorrt-no-memory", 89)),
        ("12.9", ("trap-blocks-dependent", 90)),
        ("12.9", ("pair-out-of-step", 90)),
        ("12.9", ("too-much-shared", 75)),
        ("13.2", ("init-races-arrival", 90, "-G")),
        ("13.2", ("init-races-arrival", 120)),
        ("13.2", ("lane-spins-on-sibling", 120)),
    ],
    ids=str,
)
def test_it_reads_what_the_core_holds(version, case, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.perturb=128")  # unset memory shows
    native = open_snapshot(core(*case))
    with open_core_via_cuda_gdb(core(*case), cuda_gdb(version)) as ours:
        record_baseline(ours)
    assert (ours.devices, ours.loaded_modules, ours.warnings) == (native.devices, native.loaded_modules, [])
    assert ours.tools["cuda-gdb"] == version and "-cuda-info-threads" in ours.mi_log and ours.source is None
    twins = [next(n for n, other in enumerate(native.grids) if other.id == grid.id) for grid in ours.grids]
    assert sorted(twins) == list(range(len(native.grids)))
    for grid, twin in zip(ours.grids, (native.grids[number] for number in twins), strict=True):
        if "no-memory" in case[0]:
            twin.shared_bytes = None
        assert comparable(grid) == comparable(twin)
        assert ours.modules[grid.module].image == native.modules[twin.module].image
    assert ours.lane_registers
    for thread, registers in ours.lane_registers.items():
        twin = thread._replace(grid=twins[thread.grid])
        assert registers.items() <= native.registers(twin).items()
        assert {"R0", "UR4"} <= registers.keys() and ("P0" in registers or version == "12.4")
        assert ours.call_stacks.get(thread) == native.return_addresses(twin)
    assert bool(ours.memory) != ("no-memory" in case[0])
    for space, memory in ours.memory.items():
        twin = space if space.grid is None else space._replace(grid=twins[space.grid])
        assert all(data == native.read(twin, address, len(data)) for address, data in memory)


def test_the_kernel_is_found_with_no_symbol_and_no_stack(monkeypatch):
    monkeypatch.setattr("hangscope._live.debugger.code._IMAGE", re.compile("never printed"))
    monkeypatch.setattr("hangscope._live.debugger.source.DebuggerSource.return_addresses", lambda *_: None)
    path = core("init-races-arrival", 90, "-G")
    with open_core_via_cuda_gdb(path, cuda_gdb()) as ours:
        assert comparable(ours.grids[0]) == comparable(open_snapshot(path).grids[0])


def test_reads_are_cached_exact_at_an_edge_and_absent_beyond_it():
    path = core("tensorrt", 89)
    native = open_snapshot(path)
    with open_core_via_cuda_gdb(path, cuda_gdb()) as ours:
        for offset, size in [(0, 4), (1, 1), (2, 2), (3, 3), (0x1FE, 8), (SYNC_SIZE - 4, 4)]:
            data = ours.read(GLOBAL, SYNC + offset, size)
            assert data and data == native.read(GLOBAL, SYNC + offset, size)
        assert ours.read(GLOBAL, SYNC - 4, 4) is None and ours.read(GLOBAL, SYNC + SYNC_SIZE - 2, 4) is None
        assert ours.registers(Thread(0, (0, 0, 0), 0)) is None  # it has exited, and no other thread stands in for it
        assert all(ours.read(GLOBAL, SYNC + 0x600 + 4 * word, 4) for word in range(256))
    assert ours.mi_log.count("@global") < 25


def test_a_cuda_gdb_that_dies_leaves_values_absent():
    with open_core_via_cuda_gdb(core("tensorrt", 89), cuda_gdb()) as snapshot:
        os.kill(snapshot.source._session.process.pid, signal.SIGKILL)
        assert snapshot.read(GLOBAL, SYNC, 4) is None
    assert "cuda-gdb ended unexpectedly" in snapshot.warnings[0] and snapshot.grids[0].ctas


def test_the_command_on_a_compressed_core_with_a_hostile_name(tmp_path):
    path, saved = tmp_path / '~ "a"\nshell touch owned; $(touch owned).gz', tmp_path / "saved.hangscope"
    path.write_bytes(gzip.compress(core("partly-lost", 90).read_bytes(), 1))
    options = "--via", "cuda-gdb", "--cuda-gdb", cuda_gdb("13.2"), "--save", saved
    findings = hangscope_json("analyze", path, *options, cwd=tmp_path)["findings"]
    assert mismatch(findings, answer("partly-lost", 90)) is None
    assert mismatch(hangscope_json("analyze", saved)["findings"], answer("partly-lost", 90)) is None
    assert set(tmp_path.iterdir()) == {path, saved}


@pytest.mark.parametrize(
    ("version", "cut", "message"),
    [("13.2", None, "ended unexpectedly"), ("12.9", 5000, "cuda-gdb"), ("12.9", 0, "empty"), ("12.9", 3, "not a GPU")],
)
def test_a_core_that_cuda_gdb_cannot_open(version, cut, message, tmp_path):
    path = tmp_path / "core"
    path.write_bytes(core("tensorrt", 89).read_bytes()[:cut])
    with pytest.raises(HangscopeError, match=message), open_core_via_cuda_gdb(path, cuda_gdb(version)):
        pytest.fail("it was opened")
