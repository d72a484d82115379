"""Invented kernel-log lines in the driver's formats."""

from datetime import datetime, timedelta, timezone

from hangscope._xid.document import describe_log

START = datetime(2026, 3, 14, 9, 26, 53, tzinfo=timezone.utc)
DAY = 86400
GPU_A, GPU_B = "0000:4e:00", "0000:c3:00"


def xid(code, rest="detail", *, pci=GPU_A, pid=None):
    owner = f"pid={pid}, name=trainer, " if pid else ""
    return f"NVRM: Xid (PCI:{pci}): {code}, {owner}{rest}"


def page_fault(address="0x7e12_3a400000", **options):
    fault = f"ENGINE GRAPHICS GPC3 GPCCLIENT_T1_5 faulted @ {address}. Fault is of type FAULT_PTE"
    return xid(31, f"Ch 0000001c, intr 00000000. MMU Fault: {fault} ACCESS_TYPE_VIRT_WRITE", **options)


def at(seconds, message):
    return f"{(START + timedelta(seconds=seconds)).isoformat()} {message}"


def read(*lines):
    return describe_log(line + "\n" for line in "\n".join(lines).split("\n"))
