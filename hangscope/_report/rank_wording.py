"""Adds the sentences about ranks to the JSON, so that every form of the report says the same."""

import re
from typing import Any

from hangscope._report.templating import render_text

_MOST_CASES = 50


def add_rank_wording(document: dict[str, Any]) -> None:
    for step in document["progress"]:
        if step["same_by"] == "launch" or step["dropped"]:
            warning = render_text("ranks/merged.j2", step=step, captures=document["captures"])
            document["captures"][step["later"]]["warnings"].append(" ".join(warning.split()))
    ranks = document["ranks"]
    if not ranks:
        return
    findings = {finding["capture"]: finding for finding in reversed(document["findings"])}
    ranks["cases"] = []
    for indices in _alike(ranks["suspects"], findings)[:_MOST_CASES]:
        suspects = [ranks["suspects"][index] for index in indices]
        waits = [
            ranks["waits"][index] for index in dict.fromkeys(each["wait"] for each in suspects) if index is not None
        ]
        parts = _parts(
            "ranks/case.j2", document, suspects=suspects, waits=waits, finding=findings.get(suspects[0]["capture"])
        )
        ranks["cases"].append({"suspects": indices, "title": parts[0][0], "evidence": parts[1], "advice": parts[2]})
    headline, ranks["evidence"], ranks["advice"], ranks["notes"] = _parts("ranks/overall.j2", document)
    ranks["headline"] = headline[0]


def _alike(suspects: list[dict[str, Any]], findings: dict[int, dict[str, Any]]) -> list[list[int]]:
    """Suspects of which the same is to be said."""
    cases: dict[object, list[int]] = {}
    for index, suspect in enumerate(suspects):
        signature = findings.get(suspect["capture"], {}).get("signature")
        said = (str(suspect[key]) for key in ("cause", "certainty", "basis", "where", "own_call", "detail", "rank_in"))
        cases.setdefault((signature, *said), []).append(index)
    return list(cases.values())


def _parts(template: str, document: dict[str, Any], **context: object) -> list[list[str]]:
    """The template's paragraphs, between its rules. Values cannot hold a line end."""
    parts = re.split(r"(?m)^---$", render_text(template, **document, **context))
    return [[joined for text in part.split("\n\n") if (joined := " ".join(text.split()))] for part in parts]
