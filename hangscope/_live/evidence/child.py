"""Runs a command that may never return."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_REAP_SECONDS = 0.1


class Outcome(NamedTuple):
    """`status` is None when time ran out; `output` then holds what had been written."""

    status: int | None
    output: str
    errors: str


def run_within(command: Sequence[str], seconds: float, environment: Mapping[str, str] | None = None) -> Outcome:
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    )
    try:
        output, errors = child.communicate(timeout=seconds)
        return Outcome(child.returncode, output.decode(errors="replace"), errors.decode(errors="replace"))
    except subprocess.TimeoutExpired as late:
        return Outcome(None, (late.stdout or b"").decode(errors="replace"), "")
    finally:
        child.kill()
        # subprocess.run would wait here for good: a process stuck inside the driver outlives SIGKILL.
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=_REAP_SECONDS)
