"""Whether a job's captures show a stall. It goes by the diagnosis that the report shows."""

from collections.abc import Sequence
from typing import NamedTuple

from hangscope._diagnose.findings import Finding
from hangscope._diagnose.job.engine import JobDiagnosis, diagnose_job
from hangscope._diagnose.job.suspects import Suspect
from hangscope._diagnose.policy import Certainty
from hangscope._live.many import Captured
from hangscope._snapshot.model import Snapshot
from hangscope._watch.host_motion import Motion, host_motion, is_deadlocked
from hangscope._watch.looks import Look, Outcome


class _Pair(NamedTuple):
    """Two captures of one process."""

    earlier: Snapshot
    later: Snapshot
    gpu_moved: bool | None
    findings: list[Finding]


def after_one_dump(reason: str, captures: list[Captured]) -> Look:
    job, _ = _diagnose(captures)
    findings = [finding for diagnosis in job.latest.values() for finding in diagnosis.findings]
    return Look(Outcome.STALLED, reason, captures, findings, _suspects(job), has_cost_the_context=True)


def after_two_rounds(captures: list[Captured], slept_through: set[int], *, gpu_is_idle: bool = False) -> Look:
    """`slept_through` has the threads that never woke between the rounds."""
    job, snapshots = _diagnose(captures)
    pairs = []
    for step in job.progress:
        earlier, later = snapshots[step.earlier], snapshots[step.later]
        # What a capture missed would pass for progress.
        is_whole = all(grid.complete for grid in (*earlier.grids, *later.grids))
        pairs.append(_Pair(earlier, later, step.moved if is_whole else None, job.latest[step.later].findings))
    suspects = _suspects(job)
    outcome, reason = _judge_gpus(pairs) or _judge_hosts(pairs, suspects, slept_through, gpu_is_idle)
    findings = [finding for pair in pairs if pair.gpu_moved is False for finding in pair.findings]
    return Look(outcome, reason, captures, findings, suspects)


def _diagnose(captures: Sequence[Captured]) -> tuple[JobDiagnosis, list[Snapshot]]:
    inputs = [(str(each.path), each.snapshot) for each in captures if each.snapshot]
    return diagnose_job(inputs), [snapshot for _, snapshot in inputs]


def _suspects(job: JobDiagnosis) -> list[Suspect]:
    return job.ranks.suspects if job.ranks else []


def _judge_gpus(pairs: list[_Pair]) -> tuple[Outcome, str] | None:
    """None where there are no two captures of a kernel."""
    moved = [pair for pair in pairs if pair.gpu_moved]
    still = [pair for pair in pairs if pair.gpu_moved is False]
    # The others may be waiting for the process that moved, unless one's own state rules that out.
    if still and (not moved or _has_proof(still)):
        return Outcome.STALLED, f"{_pids(still)} did not move between two captures"
    if _has_proof(moved):
        return Outcome.UNCONFIRMED, "a part of the GPU is stuck, and another moved"
    if moved:
        return Outcome.CLEARED, "the GPU moved between two captures"
    return None


def _judge_hosts(
    pairs: list[_Pair], suspects: list[Suspect], slept_through: set[int], gpu_is_idle: bool
) -> tuple[Outcome, str]:
    motions = {host_motion(pair.earlier, pair.later) for pair in pairs}
    if Motion.MOVED in motions:
        return Outcome.CLEARED, "the job moved on the host between two captures"
    # A host that waits for a working GPU looks the same at every step.
    if not pairs or not (gpu_is_idle or all(_is_known_idle(pair.later) for pair in pairs)):
        return Outcome.UNCONFIRMED, "the GPU's state could not be captured twice"
    # So does a job with one slow rank, but there every main thread wakes at each step.
    is_held_up = bool(suspects) and any(pair.later.pid in slept_through for pair in pairs)
    if motions == {Motion.STILL} and (is_held_up or all(is_deadlocked(pair.later, slept_through) for pair in pairs)):
        return Outcome.STALLED, f"{_pids(pairs)} stood at the same place on the host in two captures"
    return Outcome.UNCONFIRMED, "no kernel runs, and nothing on the host tells a stall from an idle job"


def _is_known_idle(snapshot: Snapshot) -> bool:
    return snapshot.gpu_state != "unknown" and not snapshot.grids


def _has_proof(pairs: list[_Pair]) -> bool:
    return any(finding.certainty is Certainty.PROVEN for pair in pairs for finding in pair.findings)


def _pids(pairs: list[_Pair]) -> str:
    return ", ".join(str(pair.later.pid) for pair in pairs)
