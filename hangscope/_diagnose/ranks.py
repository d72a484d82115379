"""Groups the processes of one job by what they are doing, and picks the odd one out."""

from dataclasses import dataclass, field

from hangscope._diagnose.findings import Diagnosis

_WAITS_FOR_OTHERS = ("external-wait", "unexplained-wait")
# The most suspect first.
_STATES = ("own-cause", "no-kernel", "running", "unknown", "waiting")


@dataclass
class RankGroup:
    state: str
    cause: str | None
    kernel: str | None = None
    grid: tuple[int, int, int] | None = None
    captures: list[int] = field(default_factory=list)
    odd: bool = False  # the others may be waiting for it
    other_grid: bool = False  # it waits like the others, in another launch


def group_ranks(diagnoses: dict[int, Diagnosis], unknown: set[int]) -> list[RankGroup]:
    """Marks the findings of ranks that only wait as victims, if some rank stands out."""
    groups: dict[object, RankGroup] = {}
    for index, diagnosis in diagnoses.items():
        finding = next(iter(diagnosis.findings), None)
        kernel = diagnosis.kernels[finding.grid if finding else 0] if diagnosis.kernels else None
        state = "running" if kernel else "unknown" if index in unknown else "no-kernel"
        if finding:
            state = "waiting" if finding.cause in _WAITS_FOR_OTHERS else "own-cause"
        group = RankGroup(state, finding.cause if finding else None)
        if kernel:
            group.kernel, group.grid = kernel.demangled, kernel.grid
        key = (state, finding and finding.signature, group.kernel, group.grid)
        groups.setdefault(key, group).captures.append(index)
    ordered = sorted(groups.values(), key=lambda group: (_STATES.index(group.state), len(group.captures)))
    waiting = [group for group in ordered if group.state == "waiting"]
    for group in ordered:
        group.other_grid = group in waiting and len(group.captures) < len(waiting[-1].captures)
        group.odd = group.other_grid or (group.state == "own-cause" and len(ordered) > 1)
        group.odd |= bool(waiting) and group.state in ("no-kernel", "running")
    if culprit := next((group for group in ordered if group.odd), None):
        for index in (index for group in waiting if not group.odd for index in group.captures):
            for finding in diagnoses[index].findings:
                if finding.cause in _WAITS_FOR_OTHERS:
                    finding.victim, finding.blocked_by = True, culprit.kernel
    return sorted(ordered, key=lambda group: not group.odd)
