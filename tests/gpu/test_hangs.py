"""Attaches to real hangs on a real GPU, and keeps every capture in gpu-results/."""

import json
import os
import re
import subprocess

import pytest
from attach.targets import Target, wait_for
from toolchain import HANGSCOPE, hangscope, hangscope_json

from hangscope._diagnose.engine import diagnose
from hangscope._read.files import open_snapshot

pytestmark = pytest.mark.gpu

# A case of hangs.cu: its cause, and the kernel to blame.
CASES = {
    "lost-increment": ("lost-increment", "late_zeroing"),
    "graph-replay": ("lost-increment", "late_zeroing"),
    "full-gpu": ("lost-increment", "late_zeroing"),
    "overshoot": ("overshoot", "row_barrier"),
    "shared-workspace": ("overshoot", "row_barrier"),
    "missing-arrival": ("missing-arrival", "ragged_grid"),
    "cooperative": ("missing-arrival", "ragged_cooperative"),
    "not-resident": ("not-resident", "row_barrier"),
    "abandoned-lock": ("abandoned-lock", "forgetful_lock"),
    "missing-signal": ("missing-signal", "take_turns"),
    "host-flag": ("external-wait", "host_flag"),
    "barrier-mismatch": ("barrier-mismatch", "two_barriers"),
    "warp-divergence": ("warp-divergence", "split_warp"),
    "endless-loop": ("endless-loop", "stuck_stride"),
    "long-loop": (None, "long_loop"),
    "idle": (None, None),
}
CASES_FROM_SM_90 = {
    "mbarrier-arrival": ("mbarrier-stall", "starved_pipeline"),
    "mbarrier-bytes": ("mbarrier-stall", "starved_pipeline"),
    "cluster": ("external-wait", "cluster_pair"),
    "dependent-launch": ("missing-arrival", "early_trigger"),
}
WITHOUT_A_CORE = ("full-gpu", "idle")


def can_write_cores(results):
    version = re.search(r"cuda-gdb (\d+)\.(\d+)", (results / "machine.txt").read_text())
    return version is not None and (int(version[1]), int(version[2])) >= (12, 7)


def attach(target, folder, *options):
    path = folder / "snapshot.hangscope"
    result = hangscope("attach", target.pid, "-o", path, "--json", "--timeout", 30, *options)
    (folder / "report.json").write_text(result.stdout)
    (folder / "stderr.txt").write_text(result.stderr)
    snapshot = open_snapshot(path)
    (folder / "mi.log").write_text(snapshot.mi_log)
    assert target.is_free()
    assert result.returncode == 0, result.stderr
    return snapshot, json.loads(result.stdout)["findings"]


def causes(snapshot):
    return sorted((finding.cause, finding.kernel, sorted(finding.ctas)) for finding in diagnose(snapshot).findings)


@pytest.mark.parametrize("case", CASES | CASES_FROM_SM_90)
def test_attach_finds_the_cause_and_the_target_lives(case, hangs, architecture, results, kept):
    if case in CASES_FROM_SM_90 and architecture < 90:
        pytest.skip("it needs sm_90 or later")
    cause, kernel = (CASES | CASES_FROM_SM_90)[case]
    core = kept / "gpu.nvcudmp" if case not in WITHOUT_A_CORE and can_write_cores(results) else None
    with Target(hangs, case) as target:
        snapshot, findings = attach(target, kept, *(["--core", core] if core else []))
        if case == "host-flag":
            assert target.ask("release") == "finished"
    assert snapshot.gpu_state == "captured" and snapshot.devices
    assert any(kernel in grid.name for grid in snapshot.grids) if kernel else snapshot.grids == []
    assert all(grid.complete and grid.entry for grid in snapshot.grids)
    assert "main" in [frame.function for frame in snapshot.host_threads[0].frames]
    assert [(each["cause"], kernel in each["kernel"]) for each in findings[:1]] == ([(cause, True)] if cause else [])
    if case == "host-flag":
        assert {(wait["observed"], wait["expected"]) for wait in findings[0]["waits"]} == {(40, 41)}
    if core:
        assert causes(open_snapshot(core)) == causes(snapshot)


@pytest.mark.parametrize("moment", ["killed-in-mid-attach", "killed-with-the-gpu-stopped"])
def test_the_kernel_survives_hangscope(moment, hangs, kept):
    path = kept / "snapshot.hangscope"
    with Target(hangs, "host-flag") as target:
        with subprocess.Popen([*HANGSCOPE, "attach", str(target.pid), "-o", path], stdout=subprocess.DEVNULL) as tool:
            wait_for(target.tracer)
            if moment == "killed-with-the-gpu-stopped":
                wait_for(lambda: open_snapshot(path).grids)
            tool.kill()
        wait_for(lambda: not target.tracer())
        assert target.ask() == "alive"
        assert target.ask("release") == "finished"


def test_samples_attach_again_and_again(hangs, kept):
    with Target(hangs, "host-flag") as target:
        report = hangscope_json("attach", target.pid, "-o", kept, "--samples", 2, "--interval", 0.2)
        assert target.ask("release") == "finished"
    assert [bool(open_snapshot(path).grids) for path in kept.glob("*.hangscope")] == [True, True]
    assert report["findings"][0]["cause"] == "external-wait"


def test_the_core_of_a_fault(hangs, kept):
    """A faulted kernel does not stay on the GPU, so the driver writes this core."""
    core = kept / "gpu.nvcudmp"
    variables = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1", "CUDA_COREDUMP_FILE": str(core)}
    subprocess.run([hangs, "fault"], env=os.environ | variables, stdin=subprocess.DEVNULL, cwd=kept, timeout=60)
    for route in ("native", "cuda-gdb"):
        assert hangscope_json("analyze", core, "--via", route)["findings"][0]["cause"] == "fault"
