"""The real tools that scripts/install_toolchain.py installs, and the product's own command."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLCHAIN = ROOT / ".toolchain"
COMPILER_BIN = TOOLCHAIN / "nvcc" / "bin"
CXX = COMPILER_BIN / "x86_64-conda-linux-gnu-g++"
CUDA_GDB_VERSIONS = ("12.4", "12.9", "13.2")
HANGSCOPE = [sys.executable, "-m", "hangscope"]


def cuda_gdb(version="12.9"):
    return TOOLCHAIN / f"cuda-gdb-{version}" / "bin" / "cuda-gdb"


def nvcc(source, *flags):
    """Compiles once for each text and set of flags, and returns the output's path."""
    key = hashlib.sha256(source.read_bytes() + repr(flags).encode()).hexdigest()[:16]
    output = TOOLCHAIN / "built" / f"{source.stem}-{key}"
    if not output.exists():
        output.parent.mkdir(exist_ok=True)
        partial = output.with_suffix(f".{os.getpid()}")
        command = [COMPILER_BIN / "nvcc", "-ccbin", CXX, *flags, "-o", partial, source.name]
        subprocess.run(command, cwd=source.parent, check=True)
        partial.rename(output)
    return output


def cubin(source, sm, *flags):
    return nvcc(source, "-cubin", f"-arch=sm_{sm}", *flags)


def hangscope(*words, **options):
    return subprocess.run([*HANGSCOPE, *map(str, words)], capture_output=True, text=True, timeout=120, **options)


def hangscope_json(*words, **options):
    result = hangscope(*words, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
