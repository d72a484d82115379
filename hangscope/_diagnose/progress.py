"""Slow or hung: what moved between two captures of one process."""

from dataclasses import dataclass, field

from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.findings import Diagnosis, KernelState
from hangscope._snapshot.model import Grid, Snapshot, Thread


@dataclass
class Movement:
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
    moved: bool | None  # None where there is nothing to compare
    seconds: float | None
    kernels: list[Movement] = field(default_factory=list)


def is_same_process(first: Snapshot, second: Snapshot) -> bool:
    """Cores name no process; there, a kernel loaded at one address on one GPU does."""
    if first.pid is not None and second.pid is not None:
        one, other = ((found.evidence.get("process") or {}).get("value") or {} for found in (first, second))
        return first.pid == second.pid and one.get("host") == other.get("host") and one.get("rank") == other.get("rank")
    loaded = [{(found.device_of(grid).pci, grid.name, grid.entry) for grid in found.grids} for found in (first, second)]
    return bool(loaded[0] & loaded[1])


def compare(earlier: Snapshot, later: Snapshot, diagnoses: tuple[Diagnosis, Diagnosis] | None = None) -> Progress:
    seconds = later.captured_at - earlier.captured_at if later.captured_at and earlier.captured_at else None
    if "unknown" in (earlier.gpu_state, later.gpu_state) or not (earlier.grids or later.grids):
        return Progress(None, seconds)
    before, after = diagnoses or (diagnose(earlier), diagnose(later))
    old, new = ({_identity(grid): number for number, grid in enumerate(found.grids)} for found in (earlier, later))
    kernels = [Movement(key[2], key[1], "finished") for key in old.keys() - new.keys()]
    kernels += [Movement(key[2], key[1], "started") for key in new.keys() - old.keys()]
    for key in (key for key in new if key in old):
        first, second = _places(earlier, before, old[key]), _places(later, after, new[key])
        waits = [
            {(w.cta, w.address): (w.observed, w.expected) for f in d.findings if f.grid == n for w in f.waits}
            for d, n in ((before, old[key]), (after, new[key]))
        ]
        movement = Movement(
            key[2], key[1], "present", len(first.keys() - second.keys()), len(second.keys() - first.keys())
        )
        movement.ctas_moved = sum(first[cta] != second[cta] for cta in first.keys() & second.keys())
        movement.waits_changed = sum(
            waits[0].get(wait) != waits[1].get(wait) for wait in waits[0].keys() | waits[1].keys()
        )
        kernels.append(movement)
    return Progress(any(kernel.moved for kernel in kernels), seconds, kernels)


def reconcile(diagnosis: Diagnosis, progress: Progress) -> None:
    """A wait that has changed was no hang; one that has not is more likely to be."""
    by_grid = {(movement.kernel, movement.grid_id): movement for movement in progress.kernels}
    kept = []
    for finding in diagnosis.findings:
        state = diagnosis.kernels[finding.grid]
        movement = by_grid.get((state.kernel, state.grid_id))
        fresh = movement and (movement.state == "started" or movement.waits_changed)
        if movement and not movement.moved and finding.cause == "external-wait":
            finding.certainty = "likely"
        if not fresh or finding.certainty == "proven" or finding.cause not in ("external-wait", "unexplained-wait"):
            finding.certainty = "possible" if fresh and finding.certainty != "proven" else finding.certainty
            kept.append(finding)
    diagnosis.findings = kept


def _identity(grid: Grid) -> tuple[int, int, str]:
    return grid.device, grid.id, grid.name


def _places(snapshot: Snapshot, diagnosis: Diagnosis, number: int) -> dict[object, object]:
    """For each CTA, what stays the same while it gets nowhere. A working thread's registers tell more than its PC."""
    state: KernelState = diagnosis.kernels[number]
    places: dict[object, object] = {}
    for layout in state.layouts:
        working = [group.threads[0][0] for group in layout.threads if group.state == "running"]
        for cta in layout.ctas:
            places[cta] = layout.threads, [snapshot.registers(Thread(number, cta, thread)) for thread in working[:1]]
    return places
