"""The report for a terminal."""

from typing import Any

from hangscope._report.templating import compile_templates, render_text

_MOST_GROUPS_IN_FULL = 3


def load_templates(*, for_text: bool) -> None:
    text = ("report.j2", "report_finding.j2", "report_capture.j2") if for_text else ()
    compile_templates("parts.j2", "causes/base.j2", *text)


def render_report(document: dict[str, Any]) -> str:
    ranks, captures = document["ranks"], document["captures"]
    if ranks:
        shown = [group["captures"][0] for group in ranks["groups"][:_MOST_GROUPS_IN_FULL]]
    else:
        shown = [document["progress"][-1]["later"] if document["progress"] else len(captures) - 1]
    return render_text("report.j2", shown=shown, **document).strip() + "\n"
