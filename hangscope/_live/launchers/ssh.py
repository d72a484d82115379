"""Reaches plain hosts through ssh, as the user has configured it."""

import shlex
from dataclasses import dataclass

from hangscope._live.launchers.host_list import read_hosts
from hangscope._live.launchers.launcher import NodeTask, Plan, Route, require

# Only what a program needs that talks through ssh. A terminal would garble the lines, and end the task on a hang-up.
_OPTIONS = ("BatchMode=yes", "RequestTTY=no", "RemoteCommand=none", "ClearAllForwardings=yes")


@dataclass(frozen=True)
class Ssh:
    """`hosts` is a list of them, or the name of a file that holds one."""

    hosts: str

    def plan(self, task: NodeTask) -> Plan:
        hosts = read_hosts(self.hosts)
        require("ssh", "Install OpenSSH's client.")
        ssh = ["ssh", *(f"-o{option}" for option in _OPTIONS), "--"]
        return Plan(
            [Route([host], [*ssh, host, shlex.join(task.searching_command(f"--host={host}"))]) for host in hosts]
        )
