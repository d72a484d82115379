"""Finds cuda-gdb."""

import os
import re
import shutil
from pathlib import Path

from hangscope._errors import HangscopeError

_ROOT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX")


def find_cuda_gdb(explicit: str | Path | None = None) -> Path:
    """The one named, or else the one on PATH, or else that of a CUDA install."""
    if explicit is not None:
        if found := shutil.which(explicit):
            return Path(found).absolute()
        raise HangscopeError(f"{explicit} is not a program that can be run", "Give --cuda-gdb the path of cuda-gdb.")
    roots = [Path(os.environ[name]) for name in _ROOT_VARIABLES if os.environ.get(name)]
    roots += [Path("/usr/local/cuda"), Path("/opt/cuda")]
    roots += sorted(Path("/usr/local").glob("cuda-*"), key=_version, reverse=True)
    for candidate in ("cuda-gdb", *(f"{root}/bin/cuda-gdb" for root in roots)):
        if found := shutil.which(candidate):
            return Path(found).absolute()
    raise HangscopeError(
        "cuda-gdb is not on PATH or in a CUDA install",
        "Install it (it is in the CUDA Toolkit, and on conda-forge as cuda-gdb), or name it with --cuda-gdb.",
    )


def _version(root: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", root.name)]
