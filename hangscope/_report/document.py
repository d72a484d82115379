"""The JSON report, from which the text, the page and the bundle are all made. docs/json.md describes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, is_dataclass
from itertools import pairwise
from typing import Any

from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.layout import bare_diagnosis
from hangscope._diagnose.progress import Sample, compare_samples, reconcile
from hangscope._diagnose.ranks import group_ranks
from hangscope._report.capture import describe_capture
from hangscope._report.known_hangs import add_resemblances
from hangscope._report.wording import add_wording
from hangscope._snapshot.model import Snapshot

SCHEMA = 1
_HEXADECIMAL = frozenset({"address", "base", "pc"})
_MAX_WORLD_SIZE = 1_000_000


@dataclass
class _Analysed:
    capture: dict[str, Any]
    diagnosis: Diagnosis
    sample: Sample
    process: tuple[Any, ...]


def build_document(
    inputs: Iterable[tuple[str, Snapshot]], unreadable: Sequence[tuple[str, str]] = (), *, are_ranks: bool = False
) -> dict[str, Any]:
    """Takes the snapshots one at a time and keeps none. `unreadable` may grow while they are read."""
    analysed = [_analyse(source, snapshot) for source, snapshot in inputs]
    progress, latest = [], {}
    for indices in _processes(analysed, are_ranks):
        indices.sort(key=lambda index: analysed[index].sample.captured_at or 0)
        for first, second in pairwise(indices):
            moved = compare_samples(analysed[first].sample, analysed[second].sample)
            reconcile(analysed[second].diagnosis, moved)
            progress.append({"earlier": first, "later": second, **vars(moved)})
        latest[indices[-1]] = analysed[indices[-1]].diagnosis
    captures = [entry.capture for entry in analysed]
    ranks, order = None, list(latest)
    if len(latest) + len(unreadable) > 1:
        groups = group_ranks(latest, {index for index in latest if captures[index]["gpu_state"] == "unknown"})
        order = [index for group in groups for index in group.captures]
        world = min(max((capture["world_size"] or 0 for capture in captures), default=0), _MAX_WORLD_SIZE)
        missing = sorted(set(range(world)) - {capture["rank"] for capture in captures})
        ranks = {
            "groups": groups,
            "missing": missing,
            "unreadable": [{"source": name, "reason": why} for name, why in unreadable],
        }
    findings = [
        {
            **vars(finding),
            "demangled": latest[index].kernels[finding.grid].demangled,
            "source": captures[index]["source"],
            "capture": index,
        }
        for index in order
        for finding in latest[index].findings
    ]
    document: dict[str, Any] = plain(
        {"schema": SCHEMA, "findings": findings, "captures": captures, "progress": progress, "ranks": ranks}
    )
    add_wording(document)
    add_resemblances(document)
    return document


def diagnose_or_warn(snapshot: Snapshot) -> Diagnosis:
    try:
        return diagnose(snapshot)
    except Exception as error:  # whatever went wrong, the capture is still worth showing
        snapshot.warn(f"The analysis failed ({type(error).__name__}: {error}). The capture itself is intact.")
        return bare_diagnosis(snapshot)


def _analyse(source: str, snapshot: Snapshot) -> _Analysed:
    diagnosis = diagnose_or_warn(snapshot)
    capture = describe_capture(source, snapshot, diagnosis)
    loaded = frozenset((snapshot.device_of(grid).pci, grid.name, grid.entry) for grid in snapshot.grids)
    process = (capture["host"], snapshot.pid, capture["rank"]) if snapshot.pid is not None else (loaded,)
    return _Analysed(capture, diagnosis, Sample(snapshot, diagnosis), process)


def _processes(analysed: list[_Analysed], are_ranks: bool) -> list[list[int]]:
    """A core names no process. There, one kernel loaded at one address does, if the captures could be a series."""
    same: dict[object, list[int]] = {}
    for index, entry in enumerate(analysed):
        same.setdefault(entry.process if any(entry.process) else index, []).append(index)
    found = []
    for indices in same.values():
        times = {analysed[index].sample.captured_at for index in indices}
        is_series = len(times) == len(indices) or (len(analysed) == 2 and not are_ranks)
        found += [indices] if is_series else [[index] for index in indices]
    return found


def plain(value: Any, key: str | None = None) -> Any:
    """Lists, dicts and scalars, with addresses in hexadecimal."""
    if value is None or isinstance(value, str | float | bool):
        return value
    if isinstance(value, int):
        return hex(value) if key in _HEXADECIMAL else value
    if isinstance(value, dict) or is_dataclass(value):
        return {name: plain(inner, name) for name, inner in (value if isinstance(value, dict) else vars(value)).items()}
    return [inner if type(inner) is int else plain(inner) for inner in value]
