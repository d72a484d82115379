"""The kernel's own messages. The lines are invented, in the formats of Linux's source."""

import io

import pytest
from kernel_logs import GPU_A, GPU_B, START, at, page_fault, read, xid

from hangscope._report.templating import render_text
from hangscope._xid.document import MOST_MESSAGES
from hangscope._xid.relate import relate
from hangscope._xid.source import excerpt

GPU, NIC, PORT = f"{GPU_A}.0", "0000:0c:00.0", "0000:40:01.1"
AMD = f"nvidia {GPU}: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x0011 address=0xc0000040 flags=0x0020]"
INTEL = "DMAR: [DMA Write NO_PASID] Request device [4e:00.0] fault addr 0xc0000040 [fault reason 0x05] PTE Write access"
IS_GPU = f"nvidia {GPU}: enabling device (0140 -> 0142)"
FATAL = "PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer, (Receiver ID)"
CORRECTED = f"nvidia {GPU}: PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)"
LINK_DOWN = f"mlx5_core {NIC} mlx5_0: Port: 1 Link DOWN"
KILLED = "Killed process 812 (pt data (1)) total-vm:9000kB, anon-rss:8000kB, file-rss:0kB"


def blocked(*frames, task="python3:4242"):
    heading = f"INFO: task {task} blocked for more than 120 seconds."
    state = "task:{}    state:D stack:    0 pid: {} ppid:  1 flags:0x2".format(*task.rsplit(":", 1))
    return [heading, state, "Call Trace:", " <TASK>", " __schedule+0x2a0/0x600", *frames, " </TASK>"]


IN_UVM = blocked(" uvm_va_space_register_gpu+0x40/0x500 [nvidia_uvm]", " uvm_ioctl+0xe00/0x1700 [nvidia_uvm]")


def timed(*lines):
    return [at(0, line) for line in lines]


def text_of(*lines):
    document = read(*lines)
    for note in [*document["warnings"], *(note for each in document["incidents"] for note in each["notes"])]:
        note["text"] = " ".join(render_text("xid_note.txt.j2", note=note).split())
        assert note["text"]
    return render_text("xid.txt.j2", **document)


@pytest.mark.parametrize(
    ("lines", "kind", "gpus"),
    [
        ([AMD, AMD], "iommu-fault", [GPU_A]),
        ([IS_GPU, "AMD-Vi: Event logged [IO_PAGE_FAULT device=4e:00.0 domain=0x000e]"], "iommu-fault", [GPU_A]),
        ([INTEL, IS_GPU], "iommu-fault", [GPU_A]),
        (
            [f"pci {GPU}: [10de:2330] type 00 class 0x030200", INTEL.replace("4e:00", "0x4e:0x00")],
            "iommu-fault",
            [GPU_A],
        ),
        ([IS_GPU, f"arm-smmu-v3 smmu.2: event: F_TRANSLATION client: {GPU} sid: 0x100"], "iommu-fault", [GPU_A]),
        ([INTEL], "iommu-fault", []),
        ([AMD.replace(f"nvidia {GPU}", f"mlx5_core {NIC}"), IS_GPU], "iommu-fault", []),
        (
            [
                f"pcieport {PORT}: AER: Uncorrectable (Fatal) error message received from {GPU}",
                f"nvidia {GPU}: {FATAL}",
            ],
            "pcie-error",
            [GPU_A],
        ),
        ([f"nvidia {GPU}: AER: can't recover (no error_detected callback)"], "pcie-error", [GPU_A]),
        ([CORRECTED], "pcie-corrected", [GPU_A]),
        (IN_UVM, "blocked-task", []),
        (IN_UVM[1:], "blocked-task", []),
        (blocked(" [<ffffffffc0a1>] os_acquire_mutex+0x37/0x40 [nvidia]", task="kworker/3:1:77"), "blocked-task", []),
        (
            ["watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [a:7]", "RIP: 0010:_nv0123rm+0x1/0x20 [nvidia]"],
            "soft-lockup",
            [],
        ),
        (["BUG: kernel NULL pointer dereference, address: 8", "RIP: 0010:f+0x1/0x2 [nvidia_uvm]"], "driver-crash", []),
        ([LINK_DOWN, f"mlx5_core {NIC} ibp12s0: Link down"], "rdma-link-down", []),
        (["mlx4_en: eth2: Link Down"], "rdma-link-down", []),
        (["infiniband mlx5_3: Port: 1 Link DOWN"], "rdma-link-down", []),
        ([f"mlx5_core {NIC}: Port module event: module 0, Cable unplugged"], "rdma-link-down", []),
        ([f"mlx5_core {NIC}: poll_health:717:(pid 0): device's health compromised"], "rdma-link-down", []),
        ([f"Out of memory: {KILLED}"], "oom-kill", []),
        (["Out of memory: Kill process 812 (pt data (1)) score 900 or sacrifice child", KILLED], "oom-kill", []),
    ],
)
@pytest.mark.parametrize("prefix", ["", "[ 9120.100001] ", "Mar  3 10:15:00 n1 kernel: ", "3: [ 9120.100001] "])
def test_each_form_is_one_incident_that_supports_no_rma(lines, kind, gpus, prefix):
    document = read(*(prefix + line for line in lines))
    assert [(each["kind"], each["gpus"]) for each in document["incidents"]] == [(kind, gpus)]
    assert document["incidents"][0]["rma"] == ("conditional" if kind == "pcie-error" else "no")
    assert document["events"] == []
    kept = excerpt(io.StringIO("".join(f"{prefix}{line}\n" for line in lines)))
    assert [each["kind"] for each in read(kept)["incidents"]] == [kind]


@pytest.mark.parametrize(
    "lines",
    [
        [AMD.replace("nvidia", "nvme")],
        [f"nvme {GPU}: enabling device", INTEL],
        [f"pcieport {PORT}: AER: Uncorrected (Fatal) error received: {GPU}", f"nvme {GPU}: {FATAL}"],
        [CORRECTED.replace(f"nvidia {GPU}", f"pcieport {PORT}")],
        blocked(" nfs_wait_bit_killable+0x1/0x2 [nfs]", " ? _nv0123rm+0x1/0x2 [nvidia]"),
        [*blocked(" io_schedule+0x1/0x2")[:-1], "Call Trace:", " _nv0123rm+0x1/0x2 [nvidia]"],
        [*blocked(" io_schedule+0x1/0x2"), " _nv0123rm+0x1/0x2 [nvidia]"],
        ["igb 0000:02:00.0 eno1: igb: eno1 NIC Link is Down", "ata3: SATA link down (SStatus 0 SControl 300)"],
        [f"[   21.000000] mlx5_core {NIC} ens1: Link down"],
        [
            "systemd[1]: Killed process 7 (sleep) with signal SIGKILL.",
            "DMAR: IOMMU enabled",
            "AER: enabled with IRQ 26",
        ],
    ],
)
def test_what_cannot_hang_a_gpu_job_is_no_incident(lines):
    document = read(*timed(*lines))
    assert document["incidents"] == document["other_events"] == document["warnings"] == []


def test_a_blocked_task_is_named_and_no_attach_is_advised():
    text = text_of(*timed(xid(119), *IN_UVM))
    assert "pid 4242 (python3) has slept for over 120 s inside nvidia_uvm" in text
    assert "uninterruptibly" in text and "nvidia-bug-report" in text and "attach" not in text
    assert "Xid 119 came on this node 0 s earlier, on line 1" in text


def test_the_traces_of_two_nodes_may_be_mixed():
    elsewhere = blocked(" io_schedule+0x1/0x2", " ext4_sync_file+0x1/0x2", task="jbd2:9")
    lines = [line for a, b in zip(IN_UVM, elsewhere, strict=True) for line in (f"0: {a}", f"1: {b}")]
    assert [(event["host"], event["pid"]) for event in read(*lines)["other_events"]] == [("task 0", 4242)]


def test_an_iommu_fault_leads_the_xids_that_follow_it():
    text = text_of(at(0, AMD), at(1, page_fault()), at(1, xid(43)))
    assert text.startswith("IOMMU refused") and "1 incident" in text
    assert all(words in text for words in ("NCCL_P2P_DISABLE=1", "iommu=pt", "ACS", "does not support one"))


def test_a_bridges_error_counts_only_with_a_gpus_fault_or_where_no_gpu_is_known():
    bridge = f"pcieport {PORT}: {FATAL}"
    (incident,) = read(at(0, bridge), at(1, xid(79)))["incidents"]
    assert (incident["code"], incident["gpus"], incident["scope"], incident["lines"]) == (79, [GPU_A], "gpu", [1, 2])
    assert f"left out, the first on {PORT}, line 1" in text_of(at(0, bridge), at(500, xid(13)))
    assert f"does not show that {PORT} is a GPU" in text_of(at(0, bridge))


def test_corrected_errors_join_no_faults_and_crowd_none_out():
    storm = [at(second, CORRECTED) for second in range(MOST_MESSAGES)]
    storm[3000], storm[3100] = at(3000, xid(13)), at(3100, xid(13))
    assert [each["line"] for each in read(*storm)["incidents"] if each["code"]] == [3001, 3101]


def test_a_link_that_came_back_is_still_reported():
    assert "came back after 40 s, on line 2" in text_of(at(0, LINK_DOWN), at(40, LINK_DOWN.replace("DOWN", "ACTIVE")))


def test_a_killed_worker_is_named_with_its_limit():
    line = f"Memory cgroup out of memory: {KILLED}"
    (event,) = read(line)["other_events"]
    assert (event["pid"], event["process"]) == (812, "pt data (1)")
    assert "cgroup (its container" in text_of(line)


def test_each_event_is_judged_against_the_hung_process():
    old_kill, elsewhere = at(-9000, KILLED.replace("812", "5")), AMD.replace(GPU_A, GPU_B)
    log = "\n".join([old_kill, *timed(INTEL, INTEL, elsewhere, CORRECTED, *IN_UVM, LINK_DOWN, KILLED)])
    now = START.timestamp() + 60
    times = {"captured_at": now, "boot_time": now - 90000, "process_started_at": now - 3000}
    assert [(each["kind"], each["relation"]) for each in relate(log, pid=4242, pci_addresses=["4e:00"], **times)] == [
        ("oom-kill", "unrelated"),
        ("iommu-fault", "related"),
        ("iommu-fault", "unknown"),
        ("blocked-task", "related"),
        ("rdma-link-down", "unknown"),
        ("oom-kill", "unknown"),
    ]


def test_xid_137_names_both_of_its_causes():
    text = text_of(xid(145, "RLW_RXPIPE Nonfatal XC0 i0 Link 04"), xid(137, "PRIV Error"))
    assert "Xid 137: NVLink privilege error [ambiguous]" in text and "peer mapping" in text and "Fabric Manager" in text


@pytest.mark.parametrize(
    "line",
    ["09:01:10  Xid 8  server  channel 0x3", "we got XID error 8 twice", "XidCriticalError: Xid=8", "NVRM: Xid 8 on 3"],
)
def test_a_retyped_xid_is_not_called_no_xid(line):
    document, text = read(line, line), text_of(line, line)
    assert document["events"] == []
    assert [(each["code"], each["line"], each["count"]) for each in document["mentions"]] == [(8, 1, 2)]
    assert "No Xid" not in text and "Xid 8: Channel idle timeout" in text


def test_other_xids_are_not_mentions():
    lines = ["r8169 eth0: RTL8168h, XID 180, IRQ 130", "DHCPACK xid=0x1a2b", "nfs: xid 1a2b3c4d", "txid 79", "xid 4711"]
    assert read(*lines, xid(45, "caused by previous Xid 48", pci=GPU_B))["mentions"] == []
