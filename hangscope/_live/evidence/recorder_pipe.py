"""The pipe through which PyTorch's ProcessGroupNCCL takes requests for a Flight Recorder dump."""

import fcntl
import os
import re
import sys
import termios
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hangscope._live.evidence.procfs import open_files

STEM_VARIABLE = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE"


class RecorderPipe(NamedTuple):
    """`link` is in /proc/PID/fd, which leads to the pipe from any mount namespace."""

    link: Path
    rank: int

    def request(self) -> None:
        with self._opened(os.O_WRONLY) as descriptor:
            os.write(descriptor, b"1")

    def has_request(self) -> bool:
        with self._opened(os.O_RDONLY) as descriptor:
            return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder) > 0

    def withdraw(self) -> bool:
        """False if the job has read the request after all."""
        with self._opened(os.O_RDONLY) as descriptor, suppress(BlockingIOError):
            return bool(os.read(descriptor, 1))
        return False

    @contextmanager
    def _opened(self, mode: int) -> Iterator[int]:
        descriptor = os.open(self.link, mode | os.O_NONBLOCK)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def find_recorder_pipe(pid: int, variables: Mapping[str, str]) -> RecorderPipe | None:
    """STEM<rank>.pipe, if the process has it open. A pipe of any other name may be the program's own."""
    if not (stem := variables.get(STEM_VARIABLE)):
        return None
    # A later job with the same stem unlinks this one's pipe, which goes on working.
    pattern = re.compile(re.escape(stem.rpartition("/")[2]) + r"([0-9]{1,9})\.pipe(?: \(deleted\))?")
    for link, name in open_files(pid).items():
        if (found := pattern.fullmatch(PurePosixPath(name).name)) and link.is_fifo():
            return RecorderPipe(link, int(found[1]))
    return None
