"""The rank of a worker that Python's multiprocessing started. It gets it as an argument, and from no variable."""

import re
from collections.abc import Iterator
from typing import Any

from hangscope._live.evidence.place import Place, is_in_a_group
from hangscope._live.evidence.python_stacks import dump_threads
from hangscope._live.evidence.sockets import talks_to_other_hosts

_STARTER = "/multiprocessing/process.py"
_TORCH_SPAWN = "/torch/multiprocessing/spawn.py"
_NUMBER = re.compile(r"[0-9]{1,7}")


def spawned_place(pid: int, stacks: list[dict[str, Any]], seconds: float) -> Place | None:
    """None for any other process. Of the variables that py-spy prints, only the rank's numbers are kept."""
    files = (frame["file"] for thread in stacks for frame in thread["frames"])
    if not (any(file.endswith(_STARTER) for file in files) and is_in_a_group(pid)):
        return None
    numbers = dict(_numbers(dump_threads(pid, seconds, "--locals")))
    return place_from(numbers, is_on_one_host=not talks_to_other_hosts(pid))


def place_from(numbers: dict[str, int], *, is_on_one_host: bool) -> Place | None:
    """Across hosts, what a program calls `rank` is often the worker's number on its own host."""
    index, rank = numbers.get("index"), numbers.get("global_rank")
    if rank is None and is_on_one_host:
        rank = numbers.get("rank", index)
    if rank is None and index is None:
        return None
    return Place("multiprocessing", rank, local_rank=index, rank_source=None if rank is None else "stack")


def _numbers(threads: list[dict[str, Any]]) -> Iterator[tuple[str, int]]:
    """From the function that was started. Further in, `rank` may be a peer's or a subgroup's."""
    for thread in threads:
        files = [frame["filename"] for frame in thread["frames"]]
        start = next((depth for depth, file in enumerate(files) if file.endswith(_STARTER)), 0)
        frames = thread["frames"][:start]
        if frames and frames[-1]["filename"].endswith(_TORCH_SPAWN):
            yield from (("index", number) for _, number in _variables(frames.pop(), "i"))
        if frames:
            yield from _variables(frames[-1], "global_rank", "rank")


def _variables(frame: dict[str, Any], *names: str) -> Iterator[tuple[str, int]]:
    for variable in frame["locals"] or []:
        if variable["name"] in names and _NUMBER.fullmatch(variable["repr"] or ""):
            yield variable["name"], int(variable["repr"])
