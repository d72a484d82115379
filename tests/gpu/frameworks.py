"""frameworks.py pytorch|triton: hangs in a real PyTorch process, and ends by itself within 58 s of its start.

It prints "ready" once the kernel is stuck, and answers each line with "alive". The line "release" ends the wait.
"""

import ctypes
import os
import signal
import sys
import threading
import time

signal.alarm(58)
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER_ANY

import torch  # noqa: E402


def pytorch():
    """The rehearsal's kernel, among all the modules that PyTorch and cuBLAS load."""
    from hangscope._live.rehearsal import hang

    kernel = hang.Kernel(hang.Driver())
    kernel.launch()
    return kernel.release


def triton():
    from triton_lock import forgetful_lock

    lock, zero = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.zeros(1, dtype=torch.int32).pin_memory()
    out, copies = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        forgetful_lock[(2,)](lock, out)

    def release():
        with torch.cuda.stream(copies):
            lock.copy_(zero, non_blocking=True)

    return release


def answer(release):
    time.sleep(1)
    os.write(1, b"ready\n")
    for line in sys.stdin:
        release() if line == "release\n" else os.write(1, b"alive\n")


square = torch.ones(256, 256, device="cuda")
(square @ square).sum().item()
threading.Thread(target=answer, args=[{"pytorch": pytorch, "triton": triton}[sys.argv[1]]()], daemon=True).start()
torch.cuda.synchronize()
os.write(1, b"finished\n")
os._exit(0)
