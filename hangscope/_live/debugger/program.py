"""Finds cuda-gdb, asks its version, and makes its command line."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from hangscope._errors import HangscopeError

_ROOT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX")
_VERSION_SECONDS = 60


def find_cuda_gdb(explicit: str | Path | None = None) -> Path:
    """The one named, or else the one on PATH, or else that of a CUDA install."""
    if explicit is not None:
        if found := shutil.which(explicit):
            return Path(found).absolute()
        raise HangscopeError(f"{explicit} is not a program that can be run", "Give --cuda-gdb the path of cuda-gdb.")
    roots = [Path(os.environ[name]) for name in _ROOT_VARIABLES if os.environ.get(name)]
    roots += [Path("/usr/local/cuda"), Path("/opt/cuda")]
    roots += sorted(Path("/usr/local").glob("cuda-*"), key=lambda root: version_numbers(root.name), reverse=True)
    for candidate in ("cuda-gdb", *(f"{root}/bin/cuda-gdb" for root in roots)):
        if found := shutil.which(candidate):
            return Path(found).absolute()
    raise HangscopeError(
        "cuda-gdb is not on PATH or in a CUDA install",
        "Install it (it is in the CUDA Toolkit, and on conda-forge as cuda-gdb), or name it with --cuda-gdb. "
        "`attach --no-pause` gathers what needs no debugger.",
    )


def version_numbers(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", text))


def version_of(program: Path) -> str:
    remedy = "Name a cuda-gdb that works with --cuda-gdb."
    try:
        with tempfile.TemporaryDirectory(prefix="hangscope-") as folder:  # it leaves a folder behind in TMPDIR
            outcome = subprocess.run(
                [program, "--version"],
                env=os.environ | {"TMPDIR": folder},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_VERSION_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HangscopeError(f"cannot run {program}: {error}", remedy) from error
    if found := re.search(r"cuda-gdb (\d+\.\d+)|(\d+\.\d+) release", outcome.stdout):
        return found[1] or found[2]
    said = (outcome.stderr or outcome.stdout).strip().partition("\n")[0][:300]
    raise HangscopeError(f"{program} does not start as cuda-gdb: {said or 'no answer'}", remedy)


def command_line(program: Path, settings: Iterable[str] = (), commands: Iterable[str] = ()) -> list[str]:
    script = files("hangscope.gdb_scripts").joinpath("session.gdb").read_text(encoding="utf-8")
    words = [str(program), "-nx", "-q", "--interpreter=mi"]
    for setting in (*(line for line in script.splitlines() if line and not line.startswith("#")), *settings):
        words += ["-iex", setting]
    for command in commands:
        words += ["-ex", command]
    return words
