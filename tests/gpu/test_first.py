"""What a short visit to a GPU must settle before all else: real programs, and the states that the stager assumes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from attach.targets import Target
from gpu.test_hangs import attach
from toolchain import hangscope_json

pytestmark = pytest.mark.gpu

FRAMEWORKS = Path(__file__).with_name("frameworks.py")


@pytest.mark.parametrize("how", ["spin", "block"])
def test_the_host_is_inside_cuda_stream_synchronize(how, hangs, kept):
    """The driver refuses an attach while a thread holds its lock, and a thread that waits for a stream may."""
    with Target(hangs, "host-flag", how) as target:
        snapshot, _ = attach(target, kept)
        assert target.ask("release") == "finished"
    assert any("StreamSynchronize" in (frame.function or "") for frame in snapshot.host_threads[0].frames)


@pytest.mark.parametrize(("framework", "cause"), [("pytorch", "lost-increment"), ("triton", "abandoned-lock")])
def test_a_hang_in_a_pytorch_process(framework, cause, kept):
    pytest.importorskip("triton" if framework == "triton" else "torch")
    with Target(sys.executable, FRAMEWORKS, framework, PYTHONPATH=str(FRAMEWORKS.parent)) as target:
        _, findings = attach(target, kept)
        assert target.ask("release") == "finished"
    assert findings[0]["cause"] == cause


def places(report, folder):
    """The instructions at which threads stand, which are kept whatever the test then says of them."""
    layouts = [layout for kernel in report["captures"][0]["kernels"] for layout in kernel["layouts"]]
    found = {
        (group["state"], group["at"]["instruction"]) for each in layouts for group in each["threads"] if group["at"]
    }
    (folder / "places.txt").write_text("".join(f"{state}: {instruction}\n" for state, instruction in sorted(found)))
    return " ".join(instruction for _, instruction in found)


@pytest.mark.parametrize(
    ("case", "opcode", "oldest"),
    [("lanes-at-bsync", "BSYNC", 75), ("cluster", "UCGABAR_WAIT", 90), ("dependent-launch", "ACQBULK", 90)],
    ids=["state-of-bsync", "state-of-cluster-barrier", "state-of-dependent-launch"],
)
def test_where_blocked_threads_stand(case, opcode, oldest, hangs, architecture, kept):
    if architecture < oldest:
        pytest.skip(f"it needs sm_{oldest} or later")
    with Target(hangs, case) as target:
        attach(target, kept)
    assert opcode in places(json.loads((kept / "report.json").read_text()), kept)


def test_the_bytes_that_an_mbarrier_is_owed(hangs, architecture, kept):
    """It expects 1,024 bytes, and 256 are copied."""
    if architecture < 90:
        pytest.skip("it needs sm_90 or later")
    with Target(hangs, "mbarrier-bytes") as target:
        _, findings = attach(target, kept)
    assert 768 in findings[0]["facts"]["mbarriers"][0].values()


def test_the_exception_of_a_trap(hangs, kept):
    core = kept / "gpu.nvcudmp"
    variables = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1", "CUDA_COREDUMP_FILE": str(core)}
    subprocess.run([hangs, "trap"], env=os.environ | variables, stdin=subprocess.DEVNULL, cwd=kept, timeout=60)
    assert "Illegal Instruction" in hangscope_json("analyze", core)["findings"][0]["facts"]["exception"]
