"""The diagnosis names the cause, and claims no more than a core shows."""

import pytest
import stage

from accuracy.scoring import findings_at_instants, finishing_cases, judge, judge_variant

INSTANTS_OF_A_CASE = 6


@pytest.mark.parametrize(("name", "sm", "opt"), stage.variants("hard", "unseen"))
def test_the_cause_is_right_and_no_surer_than_it_may_be(name, sm, opt):
    assert judge_variant(name, sm, opt) is None


@pytest.mark.parametrize("name", finishing_cases(*stage.COLLECTIONS))
def test_no_instant_of_a_healthy_run_is_a_proven_hang(name, tmp_path):
    certainties = {}
    for core, findings in findings_at_instants(name, tmp_path, INSTANTS_OF_A_CASE):
        certainties[core] = [finding["certainty"] for finding in findings]
    assert certainties
    assert [core for core, found in certainties.items() if "proven" in found] == []


@pytest.mark.parametrize(
    ("name", "findings", "is_right", "is_wrongly_proven"),
    [
        ("ticket-scan-gap", [("missing-signal", "proven")], True, False),
        ("ticket-scan-gap", [], False, False),
        ("ticket-scan-gap", [("overshoot", "proven"), ("missing-signal", "proven")], False, True),
        ("ticket-scan-slow", [], True, False),
        ("ticket-scan-slow", [("missing-signal", "possible")], False, False),
        ("lock-held-by-peer", [], True, False),
        ("lock-held-by-peer", [("external-wait", "possible")], True, False),
        ("lock-held-by-peer", [("abandoned-lock", "proven")], False, True),
    ],
)
def test_the_judge(name, findings, is_right, is_wrongly_proven):
    miss = judge(stage.CASES[name], [{"cause": cause, "certainty": sure, "counters": None} for cause, sure in findings])
    assert (miss is None, bool(miss and miss.is_wrongly_proven)) == (is_right, is_wrongly_proven)
