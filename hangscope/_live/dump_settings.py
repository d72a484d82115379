"""The variables that steer the driver's user-triggered core dump."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hangscope._errors import HangscopeError
from hangscope._live.evidence.environment import read_environment
from hangscope._live.evidence.procfs import parent_of

ENABLE = "CUDA_ENABLE_USER_TRIGGERED_COREDUMP"
PIPE, FILE, FLAGS = "CUDA_COREDUMP_PIPE", "CUDA_COREDUMP_FILE", "CUDA_COREDUMP_GENERATION_FLAGS"
SKIP_ABORT = "skip_abort"
# With either of these, the dump of a hang holds nothing.
_EMPTYING_FLAGS = frozenset({"log_only", "faulted_contexts_only"})
# The manual and cuda.h disagree on the defaults.
_DEFAULT_PIPES = ("corepipe.cuda.%h.%p", "corepipe_%h_%p")
_DEFAULT_FILES = ("core_%t_%h_%p.nvcudmp", "core.cuda.%h.%p")
_MOST_ANCESTORS = 8


class DumpSettings(NamedTuple):
    """Where `known` is false the process has wiped its environment, and the rest is a guess from an ancestor's."""

    known: bool
    flags: frozenset[str]
    pipes: tuple[str, ...]
    files: tuple[str, ...]


def _flags_of(variables: Mapping[str, str]) -> list[str]:
    return [flag for flag in variables.get(FLAGS, "").split(",") if flag]


def read_settings(pid: int, started_with: Mapping[str, str] | None = None) -> DumpSettings:
    """`started_with` is the environment that this process gave the job. It vouches for one that was wiped since."""
    variables: Mapping[str, str] | None = read_environment(pid)
    known = variables is not None or started_with is not None
    ancestor: int | None = pid
    for _ in range(_MOST_ANCESTORS):
        if variables is None and ancestor and (ancestor := parent_of(ancestor)):
            variables = started_with if ancestor == os.getpid() else read_environment(ancestor)
    return settings_of(variables or {}, known)


def settings_of(variables: Mapping[str, str], known: bool = True) -> DumpSettings:
    return DumpSettings(
        known,
        frozenset(_flags_of(variables)),
        # A program can set the variables after it has started, which /proc does not show.
        (variables[PIPE], *_DEFAULT_PIPES) if variables.get(PIPE) else _DEFAULT_PIPES,
        (variables[FILE], *_DEFAULT_FILES) if variables.get(FILE) else _DEFAULT_FILES,
    )


def check_usable(settings: DumpSettings) -> None:
    if emptying := sorted(settings.flags & _EMPTYING_FLAGS):
        raise HangscopeError(f"{FLAGS} has {emptying[0]}, so the dump of a hang would hold nothing")
    if settings.files[0].lstrip().startswith("|"):
        raise HangscopeError(
            f"{FILE} sends the dump to a command, where hangscope cannot read it",
            "Write to the pipe by hand, and pass the result to `hangscope analyze`.",
        )


def armed(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The environment for a job that dumps into `folder`. The user's own flags and paths stay."""
    flags = ",".join(dict.fromkeys([*_flags_of(variables), SKIP_ABORT]))
    return {
        **variables,
        ENABLE: "1",
        FLAGS: flags,
        PIPE: variables.get(PIPE) or str(folder / "corepipe.%p"),
        FILE: variables.get(FILE) or str(folder / "core.%p.%t.nvcudmp"),
    }


def name_pattern(template: str, pid: int | None) -> str:
    """A regular expression for what the driver makes of a template."""
    fields = {"%h": "[^/]+", "%p": r"\d+" if pid is None else str(pid), "%t": r"\d+"}
    return "".join(fields.get(part) or re.escape(part) for part in re.split("(%[hpt])", template))
