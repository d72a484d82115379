"""What a launcher is: something that knows a job's nodes, and a command that runs the node task there."""

import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from hangscope._errors import HangscopeError
from hangscope._live.evidence.child import run_within

_ASK_SECONDS = 60
_TASK_MODULE = "hangscope._cli.node_task"
_NOT_INSTALLED = "no Python there has hangscope: install it, or name its Python with --node-python"


@dataclass(frozen=True)
class NodeTask:
    """`python` is None where the user has named none."""

    python: str | None
    options: Sequence[str]

    def command(self, *options: str) -> list[str]:
        """For a node that shares this machine's paths."""
        return [self.python or sys.executable, "-m", _TASK_MODULE, *options, *self.options]

    def searching_command(self, *options: str) -> list[str]:
        """For a node that may have hangscope elsewhere. Unless a Python was named, it needs a shell there."""
        python, *arguments = self.command(*options)
        if self.python:
            return [python, *arguments]
        script = (
            f"cd /; for python in {shlex.quote(python)} python3 python; do "
            '"$python" -c "import hangscope" </dev/null 2>/dev/null && exec "$python" "$@"; '
            f"done; echo {_NOT_INSTALLED} >&2; exit 127"
        )
        return ["sh", "-c", script, "sh", *arguments]


@dataclass(frozen=True)
class Route:
    """A local command whose stdin and stdout are joined to those of the task on each of `nodes`."""

    nodes: Sequence[str]
    command: Sequence[str]
    environment: Mapping[str, str] | None = None


@dataclass
class Plan:
    routes: list[Route]
    unreachable: dict[str, str] = field(default_factory=dict)  # the reason, by node


class Launcher(Protocol):
    def plan(self, task: NodeTask) -> Plan:
        """Starts nothing on the nodes. HangscopeError means that the job cannot be found."""


def require(program: str, remedy: str) -> None:
    if shutil.which(program) is None:
        raise HangscopeError(f"{program} is not on PATH", remedy)


def ask(*command: str) -> str:
    outcome = run_within(command, _ASK_SECONDS)
    if outcome.status is None:
        raise HangscopeError(f"{command[0]} gave no answer within {_ASK_SECONDS} s")
    if outcome.status:
        raise HangscopeError(f"{command[0]} failed: {' '.join(outcome.errors.split())[-600:] or outcome.status}")
    return outcome.output
