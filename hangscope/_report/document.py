"""The JSON report, from which the text, the page and the bundle are all made. docs/json.md describes it."""

from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

from hangscope._diagnose.job.engine import Examiner
from hangscope._diagnose.job.repeats import diagnose_or_warn
from hangscope._read.job.facts import RankFacts
from hangscope._report.capture import describe_capture
from hangscope._report.known_hangs import add_resemblances
from hangscope._report.rank_wording import add_rank_wording
from hangscope._report.wording import add_wording
from hangscope._snapshot.model import Snapshot

__all__ = ["build_document", "diagnose_or_warn", "plain"]

SCHEMA = 1
_SCALARS = frozenset({type(None), str, float, bool})
_HEXADECIMAL = frozenset({"address", "base", "pc"})


def build_document(
    inputs: Iterable[tuple[str, Snapshot]],
    unreadable: Sequence[tuple[str, str]] = (),
    *,
    are_ranks: bool = False,
    facts: Sequence[RankFacts] = (),
) -> dict[str, Any]:
    """Takes the snapshots one at a time and keeps none. `unreadable` and `facts` may grow while they are read."""
    examiner, captures = Examiner(), []
    for source, snapshot in inputs:
        examined = examiner.add(source, snapshot)
        captures.append(plain(describe_capture(source, snapshot, examined.diagnosis)))
        examined.xids = tuple(
            xid["code"] for xid in captures[-1]["xids"] if xid["relation"] == "related" and xid["code"]
        )
    job = examiner.conclude(facts, are_ranks=are_ranks, unreadable=len(unreadable))
    findings = [
        {
            **vars(finding),
            "demangled": diagnosis.kernels[finding.grid].demangled,
            "source": captures[index]["source"],
            "capture": index,
            "peers_given": job.ranks is not None and job.ranks.count > 1,
        }
        for index, diagnosis in job.latest.items()
        for finding in diagnosis.findings
    ]
    ranks = job.ranks and {
        **vars(job.ranks),
        "unreadable": [{"source": name, "reason": why} for name, why in unreadable],
    }
    document = {
        "schema": SCHEMA,
        "findings": plain(findings),
        "captures": captures,
        "progress": plain(job.progress),
        "ranks": plain(ranks),
    }
    add_wording(document)
    add_rank_wording(document)
    add_resemblances(document)
    return document


def plain(value: Any, key: str | None = None) -> Any:
    """Lists, dicts and scalars, with addresses in hexadecimal."""
    if type(value) is int:
        return hex(value) if key in _HEXADECIMAL else value
    if type(value) in _SCALARS:
        return value
    if isinstance(value, (list, tuple)):
        return [inner if type(inner) is int else plain(inner) for inner in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, dict) or is_dataclass(value):
        fields = value if isinstance(value, dict) else vars(value)
        return {name: inner if type(inner) in _SCALARS else plain(inner, name) for name, inner in fields.items()}
    return value if isinstance(value, str | float | int) else list(map(plain, value))
