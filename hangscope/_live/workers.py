"""Finds the workers of a job, also those that use no GPU, or have not come as far as using one."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from hangscope._live.evidence.place import Place, is_in_a_group, place_in_job
from hangscope._live.evidence.procfs import ancestors, mapped_files
from hangscope._live.processes import Process, gpu_processes, identify

_FRAMEWORK = re.compile(r"/(?:libtorch|libnccl|libmpi|libtensorflow|jaxlib/)")


def job_workers(pids: Iterable[int]) -> list[Process]:
    """Those that use a GPU, are in a PyTorch process group, or were given a rank and have loaded a framework."""
    pids = [pid for pid in pids if pid != os.getpid()]
    certain = {process.pid for process in gpu_processes(pids)} | set(filter(is_in_a_group, pids))
    places = {pid: place for pid in pids if (place := _place_of(pid))}
    lines = {pid: list(ancestors(pid)) for pid in certain | places.keys()}
    # A data loader inherits its rank from the worker, and torchrun under srun has a rank other than its workers'.
    helpers = {pid for pid in places if any(places.get(older) == places[pid] for older in lines[pid])} - certain
    candidates = (certain | places.keys()) - helpers
    launchers = {older for pid in candidates for older in lines[pid]} - certain
    return [process for pid in sorted(candidates - launchers) if (process := identify(pid))]


def _place_of(pid: int) -> Place | None:
    with suppress(OSError):
        if any(map(_FRAMEWORK.search, mapped_files(pid))) and (place := place_in_job(pid)).rank is not None:
            return place
    return None
