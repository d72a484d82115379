"""The kernel's own messages that can explain a hang, as opposed to those of NVIDIA's driver."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from hangscope._xid.devices import NAMED_DEVICE, role_of_driver

SystemKind = Literal[
    "iommu-fault", "pcie-error", "pcie-corrected", "blocked-task", "soft-lockup", "driver-crash",
    "rdma-link-down", "rdma-link-up", "oom-kill",
]  # fmt: skip

# Every message below holds one of these, in lower case. They rule a line out far faster than the patterns.
HINTS = (
    "page_fault", "request device", "client: ", "aer:", "pcie bus", "dpc:", "link ", "port module", "health comp",
    " process ", "blocked", "bug: ", "protection fault", "state:d",
)  # fmt: skip
DRIVER_FRAME = re.compile(
    r"(?P<guess>\? )?(?<![\w.])(?P<function>[\w.]{1,128})\+0x[0-9a-f]+/0x[0-9a-f]+ \[(?P<module>nvidia\w*|nv_peer_mem)"
    r"(?: [0-9a-f]+)?\]",
    re.IGNORECASE,
)
# These count only with a frame of the driver in the call trace that follows.
TRACED: tuple[SystemKind, ...] = ("blocked-task", "soft-lockup", "driver-crash")

_PCI = r"(?P<pci>(?:[0-9a-f]{4,8}:)?(?:0x)?[0-9a-f]{2}:(?:0x)?[0-9a-f]{2}\.[0-7])"
_RECEIVED = rf"error (?:message )?received(?:(?::| from) {_PCI})?"
_TASK = r"(?P<process>.{1,32}):(?P<pid>\d{1,9})"
_RDMA_NAME = r"\b(?P<interface>mlx[45]_\w{1,9}|hfi1_\d{1,3}): .{0,40}?"
_FORMS: list[tuple[SystemKind, str]] = [
    ("iommu-fault", rf"(?:AMD-Vi: )?Event logged \[IO_PAGE_FAULT(?: device={_PCI})?"),
    ("iommu-fault", rf"(?:DMAR: ?)?\[DMA (?:Read|Write)[^\]]{{0,30}}\] Request device \[{_PCI}\]"),
    ("iommu-fault", rf"event: F_\w{{1,30}} client: {_PCI}"),
    ("pcie-corrected", r"(?:AER: )?PCIe Bus Error: severity=Correct"),
    ("pcie-corrected", rf"AER: (?:Multiple )?Correct\w{{1,4}} {_RECEIVED}"),
    ("pcie-error", r"(?:AER: )?PCIe Bus Error: severity=Uncorrect"),
    ("pcie-error", rf"AER: (?:Multiple )?Uncorrect\w{{1,4}} \([\w-]{{1,9}}\) {_RECEIVED}"),
    ("pcie-error", r"AER: (?:can't recover|aer_uncor_severity)|DPC: containment event"),
    ("pcie-error", r"pciehp: Slot\(\S{1,20}\): Link Down"),
    ("blocked-task", rf"(?:INFO: )?task {_TASK} blocked (?:in I/O wait )?for more than (?P<seconds>\d{{1,9}}) s"),
    # The next line of that report, which a paste may begin with, and all that SysRq-w prints.
    ("blocked-task", r"task:(?P<process>.{1,32}?) +state:D .{0,30}?pid: *(?P<pid>\d{1,9})"),
    ("soft-lockup", rf"BUG: soft lockup - CPU#\d+ stuck for (?P<seconds>\d{{1,9}})s! \[{_TASK}\]"),
    ("driver-crash", r"BUG: (?:kernel NULL pointer dereference|unable to handle )|general protection fault[,:]"),
    ("rdma-link-down", r"(?:infiniband (?P<interface>\w{1,30}): )?Port: \d{1,3} Link DOWN"),
    ("rdma-link-up", r"(?:infiniband (?P<interface>\w{1,30}): )?Port: \d{1,3} Link ACTIVE"),
    ("rdma-link-down", r"Port module event(?:\[error\]|: module \d+, Cable unplugged)|device's health compromised"),
    ("rdma-link-up", r"Port module event: module \d+, Cable plugged"),
    ("rdma-link-down", rf"{_RDMA_NAME}link (?:is )?down"),
    ("rdma-link-up", rf"{_RDMA_NAME}link (?:is )?up"),
    ("rdma-link-down", r"(?P<any_nic>Link (?:is )?down)"),
    ("rdma-link-up", r"(?P<any_nic>Link (?:is )?up)"),
    (
        "oom-kill",
        r"(?:(?:(?P<cgroup>Memory cgroup )?out of memory[^:]{0,40}: Kill(?:ed)?)|Killed(?=.{1,80} total-vm))"
        r" process (?P<pid>\d{1,9}) \((?P<process>.{1,32}?)\)(?=[ ,]|$)",
    ),
]
_PATTERNS = [(kind, re.compile(form, re.IGNORECASE)) for kind, form in _FORMS]
_ADDRESS = re.compile(r"(?:address=|fault addr |iova: )(?:0x)?([0-9a-f]{1,16})\b", re.IGNORECASE)


@dataclass
class SystemMessage:
    kind: SystemKind
    start: int
    pci: str | None
    pid: int | None
    process: str | None
    details: dict[str, Any]


def find_system_message(line: str) -> SystemMessage | None:
    for kind, pattern in _PATTERNS:
        if found := pattern.search(line):
            return _read(kind, line, found)
    return None


def _read(kind: SystemKind, line: str, found: re.Match[str]) -> SystemMessage | None:
    fields = found.groupdict()
    device = NAMED_DEVICE.search(line, 0, found.start())
    reporter = device.groupdict() if device else {}
    role = role_of_driver(device["driver"]) if device and not fields.get("pci") else None
    if fields.get("any_nic") and role != "nic":
        return None
    pci = (fields.get("pci") or reporter.get("pci") or "").replace("0x", "")
    details = _details(kind, line, fields)
    if kind.startswith("rdma"):
        details["interface"] = fields.get("interface") or reporter.get("interface")
    elif kind.startswith(("iommu", "pcie")):
        details["device"] = role
    return SystemMessage(
        kind,
        device.start() if device else found.start(),
        # Intel's IOMMU, and AMD's in old kernels, name no domain.
        f"0000:{pci}" if pci.count(":") == 1 else pci or None,
        int(fields["pid"]) if fields.get("pid") else None,
        fields.get("process"),
        details,
    )


def _details(kind: SystemKind, line: str, fields: dict[str, str | None]) -> dict[str, Any]:
    details: dict[str, Any] = {}
    if seconds := fields.get("seconds"):
        details["seconds"] = int(seconds)
    if kind in TRACED and (frame := DRIVER_FRAME.search(line)):
        details |= {"function": frame["function"], "module": frame["module"]}
    if kind == "iommu-fault" and (address := _ADDRESS.search(line)):
        details["address"] = hex(int(address[1], 16))
    if kind == "oom-kill":
        details["cgroup"] = bool(fields.get("cgroup"))
    return details
