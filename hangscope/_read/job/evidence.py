"""What a capture holds beside the GPU state. The readers load on first use, since a core needs none of them."""

import re
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._read.job.facts import MAX_RANKS, Frame, RankFacts, Stack
from hangscope._read.job.names import numbered_rank, stated_rank
from hangscope._snapshot.model import HostFrame, Snapshot


class EvidenceReader:
    """A stored item is outside input: one that is malformed is left out."""

    def __init__(self) -> None:
        self._ras_reports: list[tuple[str, str]] = []

    def read(self, snapshot: Snapshot, source: str) -> RankFacts:
        facts = _identity(snapshot, source)
        facts.stacks = [stack for stack in _stacks(snapshot) if stack.frames]
        try:
            self._read_records(snapshot, facts)
        except HangscopeError as error:
            snapshot.warn(f"Some of its evidence was left out: {error}.")
        return facts

    def _read_records(self, snapshot: Snapshot, facts: RankFacts) -> None:
        if dump := _stored(snapshot, "flight_recorder", dict):
            from hangscope._read.job.flight_recorder import read_record, world_size_of

            facts.records["torch"] = read_record(dump)
            facts.world_size = facts.world_size or world_size_of(dump)
        if report := _stored(snapshot, "nccl_ras", str):
            from hangscope._read.job.ras import read_ras

            read_ras(report, facts.sources[0])
            self._ras_reports[1:] = [(report, facts.sources[0])]  # the first and the last tell whether anything moved

    def other_ranks(self) -> list[RankFacts]:
        """A RAS report covers the whole job."""
        if not self._ras_reports:
            return []
        from hangscope._read.job.ras import read_reports

        return read_reports(self._ras_reports)


def _identity(snapshot: Snapshot, source: str) -> RankFacts:
    process = _stored(snapshot, "process", dict)
    rank, world_size, local_rank = (_natural(process.get(key)) for key in ("rank", "world_size", "local_rank"))
    if rank is None:
        is_stack = snapshot.origin == "log" and not snapshot.grids
        rank = numbered_rank(source, snapshot.pid) if is_stack else stated_rank(source)
    host = process.get("host_name")
    gpu = None if snapshot.gpu_state == "no-cuda" else local_rank
    return RankFacts([source], rank, host if isinstance(host, str) else None, snapshot.pid, gpu, world_size)


def _stacks(snapshot: Snapshot) -> list[Stack]:
    stacks = [Stack(tuple(map(_native_frame, each.frames)), each.name, True) for each in snapshot.host_threads]
    for thread in _stored(snapshot, "python_stacks", list):
        frames = (Frame(each["function"] or "?", each["file"], each["line"]) for each in thread["frames"])
        stacks.append(Stack(tuple(frames), thread["name"]))
    return stacks


def _native_frame(frame: HostFrame) -> Frame:
    if found := re.fullmatch(r"(.+):(\d{1,9})", frame.source or ""):
        return Frame(frame.function or "??", found[1], int(found[2]))
    return Frame(frame.function or "??", frame.source or frame.library)


def _stored(snapshot: Snapshot, item: str, kind: type) -> Any:
    entry = snapshot.evidence.get(item)
    value = entry.get("value") if isinstance(entry, dict) else None
    return value if isinstance(value, kind) else kind()


def _natural(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= MAX_RANKS else None
