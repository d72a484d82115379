import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from toolchain import COMPILER_BIN

HERE = Path(__file__).parent
CC = COMPILER_BIN / "x86_64-conda-linux-gnu-gcc"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    library = directory / "libnvidia-ml.so.1"
    subprocess.run([CC, "-shared", "-fPIC", "-o", library, HERE / "nvml_stand_in.c"], check=True)
    subprocess.run([CC, "-pthread", "-o", directory / "target", HERE / "target.c", "-ldl"], check=True)
    return directory


@pytest.fixture
def nvml(built, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(built))
    return monkeypatch


@pytest.fixture
def start(built):
    """Starts target.c with these libraries and variables, and returns its pid."""
    with ExitStack() as stack:

        def start(*libraries, **variables):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            child = stack.enter_context(subprocess.Popen([built / "target", *libraries], env=variables, **pipes))
            assert child.stdout.readline() == b"ready\n"
            return child.pid

        yield start


@pytest.fixture
def start_rank(tmp_path):
    """Starts rank.py in tmp_path with this Python and these variables, and returns its pid."""
    with ExitStack() as stack:

        def start_rank(code, **variables):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [sys.executable, HERE / "rank.py", code]
            variables = {"HOME": str(tmp_path), **variables}
            child = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=variables, **pipes))
            stack.callback(child.kill)
            assert child.stdout.readline() == b"ready\n"
            return child.pid

        yield start_rank
