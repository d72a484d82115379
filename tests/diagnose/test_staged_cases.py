"""Every staged case against the simulator's answer, from its core and from its saved snapshot."""

import io

import pytest
import stage
from diagnosis import document_of, findings_of, staged

from hangscope._live.baseline import record_baseline
from hangscope._report.text import render_report
from hangscope._snapshot.store import read_snapshot, write_snapshot

VARIANTS = stage.variants()
FIRST_BUILDS = list({variant[0]: variant for variant in reversed(VARIANTS)}.values())


def name_of(variant):
    return "{}.sm_{}{}".format(*variant)


def saved_and_opened(snapshot):
    file = io.BytesIO()
    write_snapshot(snapshot, file)
    return read_snapshot(file)


@pytest.mark.parametrize("variant", VARIANTS, ids=name_of)
def test_the_answer_is_found_and_survives_saving(variant):
    snapshot = staged(*variant)
    document = document_of(snapshot)
    assert stage.mismatch(document["findings"], stage.answer(*variant)) is None
    assert render_report(document).startswith(
        document["findings"][0]["title"] if document["findings"] else "No hang found"
    )
    assert findings_of(saved_and_opened(snapshot)) == document["findings"]


@pytest.mark.parametrize("variant", FIRST_BUILDS, ids=name_of)
def test_a_capture_made_with_no_matcher_is_enough_for_a_later_diagnosis(variant):
    snapshot = staged(*variant)
    record_baseline(snapshot)
    assert stage.mismatch(findings_of(saved_and_opened(snapshot)), stage.answer(*variant)) is None
