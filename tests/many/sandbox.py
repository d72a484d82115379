"""A machine of the test's own: its own processes, and no network but loopback.

`attach --all` can find nothing here that the test did not start, and everything ends with the first process.
Run as a script, this is that first process.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1


class Sandbox:
    def __init__(self, bench, name="localhost", beside=None):
        """`beside` is another sandbox, whose network this one shares."""
        self.bench = bench
        # Without root, a user namespace lends the right to make the others.
        user = ["--user"] if os.getuid() else []
        make = [*user, "--map-current-user", "--keep-caps"] if user else []
        kinds = ["--pid", "--mount", "--uts", *([] if beside else ["--net"])]
        join = beside._join_network if beside else []
        first = (sys.executable, __file__, name)
        holder = bench.start(*join, "unshare", *make, *kinds, "--mount-proc", "--kill-child", *first)
        assert holder.stdout.readline() == "ready\n", holder.stderr.read()
        self._first = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()
        enter = ["nsenter", "--target", self._first, *user, "--preserve-credentials"]
        self._join_network = [*enter, "--net"]
        self._enter = [*join, *enter, *kinds]

    def entering(self, *command):
        return [*self._enter, "env", "-C", str(self.bench.folder), *command]

    def start(self, *command, **variables):
        return self.bench.start(*self.entering(*command), **variables)

    def run(self, *command, **variables):
        process = self.start(*command, **variables)
        return process.finish(), process

    def pids_named(self, name):
        processes = Path(f"/proc/{self._first}/root/proc")
        return [int(path.parent.name) for path in processes.glob("[0-9]*/comm") if _read(path) == f"{name}\n"]


def _read(path):
    try:
        return path.read_text()
    except OSError:
        return None


def _raise_loopback():
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        # Slurm resolves with AI_ADDRCONFIG, for which 127.0.0.1 alone does not count as having IPv4.
        fcntl.ioctl(handle, SIOCSIFADDR, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, bytes([127, 0, 0, 2])))


if __name__ == "__main__":
    socket.sethostname(sys.argv[1])
    if sys.argv[1] == "localhost":
        _raise_loopback()
    # cuda-gdb names its folders there by pid, and every sandbox has the same pids.
    os.makedirs("/tmp/cuda-dbg", exist_ok=True)
    assert ctypes.CDLL(None).mount(b"none", b"/tmp/cuda-dbg", b"tmpfs", 0, None) == 0
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready", flush=True)
    sys.stdin.read()
