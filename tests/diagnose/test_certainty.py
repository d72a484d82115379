"""`proven` holds where its premises do, and a finding says which it lacks."""

import re

import pytest
from diagnosis import document_of, findings_of, staged
from stage.case import SYNC
from toolchain import ROOT

from hangscope._diagnose.certainty import certainty_of
from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.policy import Cause, Premise, permits_kill
from hangscope._diagnose.progress import Sample, compare_samples, reconcile

LACKS = {
    "tensorrt": [],
    "abandoned-lock": [],
    "rw-lock-reader-left": [],
    "triton-lock-kept": [],
    "cyclic-list": [],
    "nan-relax": [],
    "consumers-left": [],
    "tensorrt-no-memory": ["value-in-memory"],
    "system-lock-left": ["no-outside-writer", "debtor-known"],
    "ticket-row-incomplete": ["debtor-known"],
    "victim-kernel": ["no-outside-writer"],  # its producer has a system fence
    "bytes-owed": ["no-copy-in-flight"],
    "arrives-twice": ["sync-state-known"],
    "count-down-short": ["count-adds-up"],
    "ticket-scan-gap": ["debtor-known"],
}


@pytest.mark.parametrize("case", LACKS)
def test_a_finding_is_proven_exactly_when_it_lacks_nothing(case):
    finding = findings_of(staged(case))[0]
    assert (finding["lacks"], finding["certainty"] == "proven") == (LACKS[case], not LACKS[case])
    assert sum(text.startswith("Not proven") for text in finding["assumptions"]) == len(LACKS[case])


def test_every_premise_has_its_words_and_every_cause_its_template():
    folder = ROOT / "templates" / "causes"
    assert re.findall(r'^  "([a-z-]+)":', (folder / "premises.j2").read_text(), re.MULTILINE) == list(Premise)
    assert [cause for cause in Cause if not (folder / f"{cause}.j2").exists()] == []


def test_a_word_in_host_or_managed_memory_may_be_written_from_outside():
    snapshot = staged("abandoned-lock")
    assert permits_kill(diagnose(snapshot).findings[0])
    snapshot.host_visible.append((SYNC, 4096))
    (finding,) = diagnose(snapshot).findings
    assert (finding.certainty, permits_kill(finding)) == ("possible", False)


def test_a_second_capture_makes_a_shared_lock_likely_and_still_permits_no_kill():
    snapshot = staged("system-lock-left")
    diagnosis = diagnose(snapshot)
    reconcile(diagnosis, compare_samples(Sample(snapshot, diagnosis), Sample(snapshot, diagnosis)))
    assert [(finding.certainty, permits_kill(finding)) for finding in diagnosis.findings] == [("likely", False)]


def test_a_wait_that_may_yet_give_up_permits_no_kill_however_long_it_stands():
    (finding,) = diagnose(staged("trap-in-half-an-hour")).findings
    assert (finding.certainty, finding.lacks) == ("likely", ["no-timeout"])
    assert not permits_kill(finding) and not permits_kill(finding, stood_still=True)


def test_ctas_that_may_be_about_to_start_permit_a_kill_only_once_nothing_has_moved():
    (finding,) = diagnose(staged("early-exit")).findings
    finding.lacks = [Premise.ABSENT_CTAS_KNOWN]
    finding.certainty = certainty_of(finding.lacks)
    assert finding.certainty == "likely"
    assert not permits_kill(finding) and permits_kill(finding, stood_still=True)


def test_warps_in_code_that_was_not_analysed_may_end_any_wait():
    snapshot = staged("early-exit")
    snapshot.grids[0].ctas[0].groups[-1].pc = 0x1000
    document = document_of(snapshot)
    assert (document["findings"], document["captures"][0]["kernels"][0]["unanalysed_warps"]) == ([], 1)


def test_consumers_that_have_exited_are_not_said_to_wait():
    assert "should arrive, warps 1-2, have exited" in findings_of(staged("consumers-left"))[0]["summary"]


def test_an_index_that_counts_down_does_not_wrap_around():
    counters = findings_of(staged("suffix-scan-gap"))[0]["counters"]
    assert (counters["base"], counters["length"], counters["index"]) == (hex(SYNC), 6, "gridDim.x - blockIdx.x - 2")
