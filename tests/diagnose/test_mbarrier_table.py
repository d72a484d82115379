"""A CTA's mbarriers are one table in every form of the report."""

import re
import tarfile

from diagnosis import document_of, findings_of, staged
from toolchain import ROOT

from hangscope._report.bundle import write_bundle
from hangscope._report.html import render_html
from hangscope._report.text import render_report
from hangscope._report.wording import add_wording


def rows_of(case):
    return findings_of(staged(case))[0]["table"]["rows"]


def test_the_text_the_page_and_the_bundle_show_the_same_row(tmp_path):
    snapshot = staged("idle-producer", 90)
    document = document_of(snapshot)
    cells = ["0x408", "0", "1", "0", "warps 1-3 at kernels.cu:165", "lane 0 of warp 0 (exited)"]
    assert document["findings"][0]["table"]["rows"] == [cells]
    (shown,) = re.findall(r"```text\n(The mbarrier that.*?)```", (ROOT / "docs" / "causes.md").read_text(), re.DOTALL)
    assert shown in render_report(document)
    labelled = zip(document["findings"][0]["table"]["columns"], cells, strict=True)  # a narrow page shows the labels
    assert "".join(f'<td data-label="{column}">{cell}' for column, cell in labelled) in render_html(document)
    write_bundle([("capture", snapshot)], tmp_path / "hang.tar.gz")
    with tarfile.open(tmp_path / "hang.tar.gz") as archive:
        report = archive.extractfile("hangscope-bundle/report.md").read().decode()
    cells[4] = "warps 1-3"  # a bundle leaves out the names of source files
    assert f"|---|---|---|---|---|---|\n| {' | '.join(cells)} |\n\n" in report


def test_bytes_are_owed_by_a_copy():
    assert [(row[2], row[3], row[5]) for row in rows_of("bytes-owed")] == [("0", "256", "a copy")]


def test_a_word_that_was_not_captured_is_unknown_and_not_zero():
    assert rows_of("ring-runs-dry-no-memory")[0][1:4] == ["?", "?", "?"]


def test_in_a_cluster_another_cta_may_owe_the_arrival():
    document = document_of(staged("pair-out-of-step"))
    finding = document["findings"][0]
    assert finding["table"]["rows"][0][5] == "warp 0 (stuck), or another CTA"
    finding["facts"]["mbarriers"][0]["stuck_arrivers"][0]["cta"] = [3, 0, 0]
    add_wording(document)
    assert finding["table"]["rows"][0][5].startswith("warp 0 of CTA (3,0,0) (stuck)")
