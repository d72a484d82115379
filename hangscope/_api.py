"""The public Python API. The engine is imported on first use, which keeps the command line quick to start."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hangscope._snapshot.model import Snapshot
    from hangscope.inspection import Kernel


class Dump:
    """Whatever `hangscope analyze` takes, as `open_dump` returns it."""

    def __init__(self, path: str | os.PathLike[str], *others: str | os.PathLike[str]) -> None:
        from hangscope._read.inputs import Inputs

        self._inputs = Inputs([Path(each) for each in (path, *others)])
        self._captures: list[tuple[str, Snapshot]] = list(self._inputs)

    @cached_property
    def kernels(self) -> "list[Kernel]":
        """The launches that were running, of every capture in it. docs/inspect.md says what they offer."""
        from hangscope._inspect.kernel import kernels_of

        return kernels_of(self._captures)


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


def open_dump(path: str | os.PathLike[str], *others: str | os.PathLike[str]) -> Dump:
    """A folder, or several paths, give one Dump of all. Raises HangscopeError if nothing can be read."""
    return Dump(path, *others)


def diagnose(dump: Dump, *others: Dump) -> Report:
    """Several dumps are later captures of the same process, or the other ranks of a job."""
    from hangscope._read.inputs import joint_facts
    from hangscope._report.document import build_document

    dumps = (dump, *others)
    document = build_document(
        (capture for each in dumps for capture in each._captures),
        [entry for each in dumps for entry in each._inputs.unreadable],
        are_ranks=any(each._inputs.are_ranks for each in dumps),
        facts=joint_facts([each._inputs for each in dumps]),
    )
    return Report(document)
