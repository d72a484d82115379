import io
import json

from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_logs import GPU_A, at, page_fault, read, xid

from hangscope._report.templating import render_text
from hangscope._xid.document import MOST_MESSAGES, describe_log
from hangscope._xid.relate import relate
from hangscope._xid.source import LONGEST_LINE, excerpt, stream_lines

SEEDS = [
    at(0, page_fault(pid=5)),
    f"Feb 29 23:59:59 n kernel: message repeated 3 times: [ {xid(45, 'caused by previous Xid 62')}]",
    f"[Mar14 09:26] {xid(154, 'changed from 0x0 (None) to 0x2 (Reboot)')}",
    f"[  +1.500000] {xid(63)}",
    f"4,1,9000000,-;{xid(62)}",
    f"01/02/2026 9:00:00 PM {xid(92)}",
    json.dumps({"__REALTIME_TIMESTAMP": "1773480413250000", "MESSAGE": xid(79)}),
    '"time": 1.5,',
    "[ 1.0] nvidia-nvswitch0: SXid (PCI:0000:1d:00.0): 20034, Fatal, Link 7",
    "a[1]: segfault at 0 ip ffffffffffffffff sp 1 error 14 in b[1+2]\nCode: 55 48 <89> e5 c3",
    "0: [ 9.0] INFO: task a:1 blocked for more than 120 seconds.\n0: [ 9.0]  uvm_ioctl+0x1/0x2 [nvidia_uvm]",
    "[ 900.0] DMAR: [DMA Read NO_PASID] Request device [4e:00.0] fault addr 0x1000 [fault reason 0x06] PTE",
    "[ 900.0] pcieport 0000:00:01.0: AER: Uncorrected (Fatal) error received: 0000:4e:00.0",
    "[ 900.0] mlx5_core 0000:0c:00.0 mlx5_0: Port: 1 Link DOWN\n[ 901.0] mlx5_core 0000:0c:00.0 ib0: Link up",
    "[ 900.0] Memory cgroup out of memory: Killed process 7 (a) total-vm:1kB",
    "NVRM: The NVIDIA GPU 0000:4e:00.0\nNVRM: fallen off the bus",
]
JUNK = st.one_of(
    st.text(max_size=6), st.sampled_from(["\n", "9" * 30, "٣", "²", "İ", "\u017f", "[", "{", "\x1b[", ",", " "])
)


@st.composite
def damaged_lines(draw):
    line = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(line)))
        line = line[:start] + draw(JUNK) + line[start + draw(st.integers(0, 8)) :]
    return line


@settings(max_examples=400)
@given(st.lists(damaged_lines(), max_size=8).map("\n".join))
def test_damaged_logs_give_a_consistent_result(text):
    document = read(text)
    lines = sorted(event["line"] for event in document["events"] + document["other_events"])
    assert sorted(line for incident in document["incidents"] for line in incident["lines"]) == lines
    json.dumps(document, allow_nan=False)
    for incident in document["incidents"]:
        for note in incident["notes"]:
            note["text"] = render_text("xid_note.txt.j2", note=note).strip()
            assert note["text"]
    assert "\x1b" not in render_text("xid_incidents.txt.j2", incidents=document["incidents"])
    times = {"captured_at": 1.8e9, "boot_time": 1.7e9, "process_started_at": 1.75e9}
    assert all(each["reason"] for each in relate(excerpt(io.StringIO(text)), pid=5, pci_addresses=[GPU_A], **times))


@given(st.lists(st.text(st.characters(exclude_characters="\r\n"), max_size=40), max_size=5))
def test_noise_above_an_xid_only_moves_it_down(noise):
    event = read(*noise, at(0, page_fault(pid=5)))["events"][-1]
    assert (event["line"], event["code"], event["pid"]) == (len(noise) + 1, 31, 5)


def test_a_huge_line_counts_as_one():
    stream = io.StringIO("x" * (3 * LONGEST_LINE) + f"\n{xid(79)}\n")
    assert [event["line"] for event in describe_log(stream_lines(stream, "log"))["events"]] == [2]


def test_a_storm_is_bounded_and_says_so():
    storm = [xid(13)] * MOST_MESSAGES
    document = read(*storm, xid(79), *storm)
    (warning,) = (each for each in document["warnings"] if each["kind"] == "left-out")
    assert len(document["events"]) + warning["count"] == 2 * MOST_MESSAGES + 1
    assert len(document["events"]) <= MOST_MESSAGES
    assert 79 in [incident["code"] for incident in document["incidents"]]
