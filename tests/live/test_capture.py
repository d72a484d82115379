"""What a whole capture holds, on the model of the driver."""

import json
import threading

import pytest
from real.cases import hung_nccl_core
from stage import answer, core, mismatch
from stage.case import SYNC, SYNC_SIZE
from toolchain import hangscope_json

from hangscope._live.debugger import capture_process
from hangscope._live.debugger.positions import read_positions
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import GLOBAL

FAR_FROM_ANY_POINTER = SYNC + SYNC_SIZE - 4


@pytest.fixture
def hung_in(trial_on):
    def start(*case):
        trial = trial_on(STAGED_CORES=str(core(*case)))
        trial.start_target()
        return trial

    return start


def capture(trial, **options):
    return capture_process(trial.pid, trial.snapshot, cuda_gdb=trial.built / "cuda-gdb", **options)


def test_attach_reports_the_hang_and_its_snapshot_gives_the_same(hung_in):
    trial = hung_in("tensorrt", 90)
    assert trial.attach("--exit-code") == 3 and trial.causes() == ["lost-increment"]
    assert mismatch(hangscope_json("analyze", trial.snapshot)["findings"], answer("tensorrt", 90)) is None


def test_what_the_analysis_reads_is_saved_after_the_baseline(hung_in):
    trial, early = hung_in("partly-lost", 90), []

    def analyse(snapshot):
        early.append(open_snapshot(trial.snapshot))
        snapshot.read(GLOBAL, FAR_FROM_ANY_POINTER, 4)

    capture(trial, analyse=analyse)
    assert early[0].lane_registers and early[0].read(GLOBAL, SYNC, 4)
    assert early[0].read(GLOBAL, FAR_FROM_ANY_POINTER, 4) is None
    assert open_snapshot(trial.snapshot).read(GLOBAL, FAR_FROM_ANY_POINTER, 4) == bytes(4)


def test_a_capture_cut_short_keeps_its_threads_and_is_marked(hung_in, monkeypatch):
    cancel = threading.Event()
    monkeypatch.setattr(
        "hangscope._live.debugger.collector.read_positions", lambda *given: (read_positions(*given), cancel.set())
    )
    trial = hung_in("victim-kernel", 90)
    capture(trial, analyse=print, cancel=cancel)
    saved = open_snapshot(trial.snapshot)
    assert [(bool(grid.ctas), grid.complete) for grid in saved.grids] == [(True, False), (False, False)]
    assert saved.gpu_state == "captured" and "cut short" in saved.warnings[0]
    assert all(finding["certainty"] != "proven" for finding in hangscope_json("analyze", trial.snapshot)["findings"])


def test_attach_finds_the_wait_in_real_nccl_code(trial_on, tmp_path):
    trial = trial_on(STAGED_CORES=str(hung_nccl_core(tmp_path)))
    trial.start_target()
    assert trial.attach() == 0, trial.text("errors")
    live = json.loads(trial.text("output"))["findings"][0]
    for finding in (live, hangscope_json("analyze", trial.snapshot)["findings"][0]):
        assert (finding["cause"], finding["nccl"]["rank"]) == ("external-wait", 3)
        assert {(wait["peer"], wait["direction"]) for wait in finding["nccl"]["waits"]} == {(2, "receive")}
