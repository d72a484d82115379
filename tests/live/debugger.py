"""debugger.py BACKEND CUDA_GDB WORD...: becomes cuda-gdb, with the back end set up for the target that WORDs name.

It reads these variables from the target, or else from its own environment:

STAND_IN_STATES   a folder for the model's state, and for the ids of the cuda-gdbs that attached
STAGED_CORES      the cores that the back end serves, one for each attach in turn
STAGED_HOLD       N:FILE. Attach number N makes FILE, and starts when that is removed
"""

import os
import sys
import time


def variables_of(pid):
    with open(f"/proc/{pid}/environ") as file:
        return os.environ | dict(entry.split("=", 1) for entry in file.read().split("\0") if "=" in entry)


def count_attach(path):
    with open(path, "a+") as tally:
        tally.write(f"{os.getpid()}\n")
        tally.seek(0)
        return len(tally.readlines())


def wait_while_held(hold):
    with open("/proc/self/comm", "w") as name:
        name.write("cuda-gdb")
    open(hold, "w").close()
    ends_at = time.monotonic() + 60
    while os.path.exists(hold) and time.monotonic() < ends_at:
        time.sleep(0.01)


def back_end_variables(pid):
    theirs = variables_of(pid)
    number = count_attach(f"{theirs['STAND_IN_STATES']}/debuggers.{os.stat('/proc/self/ns/pid').st_ino}.{pid}")
    held, _, hold = theirs.get("STAGED_HOLD", "").partition(":")
    if held == str(number):
        wait_while_held(hold)
    cores = theirs["STAGED_CORES"].split(":")
    return {
        "LD_PRELOAD": backend,
        "STAND_IN_TARGET": pid,
        "STAND_IN_STATES": theirs["STAND_IN_STATES"],
        "STAND_IN_CORE": cores[(number - 1) % len(cores)],
    }


backend, *command = sys.argv[1:]
if command[-1].startswith("attach "):
    os.environ.update(back_end_variables(command[-1].split()[1]))
os.execv(command[0], command)
