"""What the watch does, for programs: events as JSON lines, and metrics in Prometheus's text-file form."""

import json
import os
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._watch.looks import Outcome

_METRICS_SECONDS = 5.0
_APPEND_WITHOUT_WAITING = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK


class Journal:
    """A file that cannot be written is reported by `check`, and never stops the watch."""

    def __init__(self, pid: int, events: Path | None, metrics: Path | None) -> None:
        self._pid, self._events, self._metrics = pid, events, metrics
        self._counts: Counter[str] = Counter()
        self._is_watching, self._is_stalled, self._silent_seconds = True, False, 0.0
        self._written_at = 0.0

    def check(self) -> None:
        try:
            self._append("")
        except OSError as error:
            raise HangscopeError(f"cannot write {self._events}: {error.strerror}") from error
        self._write_metrics()

    def record(self, event: str, **facts: object) -> None:
        self._counts[event] += 1
        self._is_watching &= event != "ended"
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        line = json.dumps({"time": now, "event": event, "host": os.uname().nodename, "pid": self._pid, **facts})
        with suppress(OSError):
            self._append(f"{line}\n")
        with suppress(HangscopeError):
            self._write_metrics()

    def _append(self, text: str) -> None:
        """It may be a pipe that nobody reads."""
        if self._events:
            with open(os.open(self._events, _APPEND_WITHOUT_WAITING, 0o666), "wb", buffering=0) as file:
                file.write(text.encode())

    def update(self, silent_seconds: float, *, is_stalled: bool) -> None:
        is_due = is_stalled != self._is_stalled or time.monotonic() - self._written_at >= _METRICS_SECONDS
        self._silent_seconds, self._is_stalled = silent_seconds, is_stalled
        with suppress(HangscopeError):
            if is_due:
                self._write_metrics()

    def _write_metrics(self) -> None:
        if not self._metrics:
            return
        self._written_at, pid = time.monotonic(), f'pid="{self._pid}"'
        gauges = {
            "watching": ("Whether the job is being watched.", int(self._is_watching)),
            "stalled": ("Whether the job has stalled, and not moved since.", int(self._is_stalled)),
            "silent_seconds": ("Time since the job's last sign of life.", round(self._silent_seconds, 1)),
            "updated_timestamp_seconds": ("When this file was written.", round(time.time())),
        }
        lines = []
        for name, (meaning, value) in gauges.items():
            lines += [*_heading(name, "gauge", meaning), f"hangscope_{name}{{{pid}}} {value}"]
        lines += _heading("alarms_total", "counter", "Alarms, by what the look at the job showed.")
        lines += [f'hangscope_alarms_total{{{pid},outcome="{o.value}"}} {self._counts[o.value]}' for o in Outcome]
        with atomic_write(self._metrics) as file:
            os.fchmod(file.fileno(), 0o644)  # the exporter is another user
            file.write("".join(f"{line}\n" for line in lines).encode())


def _heading(name: str, kind: str, meaning: str) -> list[str]:
    return [f"# HELP hangscope_{name} {meaning}", f"# TYPE hangscope_{name} {kind}"]
