"""Groups the captured ranks by what their GPUs are doing."""

from dataclasses import dataclass, field

from hangscope._diagnose.job.members import WAITS_FOR_OTHERS, Gpu, Rank

# The most suspect first.
_STATES = ("own-cause", "no-kernel", "running", "unknown", "waiting")


@dataclass
class RankGroup:
    state: str
    cause: str | None
    kernel: str | None = None
    grid: tuple[int, int, int] | None = None
    captures: list[int] = field(default_factory=list)
    odd: bool = False  # its ranks are suspects, and not all are
    other_grid: bool = False  # it waits like the others, in another launch


def group_captures(ranks: list[Rank], suspects: list[Rank]) -> list[RankGroup]:
    """The suspects' groups come first, in the suspects' order."""
    groups: dict[object, RankGroup] = {}
    suspected = set(suspects)
    for rank in dict.fromkeys([*suspects, *ranks]):
        if rank.gpu:
            group = _describe(rank.gpu, odd=rank in suspected)
            signature = rank.gpu.finding and rank.gpu.finding.signature
            key = (group.state, signature, group.kernel, group.grid, group.odd)
            groups.setdefault(key, group).captures.append(rank.gpu.capture)
    ordered = sorted(groups.values(), key=_weight)
    usual = max((group for group in ordered if group.state == "waiting"), key=lambda g: len(g.captures), default=None)
    for group in ordered:
        group.captures.sort()
        group.odd &= len(ordered) > 1 or len(group.captures) < len(ranks)
        if usual and group.odd and group.state == "waiting":
            group.other_grid = (group.kernel, group.grid) != (usual.kernel, usual.grid)
    return ordered


def mark_victims(ranks: list[Rank], suspects: list[Rank]) -> None:
    if not suspects:
        return
    kernel = _describe(suspects[0].gpu, odd=True).kernel if suspects[0].gpu else None
    suspected = set(suspects)
    for gpu in (rank.gpu for rank in ranks if rank.gpu and rank.gpu.state == "waiting" and rank not in suspected):
        for finding in gpu.diagnosis.findings:
            if finding.cause in WAITS_FOR_OTHERS:
                finding.victim, finding.blocked_by = True, kernel


def _weight(group: RankGroup) -> tuple[int, int]:
    return (-1, 0) if group.odd else (_STATES.index(group.state), len(group.captures))


def _describe(gpu: Gpu, *, odd: bool) -> RankGroup:
    finding, kernels = gpu.finding, gpu.diagnosis.kernels
    group = RankGroup(gpu.state, finding.cause if finding else None, odd=odd)
    if kernels:
        kernel = kernels[finding.grid if finding else 0]
        group.kernel, group.grid = kernel.demangled, kernel.grid
    return group
