"""Marks the lines of a listing that the page's verdict points at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_LOOP_ROLES = ("poll", "abort-check", "back-edge")


@dataclass
class MarkedLine:
    line: dict[str, Any]
    anchor: str
    in_loop: bool
    is_suspect: bool
    target_anchor: str | None  # where the line that it branches to is listed too


def marked_code(code: list[dict[str, Any]], name: str, stores: Sequence[dict[str, Any]] = ()) -> list[MarkedLine]:
    """`name` keeps the anchors of one listing apart from another's."""
    suspects = {_place(store) for store in stores if store["hits"] is not False and not store["separated"]}
    anchors = {_place(line): f"{name}-line-{number}" for number, line in enumerate(code)}
    return [
        MarkedLine(
            line,
            f"{name}-line-{number}",
            in_loop=line["in_loop"] or line["role"] in _LOOP_ROLES,
            is_suspect=_place(line) in suspects,
            target_anchor=anchors.get((line["function"], line["target"])),
        )
        for number, line in enumerate(code)
    ]


def _place(code: dict[str, Any]) -> tuple[str | None, int]:
    return code["function"], code["offset"]
