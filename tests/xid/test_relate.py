import pytest
from kernel_logs import DAY, GPU_A, GPU_B, START, at, page_fault, xid

from hangscope._xid.relate import relate
from hangscope._xid.source import excerpt, salvage_log

STARTED = START.timestamp()
KNOWN = {
    "pid": 700,
    "pci_addresses": [f"{GPU_A}.0"],
    "boot_time": STARTED - 3 * DAY,
    "process_started_at": STARTED,
    "captured_at": STARTED + 3600,
}
FROM_A_CORE = dict.fromkeys(KNOWN) | {"pci_addresses": ["4e:00"]}


@pytest.mark.parametrize(
    ("line", "relation", "reason"),
    [
        (at(600, page_fault(pid=700)), "related", "names this process"),
        (at(600, page_fault(pid=700, pci=GPU_B)), "related", "names this process"),
        (at(600, xid(119, pid=5)), "related", "this GPU"),
        (at(600, "NVRM: GPU 0000:4e:00.0: GPU has fallen off the bus."), "related", "this GPU"),
        (at(-600, page_fault(pid=700)), "unrelated", "before this process started"),
        (at(600, page_fault(pid=701)), "unrelated", "pid 701"),
        (at(600, page_fault(pid=701, pci=GPU_B)), "unrelated", "another GPU"),
        (at(600, xid(63)), "unrelated", "stops no work"),
        (at(-4 * DAY, xid(79)), "unrelated", "last booted"),
        (at(7200, xid(79)), "unrelated", "after the capture"),
        (at(-600, xid(48)), "unknown", "until the GPU is reset"),
        (at(600, xid(79, pci=GPU_B)), "unknown", "peer"),
        (at(600, xid(13)), "unknown", "this process's fault"),
        (xid(79), "unknown", "while this process ran"),
        (f"[{3 * DAY + 600}.000000] {xid(79)}", "related", "this GPU"),
        (f"[{DAY}.000000] {page_fault()}", "unrelated", "before this process started"),
        (f"[Sat Mar 14 09:30:00 2026] {xid(79)}", "unknown", "while this process ran"),
        (f"Mar 12 09:30:00 n kernel: {page_fault()}", "unrelated", "before this process started"),
        (f"Dec 12 09:30:00 n kernel: {xid(79)}", "unrelated", "last booted"),
    ],
)
def test_relation_by_gpu_pid_and_time(line, relation, reason):
    (related,) = relate(line, **KNOWN)
    assert related["relation"] == relation
    assert reason in related["reason"]


def test_uptimes_of_an_earlier_boot_are_not_counted_from_this_one():
    first, second = relate(f"[{3 * DAY + 600}.000000] {xid(79)}\n[   90.000000] {xid(13)}", **KNOWN)
    assert (first["relation"], first["seconds_before_capture"]) == ("unrelated", None)
    assert second["seconds_before_capture"] == 3 * DAY + 3600 - 90


def test_a_core_knows_only_the_bus():
    same, other = relate(f"{at(0, xid(79))}\n{at(0, xid(79, pci=GPU_B))}", **FROM_A_CORE)
    assert (same["relation"], other["relation"]) == ("unknown", "unrelated")
    assert "it is on this GPU" in same["reason"]


def test_a_bus_that_two_domains_share_names_no_gpu():
    related = relate(f"{xid(79)}\n{xid(79, pci='0001:4e:00')}", **FROM_A_CORE)
    assert ["whether it is on this GPU" in each["reason"] for each in related] == [True, True]


def test_the_excerpt_drops_other_lines_and_reads_back_the_same(tmp_path):
    wrapped = page_fault(pid=700).replace(" MMU", "\n  MMU")
    text = f"[Mar14 09:30] sshd: login of alice\n[  +2.000000] {wrapped}\n[  +1.000000] NVRM: note\n"
    (tmp_path / "log").write_text(text)
    kept, _ = salvage_log(tmp_path / "log")
    assert "alice" not in kept
    assert "NVRM: note" in kept
    assert [each | {"line": 2} for each in relate(kept, **KNOWN)] == relate(text, **KNOWN)


def test_a_storm_cannot_push_a_rare_fault_out_of_the_excerpt():
    storm = [xid(13) + "\n", "NVRM: chatter\n"] * 5000
    kept = excerpt([*storm, xid(79) + "\n", *storm])
    assert xid(79) in kept
    assert kept.count("\n") <= 2401
    assert "left out" in kept
