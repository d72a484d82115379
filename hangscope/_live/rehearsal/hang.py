"""The script that hangs: it needs only the driver and the standard library, and prints a JSON line at each step.

A line on stdin, or its end, releases the kernel. So does the clock, and the process is gone within a minute.
"""

import ctypes
import json
import os
import select
import signal
import sys
import time
from ctypes import byref, c_size_t, c_uint32, c_void_p
from pathlib import Path

PTX = Path(__file__).with_name("lost_increment.ptx")
KERNEL, COUNTER = "hangscope_rehearsal", "arrivals"
BLOCKS, THREADS = 4, 64
RIGHT_RESULT = [BLOCKS * weight for weight in (2, 3, 5, 7)]
_NAPS = 100  # of up to 2 ms each, in which the other blocks arrive
_SETTLE_SECONDS, _HANG_SECONDS, _LIFE_SECONDS = 1, 50, 58
_NO_DEVICE, _STUB_LIBRARY, _NOT_READY, _NON_BLOCKING = 100, 34, 600, 1
_PR_SET_PTRACER = 0x59616D61


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")

    def __call__(self, function: str, *arguments: object, or_else: tuple[int, ...] = ()) -> int:
        status: int = getattr(self.library, function)(*arguments)
        if status and status not in or_else:
            name = ctypes.c_char_p(b"an unknown error")
            self.library.cuGetErrorName(status, byref(name))
            raise RuntimeError(f"{function} gave {(name.value or b'').decode()} ({status})")
        return status

    def make(self, function: str, *arguments: object) -> c_void_p:
        """For the calls whose first argument takes a new handle or address."""
        made = c_void_p()
        self(function, byref(made), *arguments)
        return made


class Kernel:
    def __init__(self, driver: Driver) -> None:
        self._driver, device = driver, ctypes.c_int()
        driver("cuDeviceGet", byref(device), 0)
        name, version = ctypes.create_string_buffer(256), ctypes.c_int()
        driver("cuDeviceGetName", name, len(name), device)
        driver("cuDriverGetVersion", byref(version))
        self.machine = {"gpu": name.value.decode(), "cuda": f"{version.value // 1000}.{version.value % 1000 // 10}"}
        driver("cuCtxSetCurrent", driver.make("cuDevicePrimaryCtxRetain", device))
        # All is set up before the launch, since a load or an allocation can wait for a running kernel.
        module = driver.make("cuModuleLoadData", PTX.read_bytes())
        self._function = driver.make("cuModuleGetFunction", module, KERNEL.encode())
        self._counter = driver.make("cuModuleGetGlobal_v2", byref(c_size_t()), module, COUNTER.encode())
        self._results = driver.make("cuMemAlloc_v2", c_size_t(4 * BLOCKS))
        self._pinned = driver.make("cuMemAllocHost_v2", c_size_t(4 * BLOCKS))
        self._stream, self._copies = (driver.make("cuStreamCreate", _NON_BLOCKING) for _ in range(2))

    def launch(self) -> None:
        naps = c_uint32(_NAPS)
        parameters = (c_void_p * 2)(ctypes.addressof(self._results), ctypes.addressof(naps))
        self._driver("cuLaunchKernel", self._function, BLOCKS, 1, 1, THREADS, 1, 1, 0, self._stream, parameters, None)

    def is_running(self) -> bool:
        return bool(self._driver("cuStreamQuery", self._stream, or_else=(_NOT_READY,)))

    def release(self) -> list[int]:
        """Gives the counter the increments that were lost, and returns what the kernel then computes."""
        words = (c_uint32 * BLOCKS).from_address(self._pinned.value or 0)
        words[0] = BLOCKS
        self._driver("cuMemcpyHtoDAsync_v2", self._counter, self._pinned, c_size_t(4), self._copies)
        while self.is_running():
            time.sleep(0.01)
        self._driver("cuMemcpyDtoHAsync_v2", self._pinned, self._results, c_size_t(4 * BLOCKS), self._copies)
        self._driver("cuStreamSynchronize", self._copies)
        return list(words)


def _send(**report: object) -> None:
    sys.stdout.write(json.dumps(report) + "\n")
    sys.stdout.flush()


def _hang() -> None:
    release_at = time.monotonic() + _HANG_SECONDS
    try:
        driver = Driver()
    except OSError:
        return _send(no_gpu="the NVIDIA driver's libcuda.so.1 cannot be loaded")
    if driver("cuInit", 0, or_else=(_NO_DEVICE, _STUB_LIBRARY)):
        return _send(no_gpu="the NVIDIA driver sees none")
    kernel = Kernel(driver)
    kernel.launch()
    time.sleep(_SETTLE_SECONDS)
    if not kernel.is_running():
        raise RuntimeError("the kernel ended, and should have hung")
    _send(**kernel.machine)
    select.select([sys.stdin], [], [], max(0, release_at - time.monotonic()))
    _send(result=kernel.release())


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_LIFE_SECONDS)
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)
    try:
        _hang()
    except (RuntimeError, AttributeError) as error:
        _send(failure=str(error))
