import io
from datetime import datetime
from pathlib import Path

import pytest
from kernel_logs import DAY, GPU_B, at, read, xid

from hangscope._xid.document import describe_logs
from hangscope._xid.rotation import oldest_first
from hangscope._xid.since import parse_since
from hangscope._xid.source import excerpt

FIRST, SECOND = f"[ 5000.100000] {xid(79)}", f"[ 5001.000000] {xid(48, pci=GPU_B)}"
RULE = "-" * 15


@pytest.mark.parametrize(
    ("label", "host"),
    [
        ("{}: ", "task {}"),
        ("  {}: ", "task {}"),
        ("[1,{}]<stdout>:", "task {}"),
        ("[{}] ", "task {}"),
        ("n{}: ", "n{}"),
        ("10.0.0.{}: ", "10.0.0.{}"),
        ("gpu-{}\t", "gpu-{}"),
        ("[pod/debug-{}/shell] ", "debug-{}"),
        ("logs/n{}.txt:", "logs/n{}.txt"),
        (f"{RULE}\nn{{}}\n{RULE}\n", "n{}"),
        ("n{} | CHANGED | rc=0 >>\n", "n{}"),
        ("==> n{}.log <==\n", "n{}.log"),
    ],
)
def test_each_nodes_lines_make_their_own_incident(label, host):
    text = f"{label.format(0)}{FIRST}\n{label.format(1)}{SECOND}\n"
    for log in (text, excerpt(io.StringIO(text))):
        found = [(each["code"], each["host"], each["scope"]) for each in read(log)["incidents"]]
        assert found == [(79, host.format(0), "gpu"), (48, host.format(1), "gpu")]


@pytest.mark.parametrize("labels", [("12:", "13:"), ("kernel:", "kernel: ")])
def test_line_numbers_and_tags_are_no_nodes(labels):
    assert [each["scope"] for each in read(labels[0] + FIRST, labels[1] + SECOND)["incidents"]] == ["node"]


def test_two_tasks_on_one_node_give_one_incident():
    assert [each["lines"] for each in read(f"0: {FIRST}", f"1: {FIRST}")["incidents"]] == [[1]]


def files(**logs):
    return describe_logs((Path(name.replace("_", ".")), [f"{line}\n"]) for name, line in logs.items())["incidents"]


def test_different_logs_may_be_different_machines_but_a_rotated_log_is_one():
    assert [each["file"] for each in files(a=FIRST, b=SECOND)] == ["a", "b"]
    assert [each["scope"] for each in files(a_1=FIRST, a=SECOND)] == ["node"]
    line = at(0, f"n1 kernel: {xid(79)}")
    assert [each["lines"] for each in files(syslog=line, kern_log=line)] == [[1]]


def test_dated_parts_come_oldest_first():
    names = ["messages-20260301.gz", "messages-20260308", "messages"]
    assert oldest_first(map(Path, reversed(names))) == list(map(Path, names))


def since(text, *lines):
    return describe_logs([(None, [f"{line}\n" for line in lines])], parse_since(text, datetime(2026, 3, 14, 12)))


@pytest.mark.parametrize("text", ["2026-03-14 09:00", "2026-03-14T09:00:00", "09:00", "3h", "180 min ago", "0.125d"])
@pytest.mark.parametrize("form", ["2026-03-14 {} ", "[Sat Mar 14 {} 2026] ", "Mar 14 {} n1 kernel: "])
def test_since_keeps_what_came_from_then_on(text, form):
    document = since(text, form.format("08:59:59") + xid(13), form.format("09:00:00") + xid(31))
    assert [each["code"] for each in document["events"] + document["incidents"]] == [31, 31]
    assert (document["earlier_events"], document["warnings"]) == (1, [])


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("9:00", "2026-03-14 09:00"),
        ("1h30m", "2026-03-14 10:30"),
        ("1 day 2 hours ago", "2026-03-13 10:00"),
        ("yesterday 23:15", "2026-03-13 23:15"),
        ("Mar  3 10:15:07", "2026-03-03 10:15:07"),
        ("Dec 31", "2025-12-31"),
        ("3 Mar 2026", "2026-03-03"),
        ("2026/03/03 9:05", "2026-03-03 09:05"),
        (f"@{datetime(2026, 3, 3).timestamp():.0f}", "2026-03-03"),
        ("03/04/2026", None),
        ("2 fortnights", None),
    ],
)
def test_since_takes_times_as_logs_and_people_write_them(text, moment):
    parsed = parse_since(text, datetime(2026, 3, 14, 12))
    assert (parsed and parsed.unix) == (moment and datetime.fromisoformat(moment).timestamp())


def test_since_heeds_zones_and_still_counts_earlier_faults():
    (incident,) = since("2026-03-14T11:00+02:00", at(-DAY, xid(62)), at(0, xid(62)))["incidents"]
    assert (incident["line"], incident["rma"]) == (2, "yes")
    assert since("2026-03-14 09:27Z", at(0, xid(62)))["incidents"] == []


def test_since_keeps_what_it_cannot_place_and_says_so():
    document = since("today", FIRST, SECOND)
    assert len(document["events"]) == 2
    assert document["warnings"] == [{"kind": "not-comparable", "count": 2, "line": 1}]
    assert [event["code"] for event in since("[5001]", FIRST, SECOND)["events"]] == [48]
