"""Asks Slurm about a job, and gathers its nodes' snapshots through srun."""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._live import slurm_lines as lines
from hangscope._live.evidence.child import run_within
from hangscope._live.many import Say, explain, snapshot_name

_ASK_SECONDS = 60
_POLL_SECONDS = 0.1
_LONGEST_LINE = 4096
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


class SlurmJob(NamedTuple):
    id: str
    nodes: list[str]


def _ask(*command: str) -> str:
    if shutil.which(command[0]) is None:
        raise HangscopeError(f"{command[0]} is not on PATH", "Run this on a login node or a node of the cluster.")
    outcome = run_within(command, _ASK_SECONDS)
    if outcome.status is None:
        raise HangscopeError(f"{command[0]} gave no answer within {_ASK_SECONDS} s")
    if outcome.status:
        raise HangscopeError(f"{command[0]} failed: {' '.join(outcome.errors.split()) or outcome.status}")
    return outcome.output


def find_job(name: str) -> SlurmJob:
    """`name` is a job's number, or an array task such as 123_4."""
    listing = _ask("squeue", "--noheader", f"--jobs={name}", "--format=%A %T %N")
    rows = [row.split() for row in listing.splitlines() if row.strip()]
    # An array's own number lists every task, and is also the number of one of them.
    rows = [row for row in rows if row[0] == name] or rows
    if len(rows) != 1:
        raise HangscopeError(f"Slurm lists {len(rows) or 'no'} jobs for {name}", "`squeue --me` lists yours.")
    number, state, *nodes = rows[0]
    if state != "RUNNING":
        raise HangscopeError(f"job {name} is {state.lower()}, not running")
    return SlurmJob(number, _ask("scontrol", "show", "hostnames", *nodes).split())


def job_pids(job: str, node: str) -> list[int]:
    """Works only on the node itself."""
    rows = re.findall(r"^ *(\d+) +(\d+) ", _ask("scontrol", "listpids", job, node), re.MULTILINE)
    return sorted({int(pid) for pid, owner in rows if owner == job})


@dataclass
class Gathered:
    paths: list[Path] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # by node or process


class _Arrival:
    """A snapshot on its way in. It gets its name only when it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stack = ExitStack()
        self._file = self._stack.enter_context(atomic_write(path))
        self._digest = hashlib.sha256()

    def add(self, text: str) -> None:
        chunk = base64.b64decode(text, validate=True)
        self._digest.update(chunk)
        self._file.write(chunk)

    def finish(self, digest: str) -> None:
        if digest != self._digest.hexdigest():
            raise HangscopeError("it was damaged on the way")
        self._stack.close()

    def abandon(self) -> None:
        with suppress(OSError, HangscopeError):
            self._stack.__exit__(EOFError, EOFError(), None)


class Receiver:
    """Turns the nodes' lines into files. Whatever else srun prints is passed on as a note."""

    def __init__(self, nodes: Sequence[str], folder: Path, say: Say) -> None:
        self._nodes, self._folder, self._say = set(nodes), folder, say
        self._unfinished = set(nodes)
        self._owed: set[tuple[str, int]] = set()
        self._lost: set[tuple[str, int]] = set()
        self._arrivals: dict[tuple[str, int], _Arrival] = {}
        self._gathered = Gathered()

    def take(self, data: bytes) -> lines.Line | None:
        """Returns the answer that is due to a node."""
        line = lines.parse_line(data)
        if line is None or line.node not in self._nodes:
            self._say(data.decode(errors="replace").strip())
        elif line.kind == lines.NOTE:
            self._say(f"{line.node}: {line.text}")
        elif line.kind == lines.FOUND:
            self._owed.add((line.node, line.pid))
            self._say(f"{line.node}: capturing {line.text}")
        elif line.kind == lines.FAILED:
            self._fail(line.node, line.pid, line.text)
        elif line.kind == lines.DONE:
            self._unfinished.discard(line.node)
            whole = all(node != line.node for node, _ in self._owed | self._lost | self._arrivals.keys())
            return lines.Line(line.node, lines.RELEASE if whole else lines.KEEP)
        elif (line.node, line.pid) not in self._lost:
            self._receive(line)
        return None

    def _receive(self, line: lines.Line) -> None:
        key = line.node, line.pid
        try:
            if key not in self._arrivals:
                self._arrivals[key] = _Arrival(self._folder / snapshot_name(*key))
            if line.kind == lines.DATA:
                self._arrivals[key].add(line.text)
                return
            self._arrivals[key].finish(line.text)
            self._gathered.paths.append(path := self._arrivals.pop(key).path)
            self._owed.discard(key)
            self._say(f"Saved {path}")
        except (HangscopeError, OSError, ValueError) as error:
            self._lost.add(key)
            self._fail(*key, f"its snapshot did not arrive, and stays on the node: {explain(error)}")

    def _fail(self, node: str, pid: int, reason: str) -> None:
        self._owed.discard((node, pid))
        self._gathered.failures[f"process {pid} on {node}" if pid else node] = reason

    def finish(self) -> Gathered:
        for arrival in self._arrivals.values():
            arrival.abandon()
        for node, pid in sorted(self._owed):
            self._fail(node, pid, "its snapshot did not arrive")
        for node in sorted(self._unfinished):
            self._gathered.failures.setdefault(node, "the node did not finish its captures")
        self._gathered.paths.sort()
        return self._gathered


def gather_from_nodes(
    job: SlurmJob, command: Sequence[str], folder: Path, *, say: Say, cancelled: threading.Event, patience: float
) -> Gathered:
    """Runs `command` once on each node. `patience` is how long srun may be silent.

    A signal to srun would kill the cuda-gdb under it, and with it perhaps the target. So srun gets a session of its
    own and no signal, and closing its stdin is the only way to cancel.
    """
    count = len(job.nodes)
    srun = subprocess.Popen(
        [
            *("srun", f"--jobid={job.id}", "--overlap", f"--nodes={count}", f"--ntasks={count}"),
            *("--ntasks-per-node=1", "--job-name=hangscope", "--mpi=none", "--chdir=/", "--export=ALL"),
            *("--input=all", "--kill-on-bad-exit=0", "--wait=0", *command),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # Inside an allocation, these would shape the step after that job.
        env={k: v for k, v in os.environ.items() if k in _KEPT_VARIABLES or not k.startswith(("SLURM_", "SRUN_"))},
        start_new_session=True,
    )
    assert srun.stdin and srun.stdout
    receiver = Receiver(job.nodes, folder, say)
    heard, lock = threading.Event(), threading.Lock()

    def listen(output: IO[bytes], answers: IO[bytes]) -> None:
        for data in iter(lambda: output.readline(_LONGEST_LINE), b""):
            heard.set()
            with lock, suppress(OSError, ValueError):
                if answer := receiver.take(data):
                    answers.write(answer.encode())
                    answers.flush()

    listener = threading.Thread(target=listen, args=(srun.stdout, srun.stdin), daemon=True)
    listener.start()
    silent = 0.0
    while listener.is_alive() and silent < patience:
        listener.join(_POLL_SECONDS)
        silent = 0 if heard.is_set() else silent + _POLL_SECONDS
        heard.clear()
        if cancelled.is_set() and not srun.stdin.closed:
            say("Cancelling: waiting for each cuda-gdb to detach, so that no process is harmed.")
            _close(srun.stdin, lock)
    _close(srun.stdin, lock)
    if listener.is_alive():
        say(f"srun ({srun.pid}) was silent for {patience:g} s. It is left to end by itself: do not signal it.")
    else:
        srun.wait()
    with lock:
        return receiver.finish()


def _close(stream: IO[bytes], lock: threading.Lock) -> None:
    with lock, suppress(OSError):
        stream.close()
