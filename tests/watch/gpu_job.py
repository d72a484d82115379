"""Stands in for a CUDA job, and for the driver's user-triggered core dump.

It follows the driver's manual, and what an H100 with driver 580 did: the pipe is deleted after one dump, and with
skip_abort the process lives while its GPU work fails. The dump is a copy of the first of STAGED_CORES.

It prints "ready PID". On stdin, "sync" gets the state of the context, "exit N" exits, and anything else gets "alive".
"""

import argparse
import ctypes
import gzip
import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

PR_SET_PTRACER, ANY = 0x59616D61, -1
context_is_lost = threading.Event()


def say(text):
    os.write(1, f"{text}\n".encode())


def expand(template):
    fields = {"%h": socket.gethostname(), "%p": os.getpid(), "%t": int(time.time())}
    for field, value in fields.items():
        template = template.replace(field, str(value))
    return Path(template)


def serve_dump(options, variables, pipe, descriptor):
    received = 0
    while received < options.bytes_to_fire:
        select.select([descriptor], [], [])
        with suppress(BlockingIOError):  # a writer has opened the pipe since the last one left, and not yet written
            received += len(os.read(descriptor, 4096))
    pipe.unlink()
    context_is_lost.set()
    flags = variables.get("CUDA_COREDUMP_GENERATION_FLAGS", "").split(",")
    data = Path(variables["STAGED_CORES"].split(":")[0]).read_bytes()
    name = options.core_name or variables.get("CUDA_COREDUMP_FILE", "core_%t_%h_%p.nvcudmp")
    if "gzip_compress" in flags:
        data, name = gzip.compress(data, 1), f"{name}.gz"
    with expand(name).open("wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        if options.hold:
            say("half")
            while options.hold.exists():
                time.sleep(0.01)
        if options.die_at_half:
            os._exit(9)
        file.write(data[len(data) // 2 :])
    if "skip_abort" not in flags:
        os.abort()


def arm(options, variables):
    pipe = expand(variables.get("CUDA_COREDUMP_PIPE", "corepipe.cuda.%h.%p"))
    os.mkfifo(pipe, 0o640)
    descriptor = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    threading.Thread(target=serve_dump, args=(options, variables, pipe, descriptor), daemon=True).start()


def wipe_environment():
    """As setproctitle does."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    ctypes.memset(start, 0, end - start)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--wipe", action="store_true")
    parser.add_argument("--hold", type=Path, help="stop halfway through the dump while this file exists")
    parser.add_argument("--die-at-half", action="store_true")
    parser.add_argument("--bytes-to-fire", type=int, default=1)
    parser.add_argument("--core-name", help="a name set after the start, which /proc does not show")
    parser.add_argument("--own-pipe", help="a named pipe of the program's own")
    options, variables = parser.parse_args(), dict(os.environ)
    signal.alarm(100)
    signal.signal(signal.SIGUSR1, lambda *_: say("got SIGUSR1"))
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(ANY), 0, 0, 0)
    ctypes.CDLL(variables["STAND_IN_DRIVER"])
    if options.own_pipe:
        os.mkfifo(options.own_pipe)
        os.open(options.own_pipe, os.O_RDONLY | os.O_NONBLOCK)
    if variables.get("CUDA_ENABLE_USER_TRIGGERED_COREDUMP") == "1":
        arm(options, variables)
    if options.wipe:
        wipe_environment()
    say(f"ready {os.getpid()}")
    for line in sys.stdin:
        if line.startswith("exit"):
            os._exit(int(line.split()[1]))
        say("alive" if line != "sync\n" else "unspecified launch failure" if context_is_lost.is_set() else "no error")
    while True:
        signal.pause()


main()
