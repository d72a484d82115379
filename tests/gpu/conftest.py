import shutil
import subprocess
from pathlib import Path

import pytest
from toolchain import ROOT


def _ask_nvidia_smi(fields):
    if not shutil.which("nvidia-smi"):
        return ""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return result.stdout if result.returncode == 0 else ""


@pytest.fixture(scope="session")
def architecture():
    capabilities = _ask_nvidia_smi("compute_cap").split()
    if not capabilities:
        pytest.skip("there is no NVIDIA GPU")
    return int(capabilities[0].replace(".", ""))


@pytest.fixture(scope="session")
def results(architecture):
    folder = ROOT / "gpu-results"
    folder.mkdir(exist_ok=True)
    assert shutil.which("nvcc") and shutil.which("cuda-gdb"), "the GPU tests need nvcc and cuda-gdb on PATH"
    versions = [subprocess.check_output([tool, "--version"], text=True) for tool in ("nvcc", "cuda-gdb")]
    (folder / "machine.txt").write_text("\n".join([_ask_nvidia_smi("name,compute_cap,driver_version"), *versions]))
    return folder


@pytest.fixture(scope="session")
def hangs(architecture, results, tmp_path_factory):
    program = tmp_path_factory.mktemp("built") / "hangs"
    flags = ["-O3", "-lineinfo", "-std=c++17", f"-arch=sm_{architecture}"]
    subprocess.run(["nvcc", *flags, "-o", program, "hangs.cu"], cwd=Path(__file__).parent, check=True)
    return program


@pytest.fixture
def kept(results, request):
    """This test's own folder under gpu-results, emptied."""
    case = getattr(request.node, "callspec", None)
    folder = results / (case.id if case else request.node.name.removeprefix("test_"))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    """From the checkout's root, `python -m hangscope` would find the source tree, whose templates are not in place."""
    monkeypatch.chdir(tmp_path)
