import json
import textwrap

import pytest
from kernel_logs import GPU_A, GPU_B, START, page_fault, read, xid

LOCAL, UTC = "2026-03-14 09:26:53", "2026-03-14 09:26:53+00:00"
UNIX = int(START.timestamp())
FAULT = page_fault(pid=5150)
DECODED = {
    "channel": 0x1C,
    "engine": "GRAPHICS",
    "gpc": 3,
    "client": "GPCCLIENT_T1_5",
    "address": "0x7e123a400000",
    "near_null": False,
    "fault": "FAULT_PTE",
    "access": "ACCESS_TYPE_VIRT_WRITE",
}


def only_fault(*lines):
    (event,) = read(*lines)["events"]
    assert (event["code"], event["pci"], event["pid"], event["details"]) == (31, GPU_A, 5150, DECODED)
    return event


@pytest.mark.parametrize(
    ("prefix", "time", "host"),
    [
        ("", None, None),
        ("kernel: ", None, None),
        ("[  812.250000] ", "812.250 s after boot", None),
        ("<4>[  812.250000][ T2291] ", "812.250 s after boot", None),
        ("[  812.250000 <    0.000310>] ", "812.250 s after boot", None),
        ("\x1b[32m[  812.250000] \x1b[0m\x1b[33m", "812.250 s after boot", None),
        ("4,1702,812250000,-;", "812.250 s after boot", None),
        ("4,1702,812250000,-,caller=T81;", "812.250 s after boot", None),
        ("[  812.250000] n7 kernel: ", "812.250 s after boot", "n7"),
        ("n7: [  812.250000] ", "812.250 s after boot", "n7"),
        ("[Sat Mar 14 09:26:53 2026] ", LOCAL, None),
        ("[Sat Mar 14 09:26:53 2026 <    0.000310>] ", LOCAL, None),
        ("[Sa Mär 14 09:26:53 2026] ", LOCAL, None),
        ("[mar. mars 14 09:26:53 2026] ", LOCAL, None),
        ("[六 3月 14 09:26:53 2026] ", LOCAL, None),
        ("kern  :warn  : 2026-03-14T09:26:53,250000+00:00 ", UTC, None),
        ("Mar 14 09:26:53 n7 kernel: ", "Mar 14 09:26:53", "n7"),
        ("Mar 14 09:26:53.250000 n7 kernel: [  812.250000] ", "Mar 14 09:26:53", "n7"),
        ("/var/log/kern.log.1:Mar 14 09:26:53 n7 kernel: ", "Mar 14 09:26:53", "n7"),
        ("2026-03-14T09:26:53-0700 n7 kernel: ", f"{LOCAL}-07:00", "n7"),
        ("Sat 2026-03-14 09:26:53 UTC n7 kernel: ", UTC, "n7"),
        ("Sat 2026-03-14 09:26:53 CET n7 kernel: ", LOCAL, "n7"),
        ("<4>1 2026-03-14T09:26:53.25Z n7 kernel - - - ", UTC, "n7"),
        (f"{UNIX}.250000 n7 kernel: ", UTC, "n7"),
        ("14.03.2026 09:26:53 ", LOCAL, None),
        ("14/03/2026 09:26:53 ", LOCAL, None),
        ("3/14/26 9:26:53 AM ", LOCAL, None),
        ("2026/03/14 09:26:53 ", LOCAL, None),
        ("14 March 2026 09:26:53 ", LOCAL, None),
        ("14-Mar-2026 09:26:53 ", LOCAL, None),
        ("14-Mar-26 09:26:53 ", LOCAL, None),
        ("March 14, 2026 at 09:26:53 ", LOCAL, None),
        ("Mar 14, 2026 @ 09:26:53.250 ", LOCAL, None),
        ("> > [Sat Mar 14 09:26:53 2026] ", LOCAL, None),
    ],
)
def test_every_prefix_gives_the_same_event(prefix, time, host):
    event = only_fault(prefix + FAULT)
    assert (event["time"], event["host"], event["text"]) == (time, host, FAULT)


JOURNAL = {"__REALTIME_TIMESTAMP": f"{UNIX}250000", "_HOSTNAME": "n7", "MESSAGE": FAULT}


@pytest.mark.parametrize(
    ("text", "time"),
    [
        (json.dumps(JOURNAL), UTC),
        (json.dumps(JOURNAL | {"MESSAGE": list(FAULT.encode())}), UTC),
        (json.dumps(JOURNAL, indent="\t", separators=(",", " : ")), UTC),
        ("\n".join(f"{name}={value}" for name, value in JOURNAL.items()), UTC),
        (f"Sat 2026-03-14 09:26:53.250000 UTC [s={'a' * 32};i=1]\n    PRIORITY=4\n    MESSAGE={FAULT}", UTC),
        (json.dumps({"dmesg": [{"pri": 4, "time": 812.25, "msg": FAULT}]}, indent=3), "812.250 s after boot"),
        (json.dumps({"@timestamp": "2026-03-14T09:26:53Z", "message": FAULT}), UTC),
        (f"[Mar14 09:26] eth0: up\n[  +2.500000] eth1: up\n[  +1.000000] {FAULT}", "Mar 14 09:26:03"),
        (f"[<    2.500000>] eth1: up\n[<    1.000000>] {FAULT}", "3.500 s into the log"),
    ],
)
def test_records_and_relative_times(text, time):
    assert only_fault(text)["time"] == time


@pytest.mark.parametrize("indent", ["", "    "])
def test_a_line_wrapped_at_spaces_is_decoded_in_full(indent):
    for width in range(30, 220):
        lines = textwrap.wrap(f"[  812.250000] {FAULT}", width, subsequent_indent=indent)
        event = only_fault(*lines, "Any idea what this means?")
        assert (event["line"], event["text"].replace(" ", "")) == (1, FAULT.replace(" ", ""))


@pytest.mark.parametrize("width", [80, 100, 132])
def test_a_line_cut_by_the_terminal_is_decoded_in_full(width):
    for host_length in range(1, 50):
        line = f"Mar 14 09:26:53 {'n' * host_length} kernel: {FAULT}"
        event = only_fault(*(line[start : start + width] for start in range(0, len(line), width)))
        assert event["line"] == 1


def test_lines_joined_by_a_paste_are_told_apart():
    events = read(f"[   10.000000] {xid(13)} [   99.000000] {xid(79, pci=GPU_B)}")["events"]
    assert [(event["text"], event["uptime"]) for event in events] == [(xid(13), 10), (xid(79, pci=GPU_B), 99)]


@pytest.mark.parametrize(
    ("line", "code", "pci", "pid", "process"),
    [
        ("NVRM: Xid (0000:4e:00): 13, 0003 00000000 0000a097", 13, GPU_A, None, None),
        ("NVRM: Xid (0001:00): 6, PE0001", 6, "0001:00", None, None),
        ("NVRM: Xid (PCI:0000:4e:00): 62, pid='<unknown>', name=<unknown>, 2a1f(11b0)", 62, GPU_A, None, None),
        ("NVRM: Xid (PCI:0000:4e:00): 63, pid=77, Row Remapper", 63, GPU_A, 77, None),
        ("NVRM: Xid (PCI:0000:4e:00): 43, pid=77, name=Web Content, Ch 00000002", 43, GPU_A, 77, "Web Content"),
        ("NVRM: Xid (PCI:0000:4e:00 GPU-I:03 GPU-CI:01): 94, pid=77, Contained", 94, GPU_A, 77, None),
        ("nvidia_dev_xid: Xid (PCI:0000:4e:00): 8, Channel 00000004", 8, GPU_A, None, None),
        ("nvrm: xid (pci:0000:4e:00): 79", 79, GPU_A, None, None),
        ("**NVRM: Xid (PCI:0000:4e:00):** **79**,\xa0pid=77,\xa0name=a, gone", 79, GPU_A, 77, "a"),
        ("NVRM: Xid 79, gone", 79, None, None, None),
    ],
)
def test_headers_of_old_and_new_drivers(line, code, pci, pid, process):
    (event,) = read(line)["events"]
    assert (event["code"], event["pci"], event["pid"], event["process"]) == (code, pci, pid, process)


def test_other_uses_of_the_word_are_no_events():
    document = read("r8169 0000:03:00.0 eth0: RTL8168h, XID 541, IRQ 130", "Xid 79 is bad", "grep 'NVRM: Xid' log")
    assert document["events"] == document["incidents"] == document["warnings"] == []


def test_a_damaged_xid_line_is_reported():
    assert read("ok", "NVRM: Xid (PCI:0000:4e")["warnings"] == [{"kind": "unreadable", "count": 1, "line": 2}]


def test_syslog_repeats_are_counted():
    (event,) = read(f"Mar 14 09:26:53 n7 kernel: message repeated 7 times: [ {xid(13)}]")["events"]
    assert (event["count"], event["text"], event["host"]) == (7, xid(13), "n7")


def test_an_ambiguous_date_is_named_and_not_guessed():
    document = read(f"03/04/2026 10:00:00 {xid(62)}", f"03/05/2026 10:00:00 {xid(62)}")
    assert document["warnings"] == [{"kind": "ambiguous-date", "line": 1, "date": "03/04/2026"}]
    assert [incident["rma"] for incident in document["incidents"]] == ["conditional", "conditional"]


LOST = ("NVRM: The NVIDIA GPU 0000:4e:00.0", "NVRM: (PCI ID: 10de:2330) is here but has", "NVRM: fallen off the bus.")


@pytest.mark.parametrize(
    "text",
    [
        "[   10.000000] " + "\n               ".join(LOST),
        "\n".join(f"[   10.000000] {line}" for line in LOST),
        "4,9,10000000,-;" + "\\x0a".join(LOST),
        "[   10.000000] " + "#012".join(LOST),
        "[   10.000000] NVRM: GPU at 0000:4e:00.0 has fallen off the bus.",
    ],
)
def test_a_gpu_lost_with_no_xid(text):
    document = read(text)
    (incident,) = document["incidents"]
    assert document["events"] == []
    assert (incident["kind"], incident["gpus"], incident["line"]) == ("lost-gpu", [GPU_A], 1)
