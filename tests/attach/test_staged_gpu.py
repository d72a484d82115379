"""A whole capture with no GPU: real cuda-gdb is given a staged core in place of the process that it was asked for."""

import shlex
import threading

import pytest
from stage import answer, core, mismatch
from stage.case import SYNC, SYNC_SIZE
from toolchain import cuda_gdb, hangscope, hangscope_json

from hangscope._live.debugger import capture_process
from hangscope._live.debugger.positions import read_positions
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import GLOBAL

FAR_FROM_ANY_POINTER = SYNC + SYNC_SIZE - 4


@pytest.fixture
def debugger_of(tmp_path):
    def write(*case):
        (tmp_path / "core").symlink_to(core(*case))
        swap = 's|-target-attach .*|-interpreter-exec console "target cudacore core"|; s|-target-detach|-gdb-version|'
        wrapper = tmp_path / "cuda-gdb"
        folder, program, script = (shlex.quote(str(each)) for each in (tmp_path, cuda_gdb(), swap))
        wrapper.write_text(f'#!/usr/bin/env bash\ncd {folder}\nexec {program} "$@" < <(sed -u {script})\n')
        wrapper.chmod(0o700)
        return wrapper

    return write


def test_attach_reports_the_hang_and_its_snapshot_gives_the_same(debugger_of, start, path):
    options = "-o", path, "--cuda-gdb", debugger_of("tensorrt", 89), "--exit-code"
    result = hangscope("attach", start("driver").pid, *options)
    assert result.returncode == 3 and "Lost increment" in result.stdout and str(path) in result.stdout
    assert mismatch(hangscope_json("analyze", path)["findings"], answer("tensorrt", 89)) is None


def test_what_the_analysis_reads_is_saved_after_the_baseline(debugger_of, start, path):
    early = []

    def analyse(snapshot):
        early.append(open_snapshot(path))
        snapshot.read(GLOBAL, FAR_FROM_ANY_POINTER, 4)

    capture_process(start("driver").pid, path, analyse=analyse, cuda_gdb=debugger_of("partly-lost", 90))
    assert early[0].lane_registers and early[0].read(GLOBAL, SYNC, 4)
    assert early[0].read(GLOBAL, FAR_FROM_ANY_POINTER, 4) is None
    assert open_snapshot(path).read(GLOBAL, FAR_FROM_ANY_POINTER, 4) == bytes(4)


def test_a_capture_cut_short_keeps_its_threads_and_is_marked(debugger_of, start, path, monkeypatch):
    cancel = threading.Event()
    monkeypatch.setattr(
        "hangscope._live.debugger.collector.read_positions", lambda *given: (read_positions(*given), cancel.set())
    )
    program = debugger_of("victim-kernel", 90)
    capture_process(start("driver").pid, path, analyse=print, cuda_gdb=program, cancel=cancel)
    saved = open_snapshot(path)
    assert [(bool(grid.ctas), grid.complete) for grid in saved.grids] == [(True, False), (False, False)]
    assert saved.gpu_state == "captured" and "cut short" in saved.warnings[0]
    assert all(finding["certainty"] != "proven" for finding in hangscope_json("analyze", path)["findings"])
