"""Reaches the nodes of a Slurm job through one step of srun."""

import os
import re
from dataclasses import dataclass

from hangscope._errors import HangscopeError
from hangscope._live.launchers.launcher import NodeTask, Plan, Route, ask, require

_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


@dataclass(frozen=True)
class Slurm:
    """`job` is a job's number, or an array task such as 123_4."""

    job: str

    def plan(self, task: NodeTask) -> Plan:
        for program in ("squeue", "scontrol", "srun"):
            require(program, "Run this on a login node or a node of the cluster.")
        number, nodes = self._find_job()
        command = [
            *("srun", f"--jobid={number}", "--overlap", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"),
            *("--ntasks-per-node=1", "--job-name=hangscope", "--mpi=none", "--chdir=/", "--export=ALL"),
            *("--input=all", "--kill-on-bad-exit=0", "--wait=0", *task.command(f"--slurm={number}")),
        ]
        # Inside an allocation, these would shape the step after that job.
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _KEPT_VARIABLES or not name.startswith(("SLURM_", "SRUN_"))
        }
        return Plan([Route(nodes, command, environment)])

    def _find_job(self) -> tuple[str, list[str]]:
        listing = ask("squeue", "--noheader", f"--jobs={self.job}", "--format=%A %T %N")
        rows = [row.split() for row in listing.splitlines() if row.strip()]
        # An array's own number lists every task, and is also the number of one of them.
        rows = [row for row in rows if row[0] == self.job] or rows
        if len(rows) != 1:
            raise HangscopeError(f"Slurm lists {len(rows) or 'no'} jobs for {self.job}", "`squeue --me` lists yours.")
        number, state, *nodes = rows[0]
        if state != "RUNNING":
            raise HangscopeError(f"job {self.job} is {state.lower()}, not running")
        return number, ask("scontrol", "show", "hostnames", *nodes).split()


def job_pids(job: str, node: str) -> list[int]:
    """Works only on the node itself."""
    rows = re.findall(r"^ *(\d+) +(\d+) ", ask("scontrol", "listpids", job, node), re.MULTILINE)
    return sorted({int(pid) for pid, owner in rows if owner == job})
