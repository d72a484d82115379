"""Compiles the templates of every report in a child process, on a second core, while the engine loads."""

import marshal
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from types import CodeType

_WORDING_TEMPLATES = ("parts.j2", "causes/base.j2", "causes/premises.j2")
_TEXT_TEMPLATES = (
    "report.j2",
    "report_verdict.j2",
    "report_finding.j2",
    "report_code.j2",
    "report_capture.j2",
    "outlook.j2",
    "terms.j2",
    "listing.j2",
)
_children: list[tuple[int, int]] = []  # the process id, and the pipe that it writes to


def common_templates(*, for_text: bool) -> tuple[str, ...]:
    return _WORDING_TEMPLATES + (_TEXT_TEMPLATES if for_text else ())


def start_compiling(*, for_text: bool) -> None:
    """Only in a process that is just starting: later a fork is costly, and beside other threads it is unsafe."""
    if _children or "jinja2" in sys.modules or threading.active_count() > 1:
        return
    reading, writing = os.pipe()
    try:
        child = os.fork()
    except OSError:
        os.close(reading)
    else:
        if not child:
            os.close(reading)
            _compile_and_exit(common_templates(for_text=for_text), writing)
        _children.append((child, reading))
    os.close(writing)


def _compile_and_exit(names: tuple[str, ...], writing: int) -> None:
    try:
        from hangscope._report.environments import code_of

        with open(writing, "wb") as pipe:
            marshal.dump({name: code_of(name) for name in names}, pipe)
    finally:
        os._exit(0)


@cache
def precompiled() -> dict[str, CodeType]:
    """Waits for the child. If there was none or it failed, each template is compiled when it is used."""
    if not _children:
        return {}
    child, reading = _children.pop()
    with open(reading, "rb") as pipe:
        data = pipe.read()
    with suppress(ChildProcessError):  # SIGCHLD is ignored
        os.waitpid(child, 0)
    try:
        return dict(marshal.loads(data))
    except (EOFError, ValueError):
        return {}
