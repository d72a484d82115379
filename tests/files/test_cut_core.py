"""A core that ends before its section table, as one does when the job is killed in mid-dump."""

import lzma
from pathlib import Path

import pytest
from stage import core

from hangscope._errors import HangscopeError
from hangscope._read.core_file import CoreFile
from hangscope._read.core_layout import Kind
from hangscope._read.cut_core import is_cut_short
from hangscope._read.files import open_snapshot
from hangscope._report.document import build_document

CAPTURED = Path(__file__).parents[2] / "sample_dumps/captured/host-flag.pipe.nvcudmp.xz"


@pytest.fixture(params=["captured", "staged with two kernels"])
def whole(request, tmp_path):
    if request.param != "captured":
        return core("victim-kernel", 90)
    (path := tmp_path / "whole").write_bytes(lzma.decompress(CAPTURED.read_bytes()))
    return path


def grid_table(path):
    with path.open("rb") as file:
        sections = CoreFile(file)
        assert not is_cut_short(file)
        return sections.span(sections.all_of(Kind.GRID)[0])[1:]


def salvaged(data, tmp_path):
    (path := tmp_path / "cut").write_bytes(data)
    return open_snapshot(path)


def launches(snapshot):
    return sorted((grid.id, grid.name, grid.size, grid.block, grid.entry) for grid in snapshot.grids)


@pytest.mark.parametrize("header_is_final", [True, False])
def test_a_cut_among_the_threads_leaves_the_launches_and_no_claim(whole, tmp_path, header_is_final):
    data = bytearray(whole.read_bytes()[: sum(grid_table(whole)) + 5000])
    if not header_is_final:
        data[0x28:0x30] = bytes(8)
    snapshot = salvaged(data, tmp_path)
    assert snapshot.gpu_state == "unknown"
    assert launches(snapshot) == launches(open_snapshot(whole))
    document = build_document([("cut", snapshot)])
    assert document["findings"] == [] and "cut short" in document["captures"][0]["warnings"][0]
    assert {(kernel["complete"], kernel["started"]) for kernel in document["captures"][0]["kernels"]} == {(False, None)}


@pytest.mark.parametrize("bytes_of_the_grid", [-3000, 0, 100])
def test_an_earlier_cut_is_refused_with_advice(whole, tmp_path, bytes_of_the_grid):
    with pytest.raises(HangscopeError, match="cut short") as refusal:
        salvaged(whole.read_bytes()[: grid_table(whole)[0] + bytes_of_the_grid], tmp_path)
    assert "finish before the job is killed" in refusal.value.remedy


def test_a_row_that_points_beside_a_kernel_is_not_believed(whole, tmp_path):
    start, size = grid_table(whole)
    data = bytearray(whole.read_bytes()[: start + size])
    data[start + 24] ^= 0x10
    with pytest.raises(HangscopeError, match="no kernel can be found"):
        salvaged(data, tmp_path)
