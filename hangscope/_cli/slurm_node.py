"""What `attach --slurm` runs on each node: captures the job's processes there, and prints them as labelled lines."""

import argparse
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hangscope._cli.attach_many import describe, quiet_capture
from hangscope._cli.console import stop_on_signal
from hangscope._errors import HangscopeError
from hangscope._live import slurm_lines as lines
from hangscope._live.many import Captured, capture_each, explain, snapshot_name
from hangscope._live.processes import gpu_processes
from hangscope._live.slurm import job_pids


class _Node:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._name = os.environ["SLURMD_NODENAME"]
        self._cancelled = stop_on_signal()
        self._released = False
        self._lock = threading.Lock()

    def run(self) -> None:
        listener = threading.Thread(target=self._listen, daemon=True)
        listener.start()
        folder = None
        try:
            processes = gpu_processes(job_pids(self._arguments.job, self._name))
            if not processes:
                raise HangscopeError("no process of the job has loaded CUDA there")
            folder = Path(tempfile.mkdtemp(prefix=f"hangscope-{self._arguments.job}-"))
            self._send(lines.Line(self._name, lines.FOUND, process.pid, describe(process)) for process in processes)
            capture_each(
                [(process, folder / snapshot_name(self._name, process.pid)) for process in processes],
                quiet_capture(self._arguments, self._cancelled),
                at_once=self._arguments.parallel,
                cancelled=self._cancelled,
                done=self._deliver,
            )
        except (HangscopeError, OSError) as error:
            self._tell(lines.FAILED, 0, explain(error))
        self._tell(lines.DONE)
        listener.join()
        if folder and (self._released or not any(folder.iterdir())):
            shutil.rmtree(folder)
        elif folder:
            self._tell(lines.NOTE, 0, f"Copies of the snapshots stay in {folder}")

    def _listen(self) -> None:
        """The end of stdin cancels."""
        for data in iter(sys.stdin.buffer.readline, b""):
            if (line := lines.parse_line(data)) and line.node == self._name:
                self._released = line.kind == lines.RELEASE
                return
        self._cancelled.set()

    def _deliver(self, captured: Captured) -> None:
        if captured.failure:
            self._tell(lines.FAILED, captured.process.pid, captured.failure)
        if captured.path.exists():
            self._send(lines.file_lines(self._name, captured.process.pid, captured.path))

    def _tell(self, kind: str, pid: int = 0, text: str = "") -> None:
        self._send([lines.Line(self._name, kind, pid, text)])

    def _send(self, messages: Iterable[lines.Line]) -> None:
        """With the other end gone, the captures stay on the node."""
        with self._lock, suppress(OSError):
            sys.stdout.buffer.writelines(line.encode() for line in messages)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("--parallel", type=int, required=True)
    parser.add_argument("--deadline", type=float, required=True)
    parser.add_argument("--cuda-gdb", type=Path)
    parser.set_defaults(kernel_log=None)
    _Node(parser.parse_args()).run()
