"""Builds the model of the driver."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from toolchain import COMPILER_BIN, cuda_gdb

HERE = Path(__file__).resolve().parent
# Each cuda-gdb with each attach protocol that it has.
SETUPS = [("12.4", "old"), ("12.9", "old"), ("13.2", "old"), ("13.2", "new")]
_SYMBOLS = {
    "GET_API_ADDRESS": "cudbgGetAPI",
    "OPEN_CORE_ADDRESS": "cuCoreOpenByName",
    "CORE_API_ADDRESS": "cuCoreGetApi",
    "CREATE_SESSION_ADDRESS": "_Z23cuda_gdb_session_createv",
    "API_VERSION_ADDRESS": "_ZN13cuda_debugapi10[ms]_instanceE",  # the object begins with the version
}


def compile_c(output, *words):
    compiler = COMPILER_BIN / "x86_64-conda-linux-gnu-gcc"
    subprocess.run([compiler, "-fPIC", "-pthread", "-o", output, *words], cwd=HERE, check=True)
    return output


def build_driver(folder, protocol):
    flags = ["-DNEW_PROTOCOL"] if protocol == "new" else []
    return compile_c(folder / "libcuda.so.1", "-shared", *flags, "driver.c", "driver_api.c")


def build_debugger(folder, version):
    """A `cuda-gdb` that has the stand-in back end."""
    program = cuda_gdb(version)
    header = next(program.parent.parent.glob("**/cudadebugger.h"))
    listing = subprocess.check_output([COMPILER_BIN / "x86_64-conda-linux-gnu-nm", "--no-sort", program], text=True)
    addresses = {macro: re.search(rf"(\w{{16}}) \w {symbol}\n", listing)[1] for macro, symbol in _SYMBOLS.items()}
    flags = [f"-D{macro}=0x{address}UL" for macro, address in addresses.items()]
    flags += [f"-DHAS_{call}" for call in re.findall(r"CUDBGResult \(\*(\w+)\)", header.read_text())]
    backend = compile_c(folder / "backend.so", "-shared", f"-I{header.parent}", *flags, "backend.c")
    command = shlex.join(map(str, [sys.executable, "-IS", HERE / "debugger.py", backend, program]))
    wrapper = folder / "cuda-gdb"
    # A command before the exec makes dash unblock every signal.
    wrapper.write_text(f'#!/bin/sh\nuname >/dev/null\nexec {command} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def build(folder, version, protocol):
    """Returns a folder with `libcuda.so.1`, `target` and `cuda-gdb`."""
    built = folder / f"{version}-{protocol}"
    if not built.exists():
        built.mkdir()
        compile_c(built / "target", "target.c", "-Wl,--no-as-needed", build_driver(built, protocol))
        build_debugger(built, version)
    return built


def open_to_all(*paths):
    for path in paths:
        os.chmod(path, 0o777)
