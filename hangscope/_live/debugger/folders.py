"""Folders that both hangscope and the target can reach, though they differ in user or in mount namespace."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hangscope._live.evidence.live_environment import job_environment
from hangscope._live.evidence.procfs import read_status


class SharedFolder(NamedTuple):
    ours: Path
    theirs: Path  # its name for the target


def temporary_folder(pid: int) -> SharedFolder:
    """The target's TMPDIR, in which the driver looks for cuda-gdb."""
    theirs = Path(job_environment(pid).get("TMPDIR") or "/tmp")
    through_proc = Path(f"/proc/{pid}/root{theirs}" if theirs.is_absolute() else f"/proc/{pid}/cwd/{theirs}")
    is_elsewhere = os.path.isdir(through_proc) and not _is_same(theirs, through_proc)
    return SharedFolder(through_proc if is_elsewhere else theirs, theirs)


def _is_same(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return first.samefile(second)
    return False


def debugger_environment(pid: int) -> dict[str, str]:
    """cuda-gdb will not start in a TMPDIR that is missing, and host stacks are still worth having then."""
    folder = temporary_folder(pid).ours
    return {**os.environ, "TMPDIR": str(folder.absolute()) if os.path.isdir(folder) else "/tmp"}


def user_of(pid: int) -> int:
    return int(read_status(pid)["Uid"][-1])


def is_within_reach(pid: int, folder: Path) -> bool:
    """Whether the target knows this folder by the same absolute name, and is sure to be let in."""
    if not _is_same(folder, Path(f"/proc/{pid}/root{folder}")):
        return False
    user = user_of(pid)
    if user in (0, os.geteuid()):
        return True
    return all(each.st_uid == user or each.st_mode & stat.S_IXOTH for each in map(os.stat, (folder, *folder.parents)))
