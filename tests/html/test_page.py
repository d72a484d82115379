import copy
import re

import pytest
from bundle.captures import PID, attached, staged
from hypothesis import given
from hypothesis import strategies as st
from kernel_logs import xid
from toolchain import hangscope

from hangscope._report.document import build_document
from hangscope._report.html_map import Fold, map_grid
from hangscope._snapshot.model import HostFrame, Snapshot, flatten, unflatten, volume

STATES = ("stuck", "possible", "waiting", "running", "unanalysed", "exited", "unstarted", "unknown")


def document_of(*snapshots):
    return build_document((f"capture-{number}", snapshot) for number, snapshot in enumerate(snapshots))


def test_choosing_a_cta_shows_its_warps_and_wait(browser, tmp_path):
    path = tmp_path / "demo.html"
    assert hangscope("demo", "--html", path).returncode == 0
    browser.open(path)
    assert browser.text("h1").startswith("Lost increment (proven)")
    assert browser.each(".map .cell", "e.classList[1]") == ["exited"] * 14 + ["stuck"] * 34
    assert "14..47\t0\t1\t1\tstuck" in browser.text(".counters")
    assert "spins at +752" in browser.text(".chain li:last-child") and "poll" in browser.text(".code .here")
    browser.click('[title="(0,20,0)"]')
    chosen = browser.text("aside")
    assert "CTA (0,20,0): stuck" in chosen and "0x7f9c7cd3a650: it reads 0, and 1 would" in chosen
    assert "warps 1-7 wait at the barrier" in chosen
    browser.press("ArrowUp")
    chosen = browser.text("aside")
    assert "CTA (0,4,0): exited (inferred)" in chosen and "warp" not in chosen and "Polls" not in chosen


def test_a_wait_on_an_mbarrier_is_put_in_words(browser, show):
    show(document_of(staged("idle-producer", 90)))
    assert "Waits on the mbarrier at shared 0x408, which still needs 1 arrival." in browser.text("aside")


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_states_differ_without_colour(browser, show, scheme):
    show(document_of(staged("tensorrt")), scheme=scheme)
    (page,) = browser.each("body", "getComputedStyle(e).backgroundColor")
    assert (brightness(page) > 0.5) == (scheme == "light")
    looks = {}
    for state in STATES:
        browser.evaluate(f"document.querySelector('.map .cell').className = 'cell {state}'")
        style = browser.each(
            ".map .cell", "(s => [s.backgroundImage, s.borderStyle, s.backgroundColor])(getComputedStyle(e))"
        )
        pattern, border, fill = style[0]
        stands_out = not fill.startswith("rgba") and abs(brightness(fill) - brightness(page)) > 0.4
        looks[state] = (pattern.partition("(")[0], border, stands_out)
    assert len(set(looks.values())) == len(STATES), looks


@pytest.mark.parametrize(("step", "width"), [(1, 1200), (997, 1200), (1, 600)])
def test_thousands_of_ctas_in_a_huge_grid_stay_readable(browser, show, step, width):
    document = document_of(staged("tensorrt"))
    kernel = document["captures"][0]["kernels"][0]
    kernel["layouts"][0]["ctas"] = ctas = [[500_000 + step * number, 0, 0] for number in range(4224)]
    kernel |= {"grid": [2**30, 1, 1], "started": ctas[-1][0] + 1}
    show(document, width=width)
    assert len(browser.each(".map .stuck", "1")) == 4224 and "4,224 stuck" in browser.text(".legend")
    assert browser.box(".map")["height"] < 1000 and browser.box(".map .stuck")["width"] >= 5
    browser.click(f'[title="({ctas[3000][0]},0,0)"]')
    assert f"CTA ({ctas[3000][0]},0,0): stuck" in browser.text("aside")


@given(st.tuples(st.integers(1, 3000), st.integers(1, 70), st.integers(1, 2)), st.data())
def test_the_map_shows_each_cta_once_in_its_state(size, data):
    total = volume(size)
    resident = data.draw(st.sets(st.integers(0, total - 1), max_size=20))
    started = data.draw(st.sampled_from([None, total, max(resident, default=-1) + 1]))
    layout = {"state": "stuck", "ctas": [unflatten(number, size) for number in resident]}
    grid = map_grid({"grid": size, "started": started, "layouts": [layout]}, [])

    def state(number):
        absent = "unknown" if started is None else "exited" if number < started else "unstarted"
        return "stuck" if number in resident else absent

    following = 0
    for part in (part for row in grid.rows for part in ([row] if isinstance(row, Fold) else row)):
        first, last = (
            flatten(cta, size) for cta in ((part.first, part.last) if isinstance(part, Fold) else [part.cta] * 2)
        )
        assert first in resident if grid.resident_only else first == following
        assert {state(at) for at in {first, last} | (resident & {*range(first, last)})} == {part.state}
        following = last + 1
    assert sum(grid.counts.values()) == total and (grid.resident_only or following == total)


def test_xids_lie_on_the_timeline_by_their_age(browser, show):
    show(document_of(attached("named-barriers")))
    places = browser.each(".timeline span", "parseFloat(e.style.left)")
    assert places == pytest.approx([0, 100 * 5000 / 9000, 100 * 8940 / 9000], abs=0.01)
    assert browser.each(".timeline span", "e.title") == ["Xid 31, unrelated", "Xid 43, unrelated", "Xid 13, related"]


def test_xids_with_no_time_are_not_drawn_to_scale(browser, show):
    snapshot = attached("tensorrt")
    snapshot.evidence["kernel_log"]["value"] += xid(79) + "\n"
    show(document_of(snapshot))
    assert "not to scale" in browser.text(".xids") and not browser.text(".timeline b")


def test_no_finding_is_not_called_healthy_unless_it_is(browser, show):
    show(document_of(staged("long-loop")))
    assert browser.text("h1").startswith("No hang found") and "running" in browser.text("aside h3")
    show(document_of(Snapshot("attach", gpu_state="unknown")))
    assert "was not captured" in browser.text("h1")


def test_a_thousand_ranks_fit_a_page_led_by_the_odd_one(browser, show):
    document = document_of(attached("silent-peer", rank=0), attached("tensorrt", rank=1))
    show(document)
    height_of_two = browser.box("main")["height"]
    for rank in range(2, 1024):
        document["captures"].append(copy.copy(document["captures"][0]) | {"rank": rank, "source": f"capture-{rank}"})
        document["ranks"]["groups"][1]["captures"].append(rank)
    show(document)
    assert "rank 1: lost-increment" in browser.text("h1") and "1,023" in browser.text("#ranks")
    assert browser.box("main")["height"] < height_of_two + 100
    assert "all_reduce<<<" not in browser.text("main")
    browser.click('a[href="#capture-0"]')
    assert "all_reduce<<<" in browser.text("main")


def test_markup_from_a_capture_stays_text(browser, show):
    hostile = "\"'></title></script></style><img src=x onerror=alert(1)><script>alert(1)</script>\x1b[2J\u202e"
    snapshots = [attached("tensorrt", rank=rank, host=hostile) for rank in range(2)]
    for snapshot in snapshots:
        snapshot.grids[0].name = snapshot.devices[0].name = snapshot.host_threads[0].name = hostile
        snapshot.host_threads[0].frames.append(HostFrame(1, hostile, hostile))
        snapshot.evidence["kernel_log"]["value"] += xid(13, hostile, pid=PID) + "\n"
        snapshot.evidence["environment"]["value"][hostile] = hostile
        snapshot.warn(hostile)
    show(build_document([(hostile, snapshot) for snapshot in snapshots], [(hostile, hostile)]))
    assert browser.each("img, script", "e.tagName") == ["SCRIPT"]
    text = browser.evaluate("document.documentElement.textContent")
    assert (
        "<img src=x" in browser.text(".verdict h2")
        and "\\x1b[2J\\u202e" in text
        and not re.search("[\x1b\u202e]", text)
    )
