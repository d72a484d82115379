"""Nothing is lost where the page is printed, or narrow."""

import pypdfium2
import pytest
from bundle.captures import attached, staged
from diagnosis import document_of
from report.situations import gpu_fell_off_the_bus

from hangscope._snapshot.model import HostFrame, HostThread

LINES_OF = (
    "(range => (range.selectNodeContents(e), new Set([...range.getClientRects()].map(r => r.top)).size))(new Range)"
)


def squeezed(text):
    return "".join(text.split())


def printed(browser):
    """The text that lies on the sheets. A PDF also holds what runs off their edge."""
    pages = pypdfium2.PdfDocument(browser.print_on_a4())
    return squeezed("".join(page.get_textpage().get_text_bounded(0, 0, *page.get_size()) for page in pages))


def crowded():
    """With long source lines, more rows than a scroll box shows, and closed sections."""
    snapshot = attached("init-races-arrival")
    snapshot.evidence["kernel_log"] = gpu_fell_off_the_bus().evidence["kernel_log"]
    frame = HostFrame(1, "closed_frame", "/opt/" + "long/" * 40 + "libend.so")
    snapshot.host_threads.append(HostThread(7, "second", [frame]))
    stack = {"name": "MainThread", "frames": [{"function": "python_frame", "file": "train.py", "line": 12}]}
    snapshot.evidence["python_stacks"] = {"value": [stack]}
    document = document_of(snapshot)
    finding = document["findings"][0]
    finding["counters"]["runs"] = [finding["counters"]["runs"][-1] | {"first": n, "last": n} for n in range(9000, 9060)]
    for number, line in enumerate(finding["code"]):
        line["source"] = [f"/src/a_header_with_a_rather_long_name_{number}.cuh:{depth}" for depth in range(100, 104)]
    return document


@pytest.mark.parametrize("runs_scripts", [True, False])
def test_the_pdf_has_every_source_line_row_and_closed_section(browser, show, runs_scripts):
    browser.call("Emulation.setScriptExecutionDisabled", value=not runs_scripts)
    try:
        show(document := crowded(), scheme="dark")
        closed = browser.each("details", "e.open")
        text = printed(browser)
    finally:
        browser.call("Emulation.setScriptExecutionDisabled", value=False)
    code = document["findings"][0]["code"]
    wanted = [
        *(line["instruction"] for line in code),
        *(" via ".join(place.removeprefix("/src/") for place in line["source"][::-1]) for line in code),
        *map(str, range(9000, 9060)),
        *(f"number{number}" for number in range(30)),
        "closed_frame /opt/" + "long/" * 40 + "libend.so",
        "python_frame train.py:12",
    ]
    assert [phrase for phrase in wanted if squeezed(phrase) not in text] == []
    assert False in closed and browser.each("details", "e.open") == closed


def test_the_pdf_has_every_rank_and_every_group_of_ctas(browser, show):
    show(document := document_of(attached("silent-peer", rank=0), attached("pair-out-of-step", rank=1)))
    text = printed(browser)
    assert all(squeezed(finding["title"]) in text for finding in document["findings"])
    groups = browser.each("aside ul", "e.dataset.ctas + e.textContent")
    assert len(groups) > 2 and [group for group in groups if squeezed(group) not in text] == []


@pytest.mark.parametrize(
    "make",
    [
        crowded,
        lambda: document_of(staged("atomic-ref-wiped", 90, "-G")),
        lambda: document_of(attached("silent-peer", rank=0), attached("tensorrt", rank=1)),
    ],
    ids=["crowded", "long-names", "ranks"],
)
def test_on_a_phone_headers_stay_whole_and_labels_on_screen(browser, show, make):
    show(make(), width=390)
    headers = browser.each("th:not([colspan])", f"[e.textContent, {LINES_OF}]")
    assert headers and [text for text, lines in headers if lines > len(text.split())] == []
    assert max(browser.each(".code .label, .code .note, td", "e.getBoundingClientRect().right")) <= 390
    assert "poll" in browser.text(".code .label")
    assert not any(
        browser.each("main *", "e.scrollWidth > e.clientWidth + 1 && getComputedStyle(e).overflowX != 'visible'")
    )


def test_a_table_has_its_heading_on_every_sheet(browser, show):
    show(crowded())
    sheets = [page.get_textpage().get_text_bounded() for page in pypdfium2.PdfDocument(browser.print_on_a4())]
    with_rows = [sheet for sheet in sheets if set(sheet.split()) & set(map(str, range(9000, 9060)))]
    assert len(with_rows) > 1 and all("IndexValueAwaited" in squeezed(sheet) for sheet in with_rows)
