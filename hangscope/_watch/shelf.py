"""The folder of captures, and its caps."""

import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.room import check_folder

_PREFIX = "stall-"


class Shelf:
    def __init__(self, folder: Path, most_stalls: int, most_bytes: int) -> None:
        self.folder = folder
        with suppress(FileNotFoundError):  # a job may run in a folder that has been removed
            self.folder = folder.absolute()
        self._most_stalls, self._most_bytes = most_stalls, most_bytes
        self.stalls = 0
        self._unconfirmed: dict[bool, Path] = {}

    @property
    def has_enough(self) -> bool:
        return self.stalls >= self._most_stalls

    def check_room(self) -> None:
        """Earlier runs count towards the size, so that a job in a restart loop cannot fill the disk either."""
        used = 0
        for path in self.folder.glob(f"{_PREFIX}*/*"):
            with suppress(OSError):
                used += path.stat().st_size
        if used >= self._most_bytes:
            raise HangscopeError(
                f"the captures in {self.folder} have reached --max-size", "Move them away to get more."
            )
        check_folder(self.folder)

    def private_folder(self, prefix: str) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=prefix, dir=self.folder))

    def new_stall(self) -> Path:
        self.check_room()
        return self.private_folder(f"{_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-")

    def keep(self) -> None:
        self.stalls += 1

    def keep_unconfirmed(self, stall: Path, *, has_kernel: bool) -> None:
        """Only the newest of each kind stays: a job that idles all night rings again and again."""
        if has_kernel in self._unconfirmed:
            self.discard(self._unconfirmed[has_kernel])
        self._unconfirmed[has_kernel] = stall

    def discard(self, stall: Path) -> None:
        shutil.rmtree(stall, ignore_errors=True)
