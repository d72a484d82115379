"""Adds each finding's sentences to the JSON, so that every form of the report says the same."""

from typing import Any

from hangscope._report.templating import render_text

_PARAGRAPHS = ("title", "summary", "evidence", "assumptions", "advice")


def add_wording(document: dict[str, Any]) -> None:
    for finding in document["findings"]:
        capture = document["captures"][finding["capture"]]
        kernel = capture["kernels"][finding["grid"]]
        device = next((device for device in capture["devices"] if device["index"] == kernel["device"]), None)
        blocked = finding["victim"] and "blocked_by_grid" in finding["facts"]
        context = {
            "finding": finding,
            "facts": finding["facts"],
            "capture": capture,
            "kernel": kernel,
            "device": device,
        }
        text = render_text(
            f"causes/{'victim' if blocked else finding['cause']}.j2", wait=next(iter(finding["waits"]), None), **context
        )
        # Values cannot hold a line end, so the template's own blank lines and rules are the only ones.
        for name, part in zip(_PARAGRAPHS, text.split("\n---\n"), strict=True):
            paragraphs = [joined for paragraph in part.split("\n\n") if (joined := " ".join(paragraph.split()))]
            finding[name] = " ".join(paragraphs) if name in ("title", "summary") else paragraphs
