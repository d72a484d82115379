"""The page leads with what to act on, and points from there to its evidence."""

import pytest
from bundle.captures import staged
from diagnosis import document_of
from report.situations import failed_attach, gpu_fell_off_the_bus, no_code, one_warp_in_unknown_code

from hangscope._report.html_map import Fold, map_grid
from hangscope._report.outlook import outlook, steps

ON_SCREEN = "(box => box.top >= 0 && box.bottom <= innerHeight)(e.getBoundingClientRect())"


def test_the_advice_is_on_the_first_screen_and_above_the_evidence(browser, show):
    show(document_of(staged("tensorrt", 89)), height=600)
    tops = [
        browser.each(selector, "e.getBoundingClientRect().top")[0] for selector in ("h1", ".steps", ".map", ".code")
    ]
    assert tops == sorted(tops) and browser.each(".steps", ON_SCREEN) == [True]
    assert "Reset the counters" in browser.text(".steps") and browser.text("main").count("is a thread block") == 1


def test_the_verdict_links_to_the_marked_store_and_loop(browser, show):
    show(document_of(staged("tensorrt", 89)), height=600)
    assert browser.each(".code .suspect", "e.innerText.split(/\\s+/).join(' ').trim()") == [
        "+288 /*0120*/ STG.E [R2.64], RZ suspect store"
    ]
    assert browser.each(".code .loop", "parseInt(e.innerText)") == [736, 752, 768, 784]
    assert all(browser.each(".code .loop", "getComputedStyle(e.cells[0]).backgroundImage != 'none'"))
    assert {"a suspect store", "the loop", "threads stand here"} == set(
        browser.each(".code .legend li", "e.innerText.trim()")
    )
    assert "poll: reads the awaited word" in browser.text(".code .key")
    for number, mark in ((1, "suspect"), (2, "loop")):
        browser.click(f".verdict a:nth-child({number})")
        assert browser.each(f"tr.{mark}:target", ON_SCREEN) == [True]


def test_the_back_edge_links_to_its_target(browser, show):
    show(document_of(staged("tensorrt", 89)))
    assert "back edge to +736" in browser.text(".code .label")
    browser.click(".code .label a")
    assert browser.each("tr:target", "parseInt(e.innerText)") == [736]


def test_the_likely_writer_is_marked_on_the_map(browser, show):
    show(document_of(staged("tensorrt", 89)))
    assert browser.each(".map .writer", "e.title") == ["(0,0,0)"] and "1 likely writer" in browser.text(".grid .legend")
    assert browser.each(".map .writer", "getComputedStyle(e, '::after').content") == ['""']
    browser.click(".verdict a[data-cta]")
    assert browser.text("aside h3") == "CTA (0,0,0): exited (inferred), likely writer"


def test_a_write_from_outside_marks_no_store_and_no_cta(browser, show):
    show(document_of(staged("foreign-memset")))
    assert not browser.each(".writer, .suspect, a[data-cta]", "1")


@pytest.mark.parametrize("step", [1, 997])
def test_the_likely_writer_is_not_folded_away_in_a_large_grid(step):
    ctas = [(500_000 + step * number, 0, 0) for number in range(200)]
    kernel = {"grid": (2**20, 1, 1), "started": 2**20, "layouts": [{"state": "stuck", "ctas": ctas}]}
    finding = {"facts": {}, "waits": [], "suspect_stores": [{"ctas": [(7000, 0, 0)], "hits": True, "separated": False}]}
    cells = [cell for row in map_grid(kernel, [finding]).rows if not isinstance(row, Fold) for cell in row]
    assert [(cell.cta, cell.state) for cell in cells if cell.is_writer] == [((7000, 0, 0), "exited")]


def test_a_wait_that_is_only_possible_is_not_drawn_as_stuck(browser, show):
    show(document_of(staged("silent-peer")))
    assert browser.each(".map .cell", "e.classList[1]") == ["possible"] * 6 and not browser.each(".stuck, .found", "1")
    assert browser.text("aside h3") == "CTA (0,0,0): waiting, possibly stuck"
    assert set(browser.each(".counters b", "e.innerText")) - {""} == {"possibly stuck"}


def test_a_loop_that_was_not_seen_to_end_is_shown_and_is_no_finding(browser, show):
    show(document_of(staged("long-loop")))
    assert "Still looping" in browser.text(".verdict") and not browser.each(".found, .stuck", "1")
    assert "back edge to +" in browser.text(".code .loop") and "an endless one's come back" in browser.text(".steps")


def test_a_related_xid_stands_beside_the_verdict(browser, show):
    show(document_of(gpu_fell_off_the_bus()))
    assert "Xid 79" in browser.text("h1") and "No hang found" not in browser.text("main")
    assert "20 s before the capture; it hit this GPU" in browser.text(".verdict")
    assert "Xid 79" in browser.text(".xids tbody tr:first-child") and "Xid 31" not in browser.text(".verdict")


@pytest.mark.parametrize(("make", "cells"), [(one_warp_in_unknown_code, 1), (no_code, 8)])
def test_code_that_was_not_analysed_is_not_shown_as_healthy(browser, show, make, cells):
    show(document_of(make()))
    assert "a hang is not ruled out" in browser.text("h1") and "No hang found" not in browser.text("html")
    assert len(browser.each(".map .unanalysed", "1")) == cells


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: staged("tensorrt-no-memory"), "Next time use hangscope attach"),
        (lambda: staged("long-loop"), "--samples 2"),
        (failed_attach, "Run as root."),
    ],
)
def test_the_page_has_all_the_advice_of_the_text(browser, show, make, advice):
    show(document := document_of(make()))
    said = [text.replace("`", "") for _, texts in steps(outlook(document, 0), document["findings"]) for text in texts]
    assert browser.each(".steps li", "e.textContent.trim()") == said and advice in " ".join(said)
