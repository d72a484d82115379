"""Collects a Flight Recorder dump through the job's pipe. The job writes it to a file of its own choice."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._live.evidence.procfs import read_status
from hangscope._live.evidence.python_stacks import python_stacks
from hangscope._live.evidence.recorder_pipe import RecorderPipe
from hangscope._read.job.flight_recorder import MAX_BYTES, load_dump

_POLL_SECONDS = 0.05
_READING_SHARE = 0.3  # of the time, for the job to read the request: it looks once a second
_GIL_SECONDS, _STACK_SECONDS = 0.2, 2.0
_LEAST_FREE_BYTES = 256 * 2**20


def collect_dump(pid: int, pipe: RecorderPipe, variables: Mapping[str, str], seconds: float) -> dict[str, Any]:
    """The job would overwrite an earlier dump, so that is moved aside, and put back once the new one is read."""
    ends_at = time.monotonic() + seconds
    paths = _dump_paths(pid, pipe.rank, variables)
    _check_gil(pid)
    _check_room(paths[0])
    earlier = _EarlierDumps(pid)
    try:
        for path in paths:
            earlier.move_aside(path)
        pipe.request()
        if not _wait(lambda: not pipe.has_request(), time.monotonic() + seconds * _READING_SHARE) and pipe.withdraw():
            raise HangscopeError(
                "the job does not read its Flight Recorder pipe, as after a timeout of its own", earlier.advice()
            )
    except BaseException:
        earlier.put_back()
        raise
    dump = _await_dump([path for path in paths if path not in earlier.foreign], ends_at)
    if dump is None:
        late = f"the job took the request, and within {seconds:g} s no dump could be read from {_shown(paths[0])}"
        raise HangscopeError(late, earlier.whereabouts())
    earlier.put_back()
    return dump


def _dump_paths(pid: int, rank: int, variables: Mapping[str, str]) -> list[Path]:
    """Where PyTorch's newest version writes, then where older ones do."""
    newer, older = variables.get("TORCH_FR_DUMP_TEMP_FILE"), variables.get("TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
    prefixes = [prefix for prefix in (newer, older) if prefix is not None]
    if older is None:
        caches = filter(None, [variables.get("XDG_CACHE_HOME"), f"{variables.get('HOME', '/tmp')}/.cache"])
        prefixes += [f"{cache}/torch/{name}_trace_rank_" for cache in caches for name in ("comm_lib", "nccl")]
        prefixes.append("/tmp/nccl_trace_rank_")
    names = [f"{prefix}{rank}" for prefix in prefixes]
    if newer and variables.get("TORCH_FR_DUMP_DYNAMIC_FILE_NAME", "").lower() in ("1", "y", "yes", "t", "true"):
        names.insert(0, newer)
    return [Path(f"/proc/{pid}/{'root' if name.startswith('/') else 'cwd'}/{name}") for name in dict.fromkeys(names)]


def _shown(path: Path) -> str:
    """As the job names it."""
    _, _, _, start, *rest = path.parts
    return str(Path("/" if start == "root" else "", *rest))


def _check_gil(pid: int) -> None:
    """A dump needs the GIL. One that waits for good can hold up the dump that the job makes when it times out."""
    if holder := _gil_holder(pid):
        time.sleep(_GIL_SECONDS)
        if holder == _gil_holder(pid):
            raise HangscopeError(f"no dump was asked for, as it needs the GIL, which thread {holder['tid']} keeps")


def _gil_holder(pid: int) -> dict[str, Any] | None:
    with suppress(HangscopeError):
        return next((stack for stack in python_stacks(pid, _STACK_SECONDS) if stack["holds_gil"]), None)
    return None


def _check_room(path: Path) -> None:
    folder = next(parent for parent in path.parents if parent.is_dir())
    if (free := shutil.disk_usage(folder).free) < _LEAST_FREE_BYTES:
        raise HangscopeError(f"no dump was asked for, as the disk of {_shown(path)} has only {free >> 20} MiB free")


class _EarlierDumps:
    def __init__(self, pid: int) -> None:
        self._user = int(read_status(pid)["Uid"][0])
        self._asides: dict[Path, Path] = {}
        self.foreign: set[Path] = set()  # other users' files, which the job cannot write

    def move_aside(self, path: Path) -> None:
        if not os.path.lexists(path):
            return
        refusal = f"no dump was asked for, as the job might write it over {_shown(path)}"
        if not path.is_file():
            raise HangscopeError(f"{refusal}, which is not a regular file")
        found = path.stat()
        if found.st_uid != self._user:
            if self._user == 0 or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                raise HangscopeError(f"{refusal}, which is another user's")
            self.foreign.add(path)
            return
        try:
            self._asides[path] = path.rename(path.with_name(f"earlier-{time.time_ns()}.{path.name}"))
        except OSError as error:
            raise HangscopeError(f"{refusal}, which cannot be moved aside: {error.strerror}") from error

    def put_back(self) -> None:
        for path, aside in self._asides.items():
            with suppress(OSError):
                aside.replace(path)

    def advice(self) -> str | None:
        """An old dump beside the other ranks' new ones would make this rank seem to lag, so it is only named."""
        names = ", ".join(map(_shown, self._asides))
        return (
            f"An earlier dump is in {names}: if it is of this hang, give it to `hangscope analyze`." if names else None
        )

    def whereabouts(self) -> str | None:
        names = ", ".join(map(_shown, self._asides.values()))
        return f"It may write one yet, so the earlier dump is now {names}." if names else None


def _wait(condition: Callable[[], bool], ends_at: float) -> bool:
    while not condition():
        if time.monotonic() >= ends_at:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _await_dump(paths: list[Path], ends_at: float) -> dict[str, Any] | None:
    """Nothing marks the end of the writing, but that the file can be read whole."""
    sizes = dict.fromkeys(paths, 0)
    while time.monotonic() < ends_at:
        for path in filter(Path.is_file, paths):
            with suppress(OSError, HangscopeError):
                size = path.stat().st_size
                if size != sizes[path] and size <= MAX_BYTES:
                    sizes[path] = size
                    return load_dump(path.read_bytes())
        time.sleep(_POLL_SECONDS)
    return None
