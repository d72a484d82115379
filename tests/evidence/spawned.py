"""Two real gloo ranks that get their rank as an argument. They say their pids, and end with the parent's stdin."""

import os
import sys

import torch.distributed as dist
import torch.multiprocessing as mp


def work(index, store, lifeline):
    os.close(lifeline[1])
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=index, world_size=2)
    os.write(1, f"{index} {os.getpid()}\n".encode())
    wait_for_peer(1 - index, lifeline[0], password="hunter2hunter2")


def wait_for_peer(rank, descriptor, password):
    os.read(descriptor, 1)


if __name__ == "__main__":
    lifeline = os.pipe()
    workers = mp.start_processes(work, (sys.argv[1], lifeline), nprocs=2, join=False, start_method="fork")
    sys.stdin.read()
    os.close(lifeline[1])
    workers.join()
