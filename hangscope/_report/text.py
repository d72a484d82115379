"""The report for a terminal."""

from typing import Any

from hangscope._report.templating import render_text

_MOST_GROUPS_IN_FULL = 3


def render_report(document: dict[str, Any]) -> str:
    ranks, captures = document["ranks"], document["captures"]
    if ranks:
        shown = [group["captures"][0] for group in ranks["groups"][:_MOST_GROUPS_IN_FULL]]
    else:
        shown = [document["progress"][-1]["later"] if document["progress"] else len(captures) - 1]
    return render_text("report.j2", shown=shown, **document).strip() + "\n"
