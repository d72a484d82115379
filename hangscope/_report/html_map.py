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
    is_writer: bool = False  # it ran the store that a finding suspects most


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
    writers: int


def likely_writers(finding: dict[str, Any]) -> list[Dim3]:
    store = next(iter(finding["suspect_stores"]), None)
    return store["ctas"] if store and store["hits"] and not store["separated"] else []


def map_grid(kernel: dict[str, Any], findings: list[dict[str, Any]]) -> GridMap:
    grid = _Grid(kernel, findings)
    columns = _columns(grid.size)
    rows = grid.rows(columns)
    scattered = rows is None
    if rows is None:
        packed, columns = [cell for _, cell in sorted(grid.notable.items())][:_MOST_CELLS], _WIDEST
        rows = [packed[start : start + columns] for start in range(0, len(packed), columns)]
    left_out = max(0, len(grid.notable) - _MOST_CELLS) if scattered else 0
    return GridMap(columns, rows, _counts(grid.resident, grid.started, grid.total), scattered, left_out, grid.writers)


class _Grid:
    """Its cells by flat index. The notable ones are resident or suspected, and are never folded away."""

    def __init__(self, kernel: dict[str, Any], findings: list[dict[str, Any]]) -> None:
        self.size, self.started, self.total = kernel["grid"], kernel["started"], volume(kernel["grid"])
        self.resident = {
            flatten(cta, self.size): Cell(cta, layout["state"], number)
            for number, layout in enumerate(kernel["layouts"])
            for cta in layout["ctas"]
        }
        for wait in (wait for finding in findings for wait in _waits_of(finding)):
            if cell := self.resident.get(flatten(wait["cta"], self.size)):
                cell.waits.append(wait)
        self.notable = dict(self.resident)
        writers = {flatten(cta, self.size) for finding in findings for cta in likely_writers(finding)}
        for number in writers:
            self.notable.setdefault(number, self._cell(number)).is_writer = True
        self.writers = len(writers)

    def rows(self, columns: int) -> list[list[Cell] | Fold] | None:
        """None if there would be too many."""
        # The row in which CTAs stop having started is drawn too, so that a fold has one state.
        drawn = sorted({number // columns for number in (*self.notable, min(self.started or 0, self.total - 1))})
        if len(drawn) > _MOST_ROWS:
            return None
        rows: list[list[Cell] | Fold] = []
        following, end = 0, -(-self.total // columns)
        for row in (*drawn, end):
            if row - following >= _SHORTEST_FOLD and self.total > _WIDEST * _SHORTEST_FOLD:
                rows.append(self._fold(following * columns, min(self.total, row * columns) - 1))
                following = row
            rows += (self._row(number, columns) for number in range(following, min(row + 1, end)))
            following = row + 1
        return rows if len(rows) <= _MOST_ROWS else None

    def _row(self, row: int, columns: int) -> list[Cell]:
        return list(map(self._cell, range(row * columns, min(self.total, (row + 1) * columns))))

    def _cell(self, number: int) -> Cell:
        return self.notable.get(number) or Cell(unflatten(number, self.size), self._absent_state(number))

    def _fold(self, first: int, last: int) -> Fold:
        return Fold(
            unflatten(first, self.size), unflatten(last, self.size), last - first + 1, self._absent_state(first)
        )

    def _absent_state(self, number: int) -> str:
        if self.started is None:
            return "unknown"
        return "exited" if number < self.started else "unstarted"


def _columns(size: Dim3) -> int:
    """A row of the map is a row of the grid, where that fits."""
    total = volume(size)
    if 8 <= size[0] <= _WIDEST and 1 < total // size[0] <= size[0]:
        return size[0]
    if total <= 96:
        return 16
    return 32 if total <= 512 else _WIDEST


def _counts(resident: dict[int, Cell], started: int | None, total: int) -> dict[str, int]:
    counts = dict.fromkeys(
        ("stuck", "possible", "waiting", "running", "unanalysed", "exited", "unstarted", "unknown"), 0
    )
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


def _waits_of(finding: dict[str, Any]) -> list[dict[str, Any]]:
    """Each with its mbarrier's fields, if it waits on one: the word alone says nothing to a reader."""
    mbarriers = {(tuple(row["cta"]), row["address"]): row for row in finding["facts"].get("mbarriers") or ()}
    return [wait | {"mbarrier": mbarriers.get((tuple(wait["cta"]), wait["address"]))} for wait in finding["waits"]]
