"""Installs pinned wheels into .toolchain, and keeps what is made from them there."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import toolchain

CACHE = toolchain.TOOLCHAIN / "real"
KERNELS = Path(__file__).resolve().parent / "kernels"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, **options).stdout


def cached(label, key, produce):
    """The folder that `produce` fills, once for each key. An interrupted run leaves nothing that looks finished."""
    folder = CACHE / f"{label}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                partial = Path(scratch) / label
                partial.mkdir()
                produce(partial)
                partial.rename(folder)
    return folder


def pip_install(requirement, folder):
    options = "--quiet", "--no-deps", "--no-cache-dir", "--no-compile", "--only-binary=:all:"
    run(sys.executable, "-m", "pip", "install", *options, "--target", folder, requirement)


def install(requirement):
    key = requirement, sys.implementation.cache_tag
    return cached(requirement.partition("=")[0], key, lambda folder: pip_install(requirement, folder))


def cuobjdump(*arguments, **options):
    environment = os.environ | {"NVDISASM_PATH": str(toolchain.COMPILER_BIN)}
    return run(toolchain.COMPILER_BIN / "cuobjdump", *arguments, env=environment, **options)
