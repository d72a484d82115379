"""Opens a GPU core in cuda-gdb, and runs the collector that a live attach uses."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.debugger.collector import collect
from hangscope._live.debugger.program import command_line, find_cuda_gdb, version_of
from hangscope._live.debugger.replies import console
from hangscope._live.debugger.session import Session
from hangscope._read.files import kind_of, naming, open_unpacked
from hangscope._snapshot.model import Snapshot

_DEADLINE_SECONDS, _EXIT_SECONDS = 600.0, 5.0


@contextmanager
def open_core_via_cuda_gdb(core_path: Path, cuda_gdb: str | Path | None = None) -> Iterator[Snapshot]:
    """The snapshot can read registers and memory until the block ends."""
    program, snapshot = find_cuda_gdb(cuda_gdb), Snapshot("core")
    with ExitStack() as stack:
        with naming(core_path):
            file = stack.enter_context(open_unpacked(core_path, snapshot.warnings))
            if kind_of(file) != "core":
                raise HangscopeError("it is not a GPU core, and cuda-gdb opens nothing else", "Leave out --via.")
            snapshot.tools["cuda-gdb"] = version = version_of(program)
            session = Session(command_line(program), time.monotonic() + _DEADLINE_SECONDS, inherited=[file.fileno()])
            stack.callback(_finish, session, snapshot)
            # By descriptor, so that the file's name never reaches a command.
            reply = session.ask(console(f"target cudacore /proc/self/fd/{file.fileno()}"))
            if not reply.ok:
                raise HangscopeError(f"cuda-gdb {version} cannot open it: {reply.field('msg')}")
            collect(session, snapshot)
            snapshot.mi_log = session.log
        yield snapshot


def _finish(session: Session, snapshot: Snapshot) -> None:
    snapshot.source = None
    if not session.hang_up(_EXIT_SECONDS):
        session.process.kill()
        session.hang_up(_EXIT_SECONDS)
    session.close()
    shutil.rmtree(session.folder, ignore_errors=True)
    snapshot.mi_log = session.log
