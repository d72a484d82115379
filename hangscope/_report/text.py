"""The report for a terminal."""

from typing import Any

from hangscope._report.outlook import outlook, steps
from hangscope._report.states import shown_kernels
from hangscope._report.templating import render_text

_MOST_GROUPS_IN_FULL = 3


def shown_captures(document: dict[str, Any], most_groups: int) -> list[int]:
    """One capture for each group of ranks, the odd one first; or the latest of a series."""
    if document["ranks"]:
        return [group["captures"][0] for group in document["ranks"]["groups"][:most_groups]]
    return [document["progress"][-1]["later"] if document["progress"] else len(document["captures"]) - 1]


def render_report(document: dict[str, Any]) -> str:
    outlooks = {index: outlook(document, index) for index in shown_captures(document, _MOST_GROUPS_IN_FULL)}
    text = render_text(
        "report.j2", shown=list(outlooks), outlooks=outlooks, steps=steps, shown_kernels=shown_kernels, **document
    )
    return text.strip() + "\n"
