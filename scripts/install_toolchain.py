"""Installs the cuda-gdb versions, compiler and kubectl that the tests use into .toolchain/, from conda-forge."""

import asyncio
from pathlib import Path

from rattler import VirtualPackage, install, solve

ROOT = Path(__file__).resolve().parent.parent / ".toolchain"
ENVIRONMENTS = {
    "cuda-gdb-12.4": ["cuda-gdb 12.4.*", "cuda-cuobjdump 12.4.*", "cuda-nvdisasm 12.4.*"],
    "cuda-gdb-12.9": ["cuda-gdb 12.9.*", "cuda-cuobjdump 12.9.*", "cuda-nvdisasm 12.9.*"],
    "cuda-gdb-13.2": ["cuda-gdb 13.2.*", "cuda-cuobjdump 13.2.*", "cuda-nvdisasm 13.2.*"],
    "nvcc": ["cuda-nvcc 13.0.*", "cuda-cuobjdump 13.0.*", "cuda-nvdisasm 13.0.*"],
    "kubectl": ["kubernetes-client 1.34.*"],
}


async def main() -> None:
    for name, specs in ENVIRONMENTS.items():
        stamp = ROOT / name / "installed"
        if stamp.exists() and stamp.read_text() == repr(specs):
            continue
        print(f"installing {name}", flush=True)
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, ROOT / name, show_progress=False)
        stamp.write_text(repr(specs))


if __name__ == "__main__":
    asyncio.run(main())
