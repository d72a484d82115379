import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from attach.targets import Target
from toolchain import COMPILER_BIN

HERE = Path(__file__).parent
LIBRARIES = {
    "driver": ("libcuda.so.1", "../live/driver.c"),
    "new driver": ("libcuda.so.1", "../live/driver.c", "-DNEW_PROTOCOL"),
    "mute driver": ("libcuda.so.1", "caller.c"),
    "caller": ("lib c++ 'caller'; $x.so", "caller.c"),
    "unused": ("libunused.so", "caller.c", "-fvisibility=hidden", "-s"),
}


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    compiler = [COMPILER_BIN / "x86_64-conda-linux-gnu-gcc", "-pthread"]
    paths = {"program": tmp_path_factory.mktemp("program") / 'host "process" é'}
    subprocess.run([*compiler, "-o", paths["program"], HERE / "host_process.c", "-ldl"], check=True)
    for name, (file, source, *flags) in LIBRARIES.items():
        paths[name] = tmp_path_factory.mktemp("library") / file
        subprocess.run([*compiler, "-O2", "-shared", "-fPIC", *flags, "-o", paths[name], HERE / source], check=True)
    return paths


@pytest.fixture
def start(built):
    """Starts host_process.c with these libraries and variables."""
    with ExitStack() as stack:
        yield lambda *libraries, **variables: stack.enter_context(
            Target(built["program"], *(built[name] for name in libraries), **variables)
        )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "capture.hangscope"
