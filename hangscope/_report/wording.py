"""Adds each finding's sentences to the JSON, so that every form of the report says the same."""

from collections import Counter
from typing import Any

from hangscope._report.templating import macro_lines, render_text

_PARAGRAPHS = ("title", "summary", "evidence", "assumptions", "advice")
_MBARRIER_TABLE = "causes/mbarrier_table.j2"
_MBARRIER_COLUMNS = ("Shared", "Phase", "Arrivals owed", "Bytes owed", "Who waits", "Who should arrive")


def add_wording(document: dict[str, Any]) -> None:
    victims = _victims_by_size(document["findings"])
    for finding in document["findings"]:
        capture = document["captures"][finding["capture"]]
        kernel = capture["kernels"][finding["grid"]]
        device = next((device for device in capture["devices"] if device["index"] == kernel["device"]), None)
        context = {
            "finding": finding,
            "facts": finding["facts"],
            "capture": capture,
            "kernel": kernel,
            "device": device,
            "wait": next(iter(finding["waits"]), None),
            "victims_by_size": victims,
        }
        # Values cannot hold a line end, so the template's own blank lines and rules are the only ones.
        for name, part in zip(_PARAGRAPHS, render_text(_template(finding), **context).split("\n---\n"), strict=True):
            finding[name] = " ".join(_paragraphs(part)) if name in ("title", "summary") else _paragraphs(part)
        if finding.get("nccl") and not _is_decoded(finding):
            finding["evidence"] += _paragraphs(render_text("libraries/nccl_unread.j2", **context))
        finding["table"] = _mbarrier_table(finding["facts"].get("mbarriers"), kernel["cluster"])


def _victims_by_size(findings: list[dict[str, Any]]) -> dict[int, set[int]]:
    """NCCL ranks that are known victims. Only its size tells a communicator, so one that recurs is left out."""
    decoded = [finding for finding in findings if _is_decoded(finding) and finding["nccl"]["rank"] is not None]
    holders = Counter((finding["nccl"]["size"], finding["nccl"]["rank"]) for finding in decoded)
    ambiguous = {size for (size, _), count in holders.items() if count > 1}
    victims: dict[int, set[int]] = {}
    for finding in decoded:
        if finding["victim"] and finding["nccl"]["size"] not in ambiguous:
            victims.setdefault(finding["nccl"]["size"], set()).add(finding["nccl"]["rank"])
    return victims


def _mbarrier_table(mbarriers: list[dict[str, Any]] | None, cluster: list[int] | None) -> dict[str, Any] | None:
    """Those of the first CTA, which stands for the rest."""
    if not mbarriers:
        return None
    rows = [row for row in mbarriers if row["cta"] == mbarriers[0]["cta"]]
    return {
        "caption": macro_lines(_MBARRIER_TABLE, "caption", rows)[0],
        "columns": list(_MBARRIER_COLUMNS),
        "rows": [macro_lines(_MBARRIER_TABLE, "cells", row, cluster) for row in rows],
    }


def _template(finding: dict[str, Any]) -> str:
    if _is_decoded(finding):
        return "libraries/nccl.j2"
    if finding["victim"] and "blocked_by_grid" in finding["facts"]:
        return "causes/victim.j2"
    return f"causes/{finding['cause']}.j2"


def _is_decoded(finding: dict[str, Any]) -> bool:
    return bool(finding.get("nccl") and finding["nccl"]["waits"])


def _paragraphs(text: str) -> list[str]:
    return [joined for paragraph in text.split("\n\n") if (joined := " ".join(paragraph.split()))]
