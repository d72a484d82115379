"""Finds the core file that the driver writes after its pipe is fired, and tells when it is whole."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.dump_settings import name_pattern
from hangscope._live.evidence.procfs import open_files, read_status
from hangscope._live.processes import shares_mounts
from hangscope._read.core_file import CoreFile
from hangscope._read.files import kind_of

_GZIP = b"\x1f\x8b"


class DumpFinder:
    """Made before the pipe is fired, so that it knows which files are older."""

    def __init__(self, pid: int, templates: tuple[str, ...]) -> None:
        self._pid = pid
        self._root = Path(f"/proc/{pid}/root")
        # /proc/PID goes with the process, and a dump without skip_abort ends it. The descriptor stays good.
        self._root_descriptor = None
        if self._root.samefile("/") and shares_mounts(pid):
            self._root = Path("/")
        else:
            self._root_descriptor = os.open(self._root, os.O_PATH)
            self._root = Path(f"/proc/{os.getpid()}/fd/{self._root_descriptor}")
        inner_pid = int(read_status(pid).get("NSpid", [str(pid)])[-1])
        directory = Path(os.readlink(f"/proc/{pid}/cwd"))
        self._templates = [(directory / each.replace("%p", str(inner_pid))).relative_to("/") for each in templates]
        self._older = self._matches()

    def close(self) -> None:
        if self._root_descriptor is not None:
            os.close(self._root_descriptor)
            self._root_descriptor = None

    @property
    def template(self) -> Path:
        return self._root / self._templates[0]

    @property
    def folder(self) -> Path:
        """Where the dump is expected, or as much of that path as is known."""
        return self._root / next(parent for parent in self._templates[0].parents if not re.search("%[ht]", str(parent)))

    def in_the_way(self) -> Path | None:
        """What already has the name that the dump will get."""
        first = self._templates[0]
        return None if "%t" in str(first) else next(iter(self._expand(first)), None)

    def _expand(self, template: Path) -> list[Path]:
        paths = [self._root]
        for number, part in enumerate(template.parts, 1):
            last = number == len(template.parts)
            if last or re.search("%[ht]", part):
                pattern = re.compile(name_pattern(part, None) + (r"(?:\.gz)?" if last else ""))
                paths = [path / name for path in paths for name in _names(path) if pattern.fullmatch(name)]
            else:
                paths = [path / part for path in paths]
        return paths

    def _matches(self) -> dict[Path, int]:
        found = {}
        for path in (path for template in self._templates for path in self._expand(template)):
            with suppress(OSError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    found[path] = status.st_mtime_ns
        return found

    def find(self) -> Path | None:
        for path, changed in self._matches().items():
            if self._older.get(path) != changed:
                return path
        # The program may have chosen the name after it started.
        for link, name in open_files(self._pid).items():
            with suppress(OSError, HangscopeError):
                if name.startswith("/") and link.lstat().st_mode & stat.S_IWUSR and link.is_file():
                    with link.open("rb") as file:
                        if kind_of(file) == "core":
                            return self._root / name.lstrip("/")
        return None

    def is_open(self, path: Path) -> bool:
        for link, name in open_files(self._pid).items():
            with suppress(OSError):
                if name.startswith("/") and link.samefile(path):
                    return True
        return False


def _names(folder: Path) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def has_every_section(path: Path) -> bool:
    """A compressed dump passes: unpacking it will tell."""
    with suppress(HangscopeError, OSError), path.open("rb") as file:
        return file.read(len(_GZIP)) == _GZIP or not CoreFile(file).missing
    return False
