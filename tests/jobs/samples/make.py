"""Hangs real eight-rank PyTorch jobs (CPU, gloo), and packs what each tool records of them into gloo.tar.xz.

A case's name is its fault and its guilty ranks. Each step is an all-reduce among pairs, one among four, and a barrier.
"""

import datetime
import faulthandler
import io
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path

os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE="2000", OMP_NUM_THREADS="1")

import torch
import torch._inductor.codecache  # the first dump imports this; here it happens once, before the forks
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

SIZE = 8
CASES = [
    "healthy",
    "stuck-5",
    "stuck-2-7",
    "first-3",
    "timeout-5",
    "dead-2",
    "dead-7",
    "both-1-6",
    "operation-4",
    "order-3",
    "skip-6",
    "pipeline-3",
]
FORMS = ("pickle", "json", "py-spy", "py-spy-json", "faulthandler")
PATHS = {sys.prefix: "/srv/job/venv", sys.base_prefix: "/usr/local", str(Path(__file__).resolve().parent): "/srv/job"}


def load_batch():
    time.sleep(3600)


def step(case, rank, pair, four, is_last):
    kind, *guilty = case.split("-")
    fault = kind if is_last and str(rank) in guilty else None
    values = torch.ones(8)
    if fault == "dead" or (fault == "both" and str(rank) == guilty[0]):
        os._exit(9)
    if fault in ("stuck", "first", "timeout", "both", "pipeline"):
        load_batch()
    if kind == "pipeline" and rank >= 2:
        dist.recv(values, rank - 2)
    if fault == "operation":
        dist.broadcast(values, src=rank // 2 * 2, group=pair)
    if fault == "order":
        dist.all_reduce(values)
    if fault != "skip":
        dist.all_reduce(values, group=pair)
    if kind == "pipeline" and rank < SIZE - 2:
        dist.send(values, rank + 2)
    dist.all_reduce(torch.ones(16), group=four)
    dist.barrier()


def train(case, rank, folder, ready, asked, dumped):
    def dump():
        asked.acquire()
        (folder / f"pickle/trace_{rank}").write_bytes(c10d._dump_fr_trace())
        (folder / f"json/trace_{rank}.json").write_bytes(c10d._dump_fr_trace_json())
        dumped.release()

    threading.Thread(target=dump, daemon=True).start()
    faulthandler.register(signal.SIGUSR1, os.open(folder / f"faulthandler/rank{rank}.txt", os.O_WRONLY | os.O_CREAT))
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=SIZE)
    pair = [dist.new_group([first, first + 1]) for first in range(0, SIZE, 2)][rank // 2]
    four = [dist.new_group(list(range(first, SIZE, 2))) for first in range(2)][rank % 2]
    for _ in range(0 if case.startswith("first") else 3):
        step(case, rank, pair, four, False)
    ready.wait()
    for group in (pair, four, None) if case.startswith("timeout") else ():
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=1), group)
    try:
        step(case, rank, pair, four, True)
    except RuntimeError as error:
        print(f"{case}, rank {rank}: {str(error)[:80]}")
    time.sleep(3600)


def record(case, folder):
    for form in FORMS:
        (folder / form).mkdir(parents=True)
    fork = multiprocessing.get_context("fork")
    ready, asked, dumped = fork.Barrier(SIZE + 1), fork.Semaphore(0), fork.Semaphore(0)
    ranks = [fork.Process(target=train, args=(case, rank, folder, ready, asked, dumped)) for rank in range(SIZE)]
    try:
        for process in ranks:
            process.start()
        ready.wait(90)
        time.sleep(3)
        alive = [(rank, process) for rank, process in enumerate(ranks) if process.is_alive()]
        for rank, process in alive:
            for name, flags in ((f"py-spy/rank{rank}.txt", []), (f"py-spy-json/rank{rank}.json", ["--json"])):
                command = [Path(sys.prefix, "bin/py-spy"), "dump", "--pid", str(process.pid), *flags]
                (folder / name).write_bytes(subprocess.check_output(command))
            os.kill(process.pid, signal.SIGUSR1)
        for _ in alive:
            asked.release()
        assert all(dumped.acquire(timeout=20) for _ in alive)
    finally:
        for process in ranks:
            process.kill()
            process.join()


def without_local_paths(data):
    """In a pickle, each path follows its length."""
    for old, new in PATHS.items():

        def shorten(found, old=old, new=new):
            length = int.from_bytes(found[1], "little") - len(old) + len(new)
            return b"X" + length.to_bytes(4, "little") + new.encode()

        data = re.sub(rb"(?s)X(.\0\0\0)" + re.escape(old.encode()), shorten, data).replace(old.encode(), new.encode())
    return data


def main():
    with tempfile.TemporaryDirectory() as top, tarfile.open(Path(__file__).with_name("gloo.tar.xz"), "w:xz") as archive:
        for case in CASES:
            record(case, Path(top, case))
        for path in sorted(Path(top).glob("*/*/*")):
            data = without_local_paths(path.read_bytes())
            header = tarfile.TarInfo(str(path.relative_to(top)))
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))


if __name__ == "__main__":
    main()
