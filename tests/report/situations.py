"""Captures that a reader could take for healthy, shared by the tests of the text and of the page."""

from bundle.captures import attached, staged
from kernel_logs import at, xid

from hangscope._snapshot.model import Snapshot


def gpu_fell_off_the_bus():
    """No thread is stuck. The one Xid that matters comes last, after many of another process."""
    snapshot = attached("long-loop")
    pci = f"0000:{snapshot.devices[0].pci}"
    log = [at(-9000 + 60 * number, xid(31, f"number{number}", pci=pci, pid=77)) for number in range(30)]
    snapshot.evidence["kernel_log"]["value"] = "\n".join([*log, at(-20, xid(79, pci=pci))]) + "\n"
    return snapshot


def one_warp_in_unknown_code():
    """The kernel itself is analysed, and all its other warps are working."""
    snapshot = staged("long-loop")
    snapshot.grids[0].ctas[3].groups[0].pc = 0x7F0000001000
    return snapshot


def no_code():
    snapshot = staged("long-loop")
    snapshot.grids[0].module = None
    return snapshot


def failed_attach():
    failure = {"absent": "ptrace was denied", "remedy": "Run as root."}
    return Snapshot("attach", pid=5, gpu_state="unknown", evidence={"attach": failure})
