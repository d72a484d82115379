"""Adds each finding's sentences to the JSON, so that every form of the report says the same."""

from typing import Any

from hangscope._report.templating import render_text

_PARAGRAPHS = ("title", "summary", "evidence", "assumptions", "advice")


def add_wording(document: dict[str, Any]) -> None:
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
        }
        # Values cannot hold a line end, so the template's own blank lines and rules are the only ones.
        for name, part in zip(_PARAGRAPHS, render_text(_template(finding), **context).split("\n---\n"), strict=True):
            finding[name] = " ".join(_paragraphs(part)) if name in ("title", "summary") else _paragraphs(part)
        if finding.get("nccl") and not _is_decoded(finding):
            finding["evidence"] += _paragraphs(render_text("libraries/nccl_unread.j2", **context))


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
