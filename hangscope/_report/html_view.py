"""What the page and the vendor's report take from the text report, so that all three say the same."""

from typing import Any

from hangscope._report import text
from hangscope._report.templating import render_text

_MOST_GROUPS_IN_FULL = 8


def shown_captures(document: dict[str, Any]) -> list[int]:
    return text.shown_captures(document, _MOST_GROUPS_IN_FULL)


def overview(document: dict[str, Any]) -> list[str]:
    """The lines about ranks, or about what moved between captures."""
    return [line for line in render_text("report.j2", shown=[], outlooks={}, **document).split("\n") if line.strip()]


def environment(capture: dict[str, Any]) -> list[tuple[str, str]]:
    lines = render_text("bundle/environment.j2", capture=capture).split("\n")
    return [line.partition(": ")[::2] for line in lines if line.strip()]
