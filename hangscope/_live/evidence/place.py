"""A process's place in a distributed job."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hangscope._live.evidence.live_environment import current_environment, job_environment
from hangscope._live.evidence.procfs import read_text
from hangscope._live.evidence.recorder_pipe import find_recorder_pipe

# Innermost first: under srun, torchrun's workers all inherit one Slurm rank.
_LAUNCHERS = (
    ("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("Slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
)
# vLLM's and SGLang's workers. Beside a PP or DP part, the TP number is not the rank in the job.
_WORKER_TITLE = re.compile(r"(?:VLLM::Worker|sglang::scheduler)(_\w+)")
_TENSOR_PARALLEL = re.compile(r"_TP([0-9]{1,9})(?:_(?:DCP|EP)[0-9]+)*")
# A fork inherits no threads, so these tell a rank from its data loaders.
_GROUP_THREAD = re.compile(r"pt_gloo_runloop|gloo_tcp_loop|pt_nccl_\w+")
_NUMBER = re.compile(r"[0-9]{1,9}")


class Place(NamedTuple):
    launcher: str | None = None
    rank: int | None = None
    world_size: int | None = None
    local_rank: int | None = None
    rank_source: str | None = None  # environment, pipe, title or stack


def place_in_job(pid: int) -> Place:
    """What a worker says of itself outweighs variables, which it may only have inherited."""
    variables = current_environment(pid)
    given = _from_variables(variables or {})
    own = _from_pipe(pid, job_environment(pid) if variables is None else variables) or _from_title(pid)
    return given if own is None or own.rank == given.rank else own


def is_in_a_group(pid: int) -> bool:
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                if _GROUP_THREAD.match(read_text(thread / "comm")):
                    return True
    return False


def _from_variables(variables: Mapping[str, str]) -> Place:
    for launcher, *names in _LAUNCHERS:
        texts = (variables.get(name, "") for name in names)
        rank, size, local = (int(text) if _NUMBER.fullmatch(text) else None for text in texts)
        if rank is not None:
            return Place(launcher, rank, size, local, "environment")
    return Place()


def _from_pipe(pid: int, variables: Mapping[str, str]) -> Place | None:
    pipe = find_recorder_pipe(pid, variables)
    return Place(rank=pipe.rank, rank_source="pipe") if pipe else None


def _from_title(pid: int) -> Place | None:
    """Such a worker's variables are its server's, so where the title gives no rank it has none."""
    title = _WORKER_TITLE.match(read_text(f"/proc/{pid}/cmdline"))
    if title is None:
        return None
    found = _TENSOR_PARALLEL.fullmatch(title[1])
    return Place(rank=int(found[1]), rank_source="title") if found else Place()
