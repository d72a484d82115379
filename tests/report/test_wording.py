"""Sentences that a newcomer misread, checked in the report as it is printed."""

import re

import pytest
from bundle.captures import staged
from diagnosis import document_of, text_of

from hangscope._report.html import render_html


def verdict_of(snapshot):
    return text_of(snapshot).partition("What to try:")[0]


def test_the_demo_says_why_in_plain_words_before_any_sass():
    verdict = verdict_of(staged("tensorrt", 89))
    assert "the kernel zeroes its own counters after other blocks have already added to them" in verdict
    assert "a kernel parameter, c[0x0][0x3fc]" in verdict and "STG" not in verdict


def test_counters_that_differ_are_not_said_to_read_alike():
    document = document_of(staged("partly-lost"))
    (finding,) = document["findings"]
    assert {wait["observed"] for wait in finding["waits"]} == {1, 2, 3}
    assert "The first counter reads 1" in finding["summary"] and "It reads" not in finding["summary"]


def test_an_mbarrier_names_all_its_waiters_and_what_has_not_arrived():
    document = document_of(staged("idle-producer"))
    said = " ".join([document["findings"][0]["summary"], *document["findings"][0]["evidence"]])
    assert "warps 1-3" in said and not re.search(r"\b1 of 1\b.*pending", said)


@pytest.mark.parametrize("case", ["idle-producer", "bytes-owed", "tensorrt-no-memory", "long-loop"])
def test_the_page_cites_no_file_of_the_docs(case):
    assert not re.search(r"\w\.md\b", render_html(document_of(staged(case))))


def test_the_listing_says_where_the_loop_goes_back_to():
    assert "+784 /*0310*/ @P0 BRA `(.L_x_48) ; back edge to +736" in text_of(staged("tensorrt", 89))
