"""The page's part about ranks."""

import pytest

from hangscope._read.job.facts import Frame, RankFacts, Stack
from hangscope._report.document import build_document

WAITING = Frame("all_reduce", "torch/distributed/distributed_c10d.py", 9), Frame("step", "train.py", 30)


def job(size, guilty, function="save_checkpoint"):
    stuck = [Stack((Frame(function, "train.py", 12),))]
    facts = [RankFacts([f"rank{rank}.txt"], rank, stacks=[Stack(WAITING)]) for rank in range(size) if rank != 5]
    for each in facts:
        each.stacks = stuck if each.rank in guilty else each.stacks
    return build_document([], facts=facts)


@pytest.mark.parametrize("width", [1200, 390])
def test_a_suspect_stands_out_on_a_map_of_16384_ranks(browser, show, width):
    show(job(16_384, {9_001}), width=width)
    assert "rank 9001" in browser.text("h1") and "16,382 waiting" in browser.text("#rank-map")
    assert browser.each(".rank-map .label", "e.textContent") == ["9001"]
    ring, cell = browser.box(".rank-map circle"), browser.box("rect.rank-suspect")
    assert ring["x"] < cell["x"] < ring["x"] + ring["width"] and ring["y"] < cell["y"] < ring["y"] + ring["height"]
    assert browser.box("#rank-map")["height"] < 400 and len(browser.each(".rank-map rect", "1")) < 100


def test_a_small_job_shows_each_ranks_number_and_the_stacks(browser, show):
    show(job(8, {2}))
    assert browser.each(".rank-map .on-suspect", "e.textContent") == ["2"]
    assert "save_checkpoint (train.py:12)" in browser.text(".rank-tree .has-suspect")


def test_markup_in_a_stack_stays_text(browser, show):
    show(job(8, {2}, "</style></title><img src=x onerror=alert(1)>`\x1b[2J"))
    assert browser.each("img", "e.tagName") == [] and "<img src=x" in browser.text("h1")
