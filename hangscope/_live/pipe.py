"""Finds and fires the pipe through which the driver takes requests for a core dump."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hangscope._errors import HangscopeError
from hangscope._live.dump_settings import DumpSettings, name_pattern, read_settings
from hangscope._live.evidence.procfs import open_files

COST = (
    "A dump through the pipe costs the process its CUDA context: even with skip_abort, "
    "its GPU work fails afterwards. The pipe fires once."
)


def _named_pipes(pid: int) -> dict[Path, str]:
    found = {}
    for link, name in open_files(pid).items():
        with suppress(OSError):
            if name.startswith("/") and not name.endswith(" (deleted)") and stat.S_ISFIFO(link.stat().st_mode):
                found[link] = name
    return found


def _reachable(link: Path, name: str) -> Path:
    """In another mount namespace, the name means another file or none."""
    with suppress(OSError):
        if link.samefile(name):
            return Path(name)
    return link


def find_pipe(pid: int, settings: DumpSettings | None = None) -> Path | None:
    """The driver's pipe, if the process has it open. A pipe of any other name may be the program's own."""
    for template in (settings or read_settings(pid)).pipes:
        pattern = name_pattern(PurePosixPath(template).name, None)
        for link, name in _named_pipes(pid).items():
            if re.fullmatch(pattern, PurePosixPath(name).name):
                return _reachable(link, name)
    return None


def check_pipe(pid: int, path: Path) -> Path:
    """A pipe that the user named, if the process has it open."""
    for link, name in _named_pipes(pid).items():
        with suppress(OSError):
            if name == str(path) or link.samefile(path):
                return _reachable(link, name)
    raise HangscopeError(f"process {pid} has no pipe {path} open", f"`ls -l /proc/{pid}/fd` lists its files.")


def write_to_pipe(path: Path, size: int) -> None:
    """Writes as much as fits, and never blocks."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                raise HangscopeError(f"{path} is no longer a pipe")
            os.write(descriptor, bytes(size))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise HangscopeError(f"cannot write to the driver's pipe {path}: {error.strerror}") from error
