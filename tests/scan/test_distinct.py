"""Disassembling each distinct instruction once only saves time: the functions must be those that nvdisasm prints."""

import re
from functools import partial
from unittest.mock import Mock

import pytest
import toolchain

from hangscope._errors import HangscopeError
from hangscope._sass.cubin import Cubin
from hangscope._sass.flow import Flow
from hangscope._sass.listing import parse_listing
from hangscope._sass.nvdisasm import disassemble_cached
from hangscope._scan import distinct, worker
from hangscope._scan.images import images_in_file
from hangscope._scan.model import Filters, Job

SPELLINGS = toolchain.ROOT / "tests/sass/spellings.cu"


def with_offsets_for_labels(function):
    places = {function.name: 0} | function.labels
    return [re.sub(r"`\((.*)\)", lambda name: str(places[name[1]]), at.text) for at in function.instructions.values()]


def blocks(function):
    return [(at.instructions[0].offset, at.end, len(at.calls)) for at in Flow(function, lambda name: None).blocks]


@pytest.mark.parametrize("sm", [75, 90, 120])
def test_the_functions_are_those_that_nvdisasm_prints(sm):
    cubin = Cubin(toolchain.cubin(SPELLINGS, sm, "-O3").read_bytes())
    printed = {
        found.name: found for found in parse_listing(disassemble_cached(cubin, cubin.every_section).splitlines())
    }
    read = distinct.read_by_distinct_words(cubin, cubin.every_section, least_repeats=0).values()
    assert len(read) > len(printed) / 2
    assert any(calls for function in read for _, _, calls in blocks(function))
    for function in read:
        assert with_offsets_for_labels(function) == with_offsets_for_labels(printed[function.name])
        assert blocks(function) == blocks(printed[function.name])


def test_code_with_source_lines_is_left_for_a_plain_run():
    cubin = Cubin(toolchain.cubin(SPELLINGS, 80, "-G").read_bytes())
    assert not distinct.read_by_distinct_words(cubin, cubin.every_section, least_repeats=0)


def test_a_scan_finds_the_same_either_way_and_outlasts_a_refusal(monkeypatch):
    path = toolchain.cubin(SPELLINGS, 90, "-O3")
    [image] = images_in_file(path, path.name, may_be_text=False)
    monkeypatch.setattr(worker, "read_by_distinct_words", partial(distinct.read_by_distinct_words, least_repeats=0))
    by_words = worker.do_job(Job(image), Filters())
    refusal = Mock(side_effect=HangscopeError("nvdisasm failed"))
    monkeypatch.setattr(distinct, "disassemble_raw", refusal)
    assert worker.do_job(Job(image), Filters()) == by_words
    assert refusal.called
    assert any(function.spin_loops for function in by_words.functions)
