"""What is saved with no matcher and no disassembler is enough for a later diagnosis."""

from dataclasses import asdict

import pytest
from stage import answer, core, mismatch
from toolchain import cuda_gdb, hangscope_json

from hangscope._diagnose.engine import diagnose
from hangscope._live.baseline import record_baseline
from hangscope._live.debugger import open_core_via_cuda_gdb
from hangscope._read.files import open_snapshot
from hangscope._snapshot.store import save_snapshot


def findings(snapshot):
    return [asdict(finding) for finding in diagnose(snapshot).findings]


@pytest.mark.parametrize(
    "case",
    [
        ("partly-lost", 89),
        ("init-races-arrival", 90, "-G"),  # on the stack of a callee
        ("grid-sync-short", 90),  # through the driver's part of bank 0
        ("peer-a-step-behind", 80),  # through a table of pointers
        ("dropped-turn", 120),  # a loop with a barrier in it
        ("bytes-owed", 90),  # shared memory
        ("warp-aggregated-wiped", 75),
        ("victim-kernel", 90),
    ],
    ids=str,
)
def test_the_baseline_alone_gives_the_cores_findings(case, path):
    snapshot = open_snapshot(core(*case))
    record_baseline(snapshot)
    assert not snapshot.absent_memory and not snapshot.absent_registers
    save_snapshot(snapshot, path)
    assert findings(open_snapshot(path)) == findings(open_snapshot(core(*case))) != []


def test_so_does_the_baseline_through_cuda_gdb(path):
    with open_core_via_cuda_gdb(core("tensorrt", 89), cuda_gdb()) as snapshot:
        record_baseline(snapshot)
    save_snapshot(snapshot, path)
    assert mismatch(hangscope_json("analyze", path)["findings"], answer("tensorrt", 89)) is None
    assert len(snapshot.lane_registers) == 3 * 34  # of 256 threads in each stuck CTA, one for each PC


def test_with_no_time_the_spinning_lanes_come_first():
    snapshot = open_snapshot(core("tensorrt", 89))
    record_baseline(snapshot, seconds=0)
    assert len(snapshot.lane_registers) < 3 * 34 and "left out" in snapshot.warnings[0]
    assert sum(thread.number == 0 for thread in snapshot.lane_registers) == 34
