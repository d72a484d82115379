"""A PyTorch job on gloo, in which rank 2 deadlocks while the others wait for it in an all-reduce."""

import os
import signal
import threading

import torch
import torch.distributed as dist

checkpoint_lock = threading.Lock()


def save_checkpoint():
    with checkpoint_lock:
        os.write(1, b"ready\n")
        checkpoint_lock.acquire()  # the deadlock


def train():
    dist.init_process_group("gloo")
    if os.fork() == 0:  # as a data loader does
        signal.pause()
    gradient = torch.ones(8)
    dist.all_reduce(gradient)
    if dist.get_rank() == 2:
        save_checkpoint()
    os.write(1, b"ready\n")
    dist.all_reduce(gradient)


train()
