"""Slow or hung: what moved between two captures of one process."""

from dataclasses import dataclass, field
from typing import Any

from hangscope._diagnose.certainty import certainty_of, in_order
from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.policy import Premise, policy_of
from hangscope._snapshot.model import Dim3, Snapshot, Thread


@dataclass
class Movement:
    """What changed in one launch."""

    kernel: str
    grid_id: int
    state: str  # finished, started or present
    ctas_finished: int = 0
    ctas_started: int = 0
    ctas_moved: int = 0  # their threads stand elsewhere, or work with other values
    waits_changed: int = 0

    @property
    def moved(self) -> bool:
        return self.state != "present" or any(
            (self.ctas_finished, self.ctas_started, self.ctas_moved, self.waits_changed)
        )


@dataclass
class Progress:
    """What changed between two captures."""

    moved: bool | None  # None where there is nothing to compare
    seconds: float | None
    kernels: list[Movement] = field(default_factory=list)


class Sample:
    """What stays the same in a capture while its process gets nowhere. It does not keep the Snapshot alive."""

    def __init__(self, snapshot: Snapshot, diagnosis: Diagnosis) -> None:
        self.captured_at, self.is_known = snapshot.captured_at, snapshot.gpu_state != "unknown"
        self.places: dict[tuple[str, int, int], dict[Dim3, Any]] = {}
        self.waits: dict[tuple[str, int, int], dict[Any, Any]] = {}
        for number, state in enumerate(diagnosis.kernels):
            key = (state.kernel, state.grid_id, state.device)
            waits = (wait for finding in diagnosis.findings if finding.grid == number for wait in finding.waits)
            self.waits[key] = {(wait.cta, wait.address): (wait.observed, wait.expected) for wait in waits}
            self.places[key] = {}
            for layout in state.layouts:
                # A working thread's registers tell more than its PC.
                working = [group.threads[0][0] for group in layout.threads if group.state == "running"][:1]
                for cta in layout.ctas:
                    registers = [snapshot.registers(Thread(number, cta, thread)) or {} for thread in working]
                    self.places[key][cta] = layout.threads, [hash(frozenset(found.items())) for found in registers]


def compare(earlier: Snapshot, later: Snapshot) -> Progress:
    return compare_samples(Sample(earlier, diagnose(earlier)), Sample(later, diagnose(later)))


def compare_samples(old: Sample, new: Sample) -> Progress:
    seconds = new.captured_at - old.captured_at if new.captured_at and old.captured_at else None
    if not (old.is_known and new.is_known and (old.places or new.places)):
        return Progress(None, seconds)
    kernels = [Movement(*key[:2], "finished") for key in old.places if key not in new.places]
    for key, second in new.places.items():
        if key not in old.places:
            kernels.append(Movement(*key[:2], "started"))
            continue
        first, before, after = old.places[key], old.waits[key], new.waits[key]
        movement = Movement(*key[:2], "present", len(first.keys() - second.keys()), len(second.keys() - first.keys()))
        movement.ctas_moved = sum(first[cta] != second[cta] for cta in first.keys() & second.keys())
        movement.waits_changed = sum(before[wait] != after.get(wait) for wait in before)
        kernels.append(movement)
    return Progress(any(kernel.moved for kernel in kernels), seconds, kernels)


def reconcile(diagnosis: Diagnosis, progress: Progress) -> None:
    """A wait for the outside that has changed was no hang; one that has not is more likely to be."""
    by_grid = {(movement.kernel, movement.grid_id): movement for movement in progress.kernels}
    for finding in list(diagnosis.findings):
        state = diagnosis.kernels[finding.grid]
        movement = by_grid.get((state.kernel, state.grid_id))
        if not movement or finding.victim:
            continue
        if movement.state == "started" or movement.waits_changed:
            if policy_of(finding.cause).may_be_healthy:
                diagnosis.findings.remove(finding)
            elif finding.lacks:
                finding.lacks = in_order({*finding.lacks, Premise.NOTHING_MOVED})
        finding.certainty = certainty_of(finding.lacks, stood_still=not movement.moved)
