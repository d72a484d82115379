"""Lays out a grid's CTAs in rows, and Xids on a line."""

from dataclasses import dataclass, field
from typing import Any

from hangscope._snapshot.model import Dim3, flatten, unflatten, volume

_MOST_ROWS = 96
_WIDEST = 64
_SHORTEST_FOLD = 4  # rows
_MOST_CELLS = 20_000


@dataclass
class Cell:
    cta: Dim3
    state: str  # a layout's, or exited, unstarted or unknown
    layout: int | None = None
    waits: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Fold:
    """Many absent CTAs in one state."""

    first: Dim3
    last: Dim3
    count: int
    state: str


@dataclass
class GridMap:
    columns: int
    rows: list[list[Cell] | Fold]
    counts: dict[str, int]
    resident_only: bool
    left_out: int


def map_grid(kernel: dict[str, Any], findings: list[dict[str, Any]]) -> GridMap:
    size, started = kernel["grid"], kernel["started"]
    total = volume(size)
    resident = {
        flatten(cta, size): Cell(cta, layout["state"], number)
        for number, layout in enumerate(kernel["layouts"])
        for cta in layout["ctas"]
    }
    for wait in (wait for finding in findings for wait in finding["waits"]):
        if cell := resident.get(flatten(wait["cta"], size)):
            cell.waits.append(wait)

    def absent(number: int) -> str:
        return "unknown" if started is None else "exited" if number < started else "unstarted"

    def cells(row: int) -> list[Cell]:
        numbers = range(row * columns, min(total, (row + 1) * columns))
        return [resident.get(number) or Cell(unflatten(number, size), absent(number)) for number in numbers]

    columns = _columns(size)
    # The row in which CTAs stop having started is drawn too, so that a fold has one state.
    drawn = sorted({number // columns for number in (*resident, min(started or 0, total - 1))})
    rows: list[list[Cell] | Fold] = []
    following, end = 0, -(-total // columns)
    for row in (*drawn[:_MOST_ROWS], end):
        if row - following >= _SHORTEST_FOLD and total > _WIDEST * _SHORTEST_FOLD:
            first, last = following * columns, min(total, row * columns) - 1
            rows.append(Fold(unflatten(first, size), unflatten(last, size), last - first + 1, absent(first)))
        else:
            rows += map(cells, range(following, row))
        rows += [cells(row)] if row < end else []
        following = row + 1
    scattered = max(len(drawn), len(rows)) > _MOST_ROWS
    if scattered:
        packed, columns = [cell for _, cell in sorted(resident.items())][:_MOST_CELLS], _WIDEST
        rows = [packed[start : start + columns] for start in range(0, len(packed), columns)]
    left_out = max(0, len(resident) - _MOST_CELLS)
    return GridMap(columns, rows, _counts(resident, started, total), scattered, left_out)


def _columns(size: Dim3) -> int:
    """A row of the map is a row of the grid, where that fits."""
    total = volume(size)
    if 8 <= size[0] <= _WIDEST and 1 < total // size[0] <= size[0]:
        return size[0]
    return 16 if total <= 96 else 32 if total <= 512 else _WIDEST


def _counts(resident: dict[int, Cell], started: int | None, total: int) -> dict[str, int]:
    counts = dict.fromkeys(("stuck", "waiting", "running", "exited", "unstarted", "unknown"), 0)
    for cell in resident.values():
        counts[cell.state] += 1
    if started is None:
        counts["unknown"] = total - len(resident)
    else:
        counts["exited"] = started - sum(number < started for number in resident)
        counts["unstarted"] = total - len(resident) - counts["exited"]
    return {state: count for state, count in counts.items() if count}


def place_xids(xids: list[dict[str, Any]]) -> dict[str, Any]:
    """Percentages along a line. Unless every Xid has a time relative to the capture, it shows only their order."""
    ages = [xid["seconds_before_capture"] for xid in xids]
    if None in ages:
        return {"timed": False, "capture": None, "places": [100 * (n + 0.5) / len(xids) for n in range(len(xids))]}
    oldest, newest = max(0, *ages), min(0, *ages)
    places = [100 * (oldest - age) / (oldest - newest or 1) for age in (*ages, 0)]
    return {"timed": True, "capture": places.pop(), "places": places}
