"""Has cuda-gdb write a GPU core of the process that it is attached to."""

import os
import shutil
import tempfile
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.debugger.replies import console
from hangscope._live.debugger.session import Session, SessionError


def write_core(session: Session, path: Path) -> None:
    """Whatever was at `path` stays unless the core is written."""
    staging = Path(tempfile.mkdtemp(prefix=".hangscope-", dir=path.parent)).absolute()
    partial = staging / "core"
    try:
        # gcore splits and expands its arguments, so it gets a name of our choosing.
        with tempfile.TemporaryDirectory(prefix="hangscope-", dir="/tmp") as plain:
            os.symlink(staging, f"{plain}/to")
            reply = session.ask(console(f"gcore --no-cpu --cuda-core-file {plain}/to/{partial.name}"))
    except SessionError as error:
        raise HangscopeError(f"{error}; any part that cuda-gdb writes is in {staging}", error.remedy) from error
    # A failure is only a warning, followed by ^done.
    if not (reply.ok and partial.is_file() and partial.stat().st_size):
        shutil.rmtree(staging, ignore_errors=True)
        said = reply.field("msg") or reply.printed.strip().rpartition("\n")[2]
        raise HangscopeError(f"cuda-gdb {session.version} wrote none ({said})", "It takes cuda-gdb 12.7 or later.")
    partial.chmod(0o600)
    partial.replace(path)
    shutil.rmtree(staging, ignore_errors=True)
