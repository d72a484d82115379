"""The public Python API. The engine is imported on first use, which keeps the command line quick to start."""

import os
from pathlib import Path
from typing import Any


class Dump:
    """A snapshot, GPU core, bundle or cuda-gdb log, as `open_dump` returns it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from hangscope._read.files import open_snapshots

        self._captures = list(open_snapshots(Path(path)))


class Report:
    """What `diagnose` found. `str(report)` is the text that `hangscope analyze` prints."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The root cause first; empty when nothing is stuck."""
        findings: list[dict[str, Any]] = self._document["findings"]
        return findings

    def to_dict(self) -> dict[str, Any]:
        """The document that `hangscope analyze --json` prints."""
        return self._document

    def __str__(self) -> str:
        from hangscope._report.text import render_report

        return render_report(self._document)


def open_dump(path: str | os.PathLike[str]) -> Dump:
    """Raises HangscopeError if the file cannot be read."""
    return Dump(path)


def diagnose(dump: Dump, *others: Dump) -> Report:
    """Several dumps are later captures of the same process, or the other ranks of a job."""
    from hangscope._report.document import build_document

    return Report(build_document(capture for found in (dump, *others) for capture in found._captures))
