import pytest
from kernel_logs import DAY, GPU_A, GPU_B, at, page_fault, read, xid

from hangscope._xid.catalogue import look_up

COMMON = [13, 31, 32, 38, 43, 45, 48, 61, 62, 63, 64, 65, 69, 74, 79, 92, 94, 95, 109, 119, 120, 140, 143]


def incidents(*lines):
    return read(*lines)["incidents"]


def notes(incident):
    return {note["kind"]: note for note in incident["notes"]}


def test_the_catalogue_knows_the_common_codes_and_which_can_support_an_rma():
    assert all(look_up(code).category != "unknown" for code in [*COMMON, 8, 16, 29, 145, 149, 154])
    assert [code for code in COMMON if look_up(code).rma != "no"] == [48, 61, 62, 64, 74, 79, 94, 95, 140, 143]


def test_an_unknown_code_is_called_unknown():
    (incident,) = incidents(xid(977))
    assert (incident["code"], incident["class"], incident["rma"]) == (977, "unknown", "unknown")


def test_clean_up_codes_point_to_the_fault():
    (incident,) = incidents(at(0, xid(13)), at(0, xid(13)), at(1, xid(43, pid=9)), at(9, xid(45, pci=GPU_B)))
    assert (incident["code"], incident["scope"], incident["lines"]) == (13, "gpu", [1, 2, 3, 4])
    assert notes(incident)["clean-up"]["codes"] == [43, 45]


def test_clean_up_alone_blames_nothing():
    _, soon, late = incidents(at(0, xid(74)), at(100, xid(45)), at(DAY, xid(45)))
    assert notes(soon)["earlier-fault"] == {"kind": "earlier-fault", "code": 74, "line": 1, "seconds": 100}
    assert (list(notes(late)), late["rma"]) == (["clean-up-alone"], "no")


def test_a_named_cause_is_the_incident_even_when_its_line_is_missing():
    document = read(xid(45, "Ch 00000003 caused by previous Xid 48", pid=9))
    assert (document["events"][0]["code"], document["incidents"][0]["code"]) == (45, 48)
    assert {"cause-not-shown", "checkpoint-suspect"} == set(notes(document["incidents"][0]))


def test_a_memory_error_outranks_the_faults_around_it():
    (incident,) = incidents(at(0, page_fault()), at(1, xid(63)), at(2, xid(94)), at(2, xid(48)))
    assert incident["code"] == 48
    assert notes(incident)["checkpoint-suspect"]["line"] == 4


def test_gpus_lost_at_one_instant_point_to_the_node():
    (incident,) = incidents(at(0, xid(79)), at(1, xid(79, pci=GPU_B)))
    assert (incident["scope"], incident["gpus"], incident["rma"]) == ("node", [GPU_A, GPU_B], "no")
    assert "capture-first" in notes(incident)


@pytest.mark.parametrize(
    "lines",
    [
        (at(0, xid(79)), at(20, xid(79, pci=GPU_B))),
        (xid(79), xid(79, pci=GPU_B)),
        (at(0, f"n1 kernel: {xid(79)}"), at(0, f"n2 kernel: {xid(79, pci=GPU_B)}")),
        (f"[ 9000.000000] {xid(79)}", f"[   50.000000] {xid(79)}"),
    ],
)
def test_other_times_hosts_and_boots_are_other_incidents(lines):
    assert [incident["scope"] for incident in incidents(*lines)] == ["gpu", "gpu"]


def test_a_near_null_fault_on_several_gpus_points_away_from_hardware():
    (together,) = incidents(at(0, page_fault("0x0_00002000")), at(0, page_fault("0x0_00002000", pci=GPU_B)))
    assert (together["scope"], notes(together)["near-null"]["gpus"]) == ("job", 2)
    apart = incidents(at(0, page_fault("0x0_00002000")), at(DAY, page_fault("0x0_00007000", pci=GPU_B)))
    assert [notes(incident)["near-null"]["gpus"] for incident in apart] == [1, 2]


@pytest.mark.parametrize(
    ("days", "trend"),
    [((0, 20, 25, 26), "accelerating"), ((0, 7, 14), "steady"), ((0, 1, 30), "slowing"), ((0, 1), None)],
)
@pytest.mark.parametrize("code", [63, 92])
def test_trends(code, days, trend):
    last = incidents(*(at(day * DAY, xid(code)) for day in days))[-1]
    assert (notes(last)["trend"]["trend"], notes(last)["trend"]["count"], last["rma"]) == (trend, len(days), "no")


@pytest.mark.parametrize(
    ("days", "pci", "rma"), [(29, GPU_A, "yes"), (31, GPU_A, "conditional"), (1, GPU_B, "conditional")]
)
def test_a_second_halt_within_30_days(days, pci, rma):
    assert incidents(at(0, xid(62)), at(days * DAY, xid(62, pci=pci)))[1]["rma"] == rma


def test_a_second_halt_across_new_year_in_syslog():
    last = incidents(f"Dec 30 10:00:00 n kernel: {xid(62)}", f"Jan  2 10:00:00 n kernel: {xid(62)}")[1]
    assert notes(last)["repeated-halt"]["days"] == 3


def test_a_halt_of_the_replacement_card_is_its_first():
    old, new = (f"NVRM: GPU at PCI:{GPU_A}: GPU-{digit * 8}-1111-2222-3333-444444444444" for digit in "ab")
    assert incidents(at(0, old), at(0, xid(62)), at(DAY, new), at(DAY, xid(62)))[1]["rma"] == "conditional"


def test_a_switch_error_after_a_lost_gpu_belongs_to_it():
    switch = "nvidia-nvswitch2: SXid (PCI:0000:1d:00.0): 20034, Fatal, Link 7 down"
    document = read(at(0, xid(79)), at(12, switch))
    assert [incident["code"] for incident in document["incidents"]] == [79]
    assert [(event["code"], event["details"]) for event in document["other_events"]] == [
        (20034, {"fatal": True, "link": 7})
    ]


def test_a_non_fatal_switch_error_supports_no_rma():
    switch = "nvidia-nvswitch2: SXid (PCI:0000:1d:00.0): 12028, "
    (incident,) = incidents(at(0, switch + "Non-fatal, Link 7"), at(0, switch + "Data {0x0}"))
    assert (incident["scope"], incident["rma"], incident["gpus"]) == ("fabric", "no", [])


def test_the_recovery_action_goes_by_its_number():
    (incident,) = incidents(xid(154, "GPU recovery action changed from 0x0 (None) to 0x2 (OS Reboot)"))
    assert notes(incident)["recovery"]["name"] == "node reboot"
    assert "capture-first" in notes(incident)


def test_a_null_call_is_a_host_crash():
    (incident,) = incidents(
        "[   10.000000] pt main[812]: segfault at 0 ip 0000000000000000 sp 00007ffd11112228 error 14 likely on CPU 3",
        "[   10.000010] Code: Unable to access opcode bytes at 0xffffffffffffffd6.",
    )
    (event,) = incident["summary"]
    assert (incident["class"], event["process"], event["pid"], event["uptime"]) == ("host", "pt main", 812, 10)
    assert event["details"]["null_call"]


def test_code_bytes_are_disassembled_only_after_a_segfault():
    code = "Code: 55 48 89 e5 31 c0 <89> 18\n5d c3"
    crash = "app[812]: segfault at 0 ip 0000000000401006 sp 00007ffd11112228 error 6 in libfoo.so[400000+2000]"
    (event,) = read(code, crash, code)["other_events"]
    assert (event["details"]["access"], event["details"]["module"]) == ("write", "libfoo.so")
    assert [(each["text"], each["faulting"]) for each in event["details"]["instructions"]] == [
        ("push rbp", False),
        ("mov rbp, rsp", False),
        ("xor eax, eax", False),
        ("mov dword ptr [rax], ebx", True),
        ("pop rbp", False),
        ("ret", False),
    ]
