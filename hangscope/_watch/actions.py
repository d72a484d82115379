"""What the user may ask for once a stall is captured."""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hangscope._diagnose.engine import diagnose
from hangscope._live.processes import Process
from hangscope._snapshot.model import Snapshot

# A healthy job can look like either of these for a long time.
_NO_GROUNDS = ("external-wait", "unexplained-wait")
_GRACE_SECONDS = 10
_COMMAND_SECONDS = 600
_STDERR = 2


def grounds_to_kill(snapshots: Iterable[Snapshot]) -> str | None:
    """The first cause that shows a real hang."""
    for snapshot in snapshots:
        for finding in diagnose(snapshot).findings:
            if finding.cause not in _NO_GROUNDS and finding.certainty != "possible":
                return str(finding.cause)
    return None


def end_processes(processes: Sequence[Process]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in filter(Process.is_alive, processes):
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)
        ends_at = time.monotonic() + _GRACE_SECONDS
        while any(map(Process.is_alive, processes)) and time.monotonic() < ends_at:
            time.sleep(0.05)


def run_command(command: str, pid: int, stall: Path) -> str | None:
    """Returns what went wrong, if anything did. The facts go in variables, so the shell never parses them."""
    variables = os.environ | {"HANGSCOPE_PID": str(pid), "HANGSCOPE_CAPTURE": str(stall)}
    try:
        result = subprocess.run(
            command, shell=True, env=variables, stdin=subprocess.DEVNULL, stdout=_STDERR, timeout=_COMMAND_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"was ended after {_COMMAND_SECONDS} s"
    return f"ended with status {result.returncode}" if result.returncode else None
