"""Stands in for the parts of a rank that need a GPU: ProcessGroupNCCL's pipe, and NCCL's RAS socket.

Both follow their source. It runs the Python in its argument, prints "ready", and ends with its stdin.
"""

import ctypes
import json
import os
import pickle
import signal
import socket
import sys
import threading
import time
from pathlib import Path

PR_SET_PTRACER, ANY = 0x59616D61, -1
ENTRY = {
    "process_group": ("0", "default_pg"),
    "pg_id": 0,
    "collective_seq_id": 7,
    "p2p_seq_id": 0,
    "profiling_name": "nccl:all_reduce",
    "state": "scheduled",
    "retired": False,
}
DUMP = pickle.dumps({"version": "2.10", "pg_config": {}, "pg_status": {}, "entries": [ENTRY]}, 2)


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def open_pipe(rank):
    name = f"{os.environ['TORCH_NCCL_DEBUG_INFO_PIPE_FILE']}{rank}.pipe"
    os.mkfifo(name)
    return os.open(name, os.O_RDONLY | os.O_NONBLOCK)


def serve_pipe(rank, path, dump=lambda: DUMP):
    def serve(descriptor):
        while True:
            time.sleep(0.05)
            try:
                asked = os.read(descriptor, 128)
            except BlockingIOError:
                continue
            if asked:
                data = dump()
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                with open(path, "wb", buffering=0) as file:
                    file.write(data[:40])
                    time.sleep(0.2)
                    file.write(data[40:])

    in_background(serve, open_pipe(rank))


def listen(port=0):
    listener = socket.create_server(("127.0.0.1", port), reuse_port=True)
    os.environ["NCCL_RAS_ADDR"] = f"localhost:{listener.getsockname()[1]}"
    return listener


def serve_ras(listener, has_json=True, greeting="SERVER PROTOCOL 2"):
    def answer(client):
        report = f"Job summary\nasked {os.getpid()}\n"
        for line in client:
            if line.endswith("STATUS\n"):
                return client.write(report)
            if line == "SET FORMAT json\n" and has_json:
                report = json.dumps({"communicators": [], "asked": os.getpid()}) + "\n"
            known = {"CLIENT": greeting, "TIMEOUT": "OK", "SET": "OK" if has_json else None}
            client.write(f"{known.get(line.split()[0]) or f'ERROR: Unknown command {line.strip()}'}\n")
            client.flush()

    def serve():
        while True:
            with listener.accept()[0] as connection, connection.makefile("rw") as client:
                answer(client)

    in_background(serve)


def wipe_environment():
    """With no copy kept."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    ctypes.memset(start, 0, end - start)


if __name__ == "__main__":
    signal.alarm(170)
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(ANY), 0, 0, 0)
    exec(sys.argv[1])
    print("ready", flush=True)
    sys.stdin.read()
