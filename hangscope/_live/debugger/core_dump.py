"""Has cuda-gdb write a GPU core of the process that it is attached to.

The driver writes the file, as the target's user and in the target's mount namespace.
"""

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.debugger.folders import is_within_reach, temporary_folder, user_of
from hangscope._live.debugger.replies import console
from hangscope._live.debugger.session import Session, SessionError

_NAME = "core"


class CoreRequest:
    """Whatever was at `path` stays unless the core is written."""

    def __init__(self, pid: int, path: Path) -> None:
        self._pid, self._path = pid, path
        self._temporary = temporary_folder(pid)
        destination = path.parent.resolve()
        self._is_direct = is_within_reach(pid, destination)
        parent = destination if self._is_direct else self._temporary.ours
        self._staging = Path(tempfile.mkdtemp(prefix=".hangscope-", dir=parent))

    def write(self, session: Session) -> None:
        # gcore splits and expands its arguments, so it gets a link with a name of our choosing.
        link = self._temporary.ours / self._staging.name.removeprefix(".")
        try:
            link.symlink_to(self._staging if self._is_direct else self._staging.name)
            self._give_to(user_of(self._pid), link)
            their_name = _as_one_word(self._temporary.theirs / link.name / _NAME)
            reply = session.ask(console(f"gcore --no-cpu --cuda-core-file {their_name}"))
        except SessionError as error:
            raise HangscopeError(f"{error}; any part that was written is in {self._staging}", error.remedy) from error
        finally:
            link.unlink(missing_ok=True)
        self._give_to(os.geteuid())
        # A failure is only a warning, followed by ^done.
        if not (reply.ok and self._is_written()):
            shutil.rmtree(self._staging, ignore_errors=True)
            said = reply.field("msg") or reply.printed.strip().rpartition("\n")[2]
            is_the_drivers = "CUDBG_ERROR" in reply.printed + said
            remedy = "The driver refused it." if is_the_drivers else "It takes cuda-gdb 12.7 or later."
            raise HangscopeError(f"cuda-gdb wrote none ({said})", remedy)

    def _give_to(self, user: int, *others: Path) -> None:
        for path in (self._staging, *others):
            with suppress(PermissionError):
                os.chown(path, user, -1, follow_symlinks=False)

    def _is_written(self) -> bool:
        """Another user had the folder, so a link there could lead anywhere."""
        with suppress(OSError):
            status = (self._staging / _NAME).lstat()
            return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_size > 0
        return False

    def deliver(self) -> None:
        """After the detach, since it can be a long copy."""
        core = self._staging / _NAME
        try:
            self._give_to(os.geteuid(), core)
            core.chmod(0o600)
            shutil.move(core, self._path)
        except OSError as error:
            raise HangscopeError(f"{self._path}: {error.strerror}", f"It stays at {core}.") from error
        shutil.rmtree(self._staging, ignore_errors=True)


def _as_one_word(path: Path) -> str:
    if not str(path).isprintable():
        raise HangscopeError(f"cuda-gdb cannot be given the target's TMPDIR, {str(path.parent.parent)!r}")
    return "".join(f"\\{character}" if character in " '\"\\" else character for character in str(path))
