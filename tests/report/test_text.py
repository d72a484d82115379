"""The order of the text report, and what it says where it has no finding."""

import re

import pytest
from bundle.captures import attached, staged
from diagnosis import document_of, text_of
from report.situations import failed_attach, gpu_fell_off_the_bus, no_code, one_warp_in_unknown_code

from hangscope._report.filters import naming_parameters
from hangscope._report.states import shown_kernels
from hangscope._report.text import render_report
from hangscope._snapshot.model import HostFrame, HostThread, Snapshot


def in_order(text, *phrases):
    places = [text.index(phrase) for phrase in phrases]
    return places == sorted(places)


def section(text, heading):
    return re.search(f"{heading}:(.*?)(?:What to capture next:|Evidence:|$)", text)[1]


def test_what_to_do_comes_before_any_evidence():
    text = text_of(staged("tensorrt", 89))
    assert in_order(text, "Lost increment", "34 of 48 CTAs", "What to try:", "Evidence:", "STG.E", "Assumed:")
    assert "cannot show" not in text


def test_every_verdict_comes_before_the_evidence_for_any():
    document = document_of(staged("victim-kernel"))
    root, victim = (finding["title"] for finding in document["findings"])
    assert in_order(render_report(document), root, victim, "What to try:", f"Evidence for {root}", "Who waits")


@pytest.mark.parametrize("cases", [["tensorrt"], ["long-loop"], ["silent-peer", "tensorrt"]])
def test_cta_is_explained_once_and_early(cases):
    paragraphs = render_report(document_of(*(attached(case, rank=n) for n, case in enumerate(cases)))).split("\n\n")
    (explained,) = (number for number, text in enumerate(paragraphs) if "A CTA is a thread block" in text)
    assert sum("CTA" in text for text in paragraphs[:explained]) <= 1


def test_the_listing_has_offsets_as_the_verdict_and_as_nvdisasm_give_them():
    assert "+288 /*0120*/ STG.E [R2.64], RZ" in text_of(staged("tensorrt", 89))


@pytest.mark.parametrize(
    ("expression", "target", "said"),
    [
        ("c[0x0][0x3fc]", "sm_89", "a kernel parameter, c[0x0][0x3fc]"),
        ("c[0x0][0x380]", "sm_100a", "a kernel parameter, c[0x0][0x380]"),
        ("c[0x0][0x210] + 4", "sm_90", "c[0x0][0x210] + 4, where c[0x0] holds the kernel parameters"),
        ("c[0x0][0x168]", "sm_90", "c[0x0][0x168], where c[0x0] holds the launch's settings and kernel parameters"),
        ("c[0x4][0x0]", "sm_90", "c[0x4][0x0]"),
        ("gridDim.x", None, "gridDim.x"),
    ],
)
def test_only_a_parameter_is_called_one(expression, target, said):
    assert naming_parameters(expression, {"target": target}) == said


@pytest.mark.parametrize("make", [one_warp_in_unknown_code, no_code])
def test_no_hang_found_is_never_said_of_code_that_was_not_analysed(make):
    text = text_of(make())
    assert text.startswith("No finding, but some of the running code was not analysed") and "No hang found" not in text
    assert "A wait in gemm_split<<<" in section(text, "cannot show") and "--core FILE" in text
    assert re.search(r"CTAs? \S+, in code that was not analysed:", text)


def test_one_rank_does_not_vouch_for_another_whose_code_was_not_analysed():
    ranks = [attached("slow-peer", rank=rank) for rank in range(3)]
    for snapshot in ranks:
        snapshot.evidence["kernel_log"]["value"] = ""
    assert "No hang found" in text_of(*ranks)
    ranks[2].grids[0].ctas[0].groups[0].pc = 0x7F0000001000
    text = text_of(*ranks)
    assert "No hang found" not in text and "A wait in capture2" in section(text, "cannot show")


def test_a_healthy_core_says_what_it_lacks_and_how_to_get_it():
    text = text_of(staged("slow-peer"))
    assert text.startswith("No hang found")
    for lacking, remedy in (("one instant", "--samples 2"), ("no host stacks", "stacks"), ("no kernel log", "dmesg")):
        assert lacking in section(text, "cannot show") and remedy in section(text, "What to capture next")


def test_what_a_capture_has_is_not_asked_for():
    first, second = attached("slow-peer"), attached("slow-peer")
    for snapshot in (first, second):
        snapshot.evidence["kernel_log"]["value"] = ""
    text = text_of(first)
    assert "hangscope attach 4321 --samples 2" in text and "no host stacks" not in text and "kernel log" not in text
    second.captured_at += 5
    text = text_of(first, second)
    assert "Nothing moved" in text and "No hang found" not in text and "--samples 2" not in text


def test_the_snapshot_of_a_failed_attach_says_why_it_failed():
    text = text_of(failed_attach())
    assert "ptrace was denied" in section(text, "cannot show") and "Run as root." in section(text, "capture next")


def test_a_related_xid_leads_the_report():
    text = text_of(gpu_fell_off_the_bus())
    assert text.startswith("The kernel log has a related error, Xid 79") and "No hang found" not in text
    assert in_order(text, "Related: Xid 79 (GPU fell off the bus), 20 s before the capture", "What to try", "Xid 31")


def test_a_gpu_that_broke_just_before_a_core_leads_the_report_though_no_start_time_is_known():
    snapshot = gpu_fell_off_the_bus()
    del snapshot.evidence["process"]
    text = text_of(snapshot)
    assert text.startswith("The kernel log has a related error, Xid 79") and "shortly before the capture" in text


def test_an_xid_that_may_be_related_stands_by_the_verdict_which_is_no_clean_bill():
    snapshot = gpu_fell_off_the_bus()
    del snapshot.evidence["process"]["value"]["started_at"]
    snapshot.captured_at += 3600
    text = text_of(snapshot)
    assert in_order(text, "may be related", "Perhaps related: Xid 79", "Evidence:") and "No hang found" not in text


def test_a_wait_that_is_only_possible_is_not_called_stuck():
    text = text_of(staged("silent-peer"))
    assert "(possible)" in text and "(0..5,0,0), waiting, possibly stuck:" in text
    assert not re.search(r"(?<!possibly )stuck[,:]", text)


def test_each_cta_is_as_stuck_as_its_surest_finding():
    ctas = [[0, 0, 0], [1, 0, 0], [2, 0, 0]]
    capture = {"kernels": [{"layouts": [{"state": "stuck", "ctas": ctas, "threads": []}]}]}
    findings = [
        {"grid": 0, "certainty": "likely", "ctas": ctas[:2]},
        {"grid": 0, "certainty": "possible", "ctas": ctas[1:]},
    ]

    def states(findings):
        return {layout["state"]: layout["ctas"] for layout in shown_kernels(capture, findings)[0]["layouts"]}

    assert states(findings) == {"stuck": ctas[:2], "possible": ctas[2:]}
    assert states([]) == {"waiting": ctas}


def test_a_host_thread_with_no_id_is_not_called_none():
    snapshot = Snapshot(
        "log", gpu_state="unknown", host_threads=[HostThread(None, frames=[HostFrame(1, "cuCtxSynchronize")])]
    )
    text = text_of(snapshot)
    assert "A thread: inside cuCtxSynchronize" in text
    assert in_order(text, "was not captured", "The host waits in cuCtxSynchronize", "What to try")
