"""A machine of the test's own: its own processes, and no network but loopback.

`attach --all` can find nothing here that the test did not start, and everything ends with the first process.
Run as a script, this is that first process.
"""

import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1


class Sandbox:
    def __init__(self, bench):
        self.bench = bench
        # Without root, a user namespace lends the right to make the others.
        user = ["--user"] if os.getuid() else []
        make = [*user, "--map-current-user", "--keep-caps"] if user else []
        kinds = ["--pid", "--mount", "--net", "--uts"]
        holder = bench.start("unshare", *make, *kinds, "--mount-proc", "--kill-child", sys.executable, __file__)
        assert holder.stdout.readline() == "ready\n", holder.stderr.read()
        self._first = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()
        self._enter = ["nsenter", "--target", self._first, *user, "--preserve-credentials", *kinds]

    def start(self, *command, **variables):
        return self.bench.start(*self._enter, "env", "-C", self.bench.folder, *command, **variables)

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


if __name__ == "__main__":
    socket.sethostname("localhost")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        # Slurm resolves with AI_ADDRCONFIG, for which 127.0.0.1 alone does not count as having IPv4.
        fcntl.ioctl(handle, SIOCSIFADDR, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, bytes([127, 0, 0, 2])))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready", flush=True)
    sys.stdin.read()
