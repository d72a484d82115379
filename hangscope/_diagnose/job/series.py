"""Which captures are of one process, and what moved between them."""

from dataclasses import dataclass, field
from itertools import pairwise

from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.progress import Movement, Sample, compare_samples, reconcile
from hangscope._read.job.facts import RankFacts


@dataclass
class Examined:
    """All that is kept of a capture. It does not keep the Snapshot alive."""

    diagnosis: Diagnosis
    sample: Sample
    facts: RankFacts
    launches: frozenset[object]  # each kernel, with its address and its GPU
    xids: tuple[int, ...] = ()


@dataclass
class Dropped:
    cause: str
    certainty: str
    kernel: str


@dataclass
class Step:
    """Two successive captures of one process."""

    earlier: int
    later: int
    moved: bool | None
    seconds: float | None
    kernels: list[Movement]
    same_by: str  # identity or launch
    dropped: list[Dropped] = field(default_factory=list)  # findings of the earlier that the later does not have


def find_series(captures: list[Examined], are_ranks: bool) -> list[list[int]]:
    """Each process's captures, the earliest first."""
    if len(captures) == 2 and not are_ranks and _are_one_launch(*captures):
        return [sorted((0, 1), key=lambda index: captures[index].sample.captured_at or 0)]
    same: dict[object, list[int]] = {}
    for index, capture in enumerate(captures):
        facts = capture.facts
        # Ranks in containers can all have one pid.
        has_identity = facts.pid is not None and (facts.host is not None or facts.rank is not None or not are_ranks)
        same.setdefault((facts.host, facts.pid, facts.rank) if has_identity else index, []).append(index)
    found = []
    for indices in same.values():
        indices.sort(key=lambda index: captures[index].sample.captured_at or 0)
        times = {captures[index].sample.captured_at for index in indices}
        is_series = len(times) == len(indices) or (len(captures) == 2 and not are_ranks)
        found += [indices] if is_series else [[index] for index in indices]
    return found


def _are_one_launch(first: Examined, second: Examined) -> bool:
    """A core names no process. Identical nodes give identical launches, so this holds only for two named alone."""
    if first.facts.pid is not None or second.facts.pid is not None or first.facts.rank != second.facts.rank:
        return False
    places = [{each.nccl.rank for each in own.diagnosis.findings if each.nccl} for own in (first, second)]
    return bool(first.launches) and first.launches == second.launches and (places[0] == places[1] or not all(places))


def compare_series(captures: list[Examined], series: list[int]) -> list[Step]:
    """Also brings each later capture's findings into line with what moved."""
    steps = []
    for first, second in pairwise(series):
        earlier, later = captures[first], captures[second]
        progress = compare_samples(earlier.sample, later.sample)
        reconcile(later.diagnosis, progress)
        kept = {(finding.cause, finding.kernel) for finding in later.diagnosis.findings}
        gone = (each for each in earlier.diagnosis.findings if (each.cause, each.kernel) not in kept)
        same_by = "launch" if later.facts.pid is None else "identity"
        dropped = [Dropped(each.cause, each.certainty, each.kernel) for each in gone]
        steps.append(Step(first, second, progress.moved, progress.seconds, progress.kernels, same_by, dropped))
    return steps
