"""Runs the product in this process, on a file or a staged case."""

import stage

from hangscope._read.files import open_snapshot
from hangscope._report.document import build_document
from hangscope._report.text import render_report


def document_of(*snapshots):
    document = build_document((f"capture{number}", snapshot) for number, snapshot in enumerate(snapshots))
    failures = [
        warning for capture in document["captures"] for warning in capture["warnings"] if "analysis failed" in warning
    ]
    assert not failures
    return document


def staged(name, sm=None, opt="-O3"):
    """On the case's first architecture, unless another is named."""
    sm = sm or stage.CASES[name].builds[0][0]
    return open_snapshot(stage.core(name, sm, opt))


def findings_of(snapshot):
    return document_of(snapshot)["findings"]


def text_of(*snapshots):
    """With its line breaks undone, so that a test need not know where they fall."""
    return " ".join(render_report(document_of(*snapshots)).split())
