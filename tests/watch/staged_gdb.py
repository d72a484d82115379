"""A real cuda-gdb that opens a staged core when it is told to attach, since no attach finds a GPU without one.

The target's STAGED_CORES lists the cores, one for each attach in turn. With STAGED_HOLD=N:FILE, attach number N
makes FILE, and waits until it is removed.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path


def core_for(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    variables = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    with Path(variables["STAGED_COUNTS"], f"attaches.{pid}").open("a") as tally:
        number = tally.tell()
        tally.write(".")
    held, _, hold = variables.get("STAGED_HOLD", "").partition(":")
    if held == str(number + 1):
        Path(hold).touch()
        ends_at = time.monotonic() + 60
        while os.path.exists(hold) and time.monotonic() < ends_at:
            time.sleep(0.01)
    cores = variables["STAGED_CORES"].split(":")
    return cores[number % len(cores)]


with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, text=True, bufsize=1) as debugger:
    for line in sys.stdin:
        if attach := re.fullmatch(r"(\d+)-target-attach (\d+)\n", line):
            line = f'{attach[1]}-interpreter-exec console "target cudacore {core_for(attach[2])}"\n'
        elif detach := re.fullmatch(r"(\d+)-target-detach\n", line):  # cuda-gdb crashes on detaching from a core
            print(f"{detach[1]}^done", flush=True)
            break
        debugger.stdin.write(line)
