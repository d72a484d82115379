"""What a launcher runs on each node: captures the job's processes there, and prints them as labelled lines."""

import argparse
import hashlib
import os
import queue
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
from hangscope._live.debugger import wait_until_released
from hangscope._live.evidence import look_for_ras
from hangscope._live.launchers import lines
from hangscope._live.launchers.slurm import job_pids
from hangscope._live.many import Captured, RasReport, capture_each, explain, snapshot_name
from hangscope._live.processes import Process, all_processes, own_pids, shares_mounts
from hangscope._live.workers import job_workers


class _Node:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._name: str = arguments.host or arguments.pod or os.environ["SLURMD_NODENAME"]
        self._cancelled = stop_on_signal()
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._folder: Path | None = None
        self._lock = threading.Lock()

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        self._write([b"\n"])  # a login script may have left a line unfinished
        try:
            self._capture(self._find_workers())
        except (HangscopeError, OSError) as error:
            self._tell(lines.FAILED, 0, explain(error))
        self._tell(lines.DONE)
        is_released = self._hear() == lines.RELEASE
        if self._folder and (is_released or not any(self._folder.iterdir())):
            shutil.rmtree(self._folder)
        elif self._folder:
            self._tell(lines.NOTE, 0, f"Copies of the snapshots stay in {self._folder}")

    def _find_workers(self) -> list[Process]:
        if self._arguments.slurm:
            pids = job_pids(self._arguments.slurm, self._name)
        elif self._arguments.pod:
            # With hostPID a pod sees the whole node, and its job need not run as the user of `kubectl exec`.
            pids = [process.pid for process in all_processes() if shares_mounts(process.pid)]
        else:
            pids = own_pids()
        if workers := job_workers(pids):
            return workers
        raise HangscopeError("no process there that could be read uses CUDA or is a rank of a job")

    def _capture(self, workers: list[Process]) -> None:
        ras = look_for_ras([worker.pid for worker in workers])
        self._tell(lines.READY, ras.holders[0] if ras else 0, _mark(workers))
        answer = self._hear()
        if answer is None:
            raise HangscopeError("cancelled before its turn")
        if answer == lines.TWIN:
            self._tell(lines.NOTE, 0, "its processes are another node's too, and are captured once")
            return
        capture = quiet_capture(self._arguments, self._cancelled)
        if answer == lines.ASK:
            capture = RasReport(ras).added_to(capture)
            self._tell(lines.ASKED)
        self._folder = folder = Path(tempfile.mkdtemp(prefix=f"hangscope-{self._arguments.slurm or 'node'}-"))
        self._send([lines.Line(self._name, lines.FOUND, worker.pid, describe(worker)) for worker in workers])
        targets = [(worker, folder / snapshot_name(self._name, worker.pid)) for worker in workers]
        capture_each(targets, capture, at_once=self._arguments.parallel, cancelled=self._cancelled, done=self._deliver)

    def _listen(self) -> None:
        """The end of stdin cancels."""
        # Not sys.stdin, whose lock a thread must not hold when Python exits.
        with suppress(OSError), open(0, "rb", closefd=False) as stream:
            for data in stream:
                if (line := lines.parse_line(data)) and line.node == self._name:
                    self._answers.put(line.kind)
        self._cancelled.set()
        self._answers.put(None)

    def _hear(self) -> str | None:
        """None once stdin has ended."""
        if (answer := self._answers.get()) is None:
            self._answers.put(None)
        return answer

    def _deliver(self, captured: Captured) -> None:
        if captured.failure:
            self._tell(lines.FAILED, captured.process.pid, captured.failure)
        if captured.path.exists():
            self._send(lines.file_lines(self._name, captured.process.pid, captured.path))

    def _tell(self, kind: str, pid: int = 0, text: str = "") -> None:
        self._send([lines.Line(self._name, kind, pid, text)])

    def _send(self, messages: Iterable[lines.Line]) -> None:
        self._write(line.encode() for line in messages)

    def _write(self, pieces: Iterable[bytes]) -> None:
        """With the other end gone, the captures stay on the node."""
        with self._lock, suppress(OSError):
            sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()


def _mark(workers: list[Process]) -> str:
    """The same for two names of one machine. Pods of one machine have the same pids in different namespaces."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(repr((boot, os.readlink("/proc/self/ns/pid"), workers)).encode()).hexdigest()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--slurm", metavar="JOBID", help="capture this job's processes")
    where.add_argument("--host", metavar="NAME", help="capture this user's processes")
    where.add_argument("--pod", metavar="NAME", help="capture this container's processes")
    parser.add_argument("--parallel", type=int, required=True)
    parser.add_argument("--deadline", type=float, required=True)
    parser.add_argument("--cuda-gdb", type=Path)
    parser.add_argument("--no-pause", action="store_true")
    parser.set_defaults(kernel_log=None)
    return parser.parse_args()


if __name__ == "__main__":
    try:
        _Node(_parse_arguments()).run()
    finally:
        wait_until_released()  # Slurm, for one, kills whatever a task leaves behind
