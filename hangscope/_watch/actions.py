"""What the user may ask for once a stall is captured."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hangscope._diagnose.policy import permits_kill
from hangscope._live.processes import Process
from hangscope._watch.looks import Look

_GRACE_SECONDS = 10
_COMMAND_SECONDS = 600
_STDERR = 2


class Response(NamedTuple):
    command: str | None
    kill: bool
    kill_any_stall: bool

    def grounds_to_kill(self, look: Look) -> str | None:
        """For a confirmed stall."""
        if self.kill_any_stall:
            return "as --kill-any-stall asks"
        if not self.kill:
            return None
        stood_still = not look.has_cost_the_context  # otherwise its findings are those of two like captures
        if finding := next((each for each in look.findings if permits_kill(each, stood_still=stood_still)), None):
            return f"as --kill asks: the cause is {finding.cause}"
        return "as --kill asks: the dump has cost it its CUDA context" if look.has_cost_the_context else None


def end_processes(processes: Sequence[Process]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in filter(Process.still_runs, processes):
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)
        ends_at = time.monotonic() + _GRACE_SECONDS
        while any(map(Process.still_runs, processes)) and time.monotonic() < ends_at:
            time.sleep(0.05)


def run_command(command: str, pid: int, stall: Path | None, look: Look) -> str | None:
    """Returns what went wrong, if anything did. The facts go in variables, so the shell never parses them."""
    variables = os.environ | {
        "HANGSCOPE_PID": str(pid),
        "HANGSCOPE_CAPTURE": str(stall or ""),
        "HANGSCOPE_OUTCOME": look.outcome.value,
        "HANGSCOPE_SUSPECTS": ",".join(str(each.rank) for each in look.suspects if each.rank is not None),
    }
    try:
        result = subprocess.run(
            command, shell=True, env=variables, stdin=subprocess.DEVNULL, stdout=_STDERR, timeout=_COMMAND_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"was ended after {_COMMAND_SECONDS} s"
    return f"ended with status {result.returncode}" if result.returncode else None
