"""The diagnosis of everything that was given, from which both the report and `watch` work."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.job.members import Gpu, Rank, join
from hangscope._diagnose.job.ranks import Ranks, diagnose_ranks
from hangscope._diagnose.job.series import Examined, Step, compare_series, find_series
from hangscope._diagnose.layout import bare_diagnosis
from hangscope._diagnose.progress import Sample
from hangscope._read.job.facts import FROM_A_FOLDER, RankFacts
from hangscope._read.job.names import numbered_rank, stated_rank
from hangscope._read.job.reader import JobReader, facts_of
from hangscope._snapshot.model import Snapshot


@dataclass
class JobDiagnosis:
    latest: dict[int, Diagnosis]  # of each process's last capture, by its index; the most suspect first
    progress: list[Step]
    ranks: Ranks | None  # None for one process


class Examiner:
    """Takes the snapshots one at a time, and keeps none."""

    def __init__(self) -> None:
        self._captures: list[Examined] = []
        self._reader = JobReader()

    def add(self, source: str, snapshot: Snapshot) -> Examined:
        diagnosis = diagnose_or_warn(snapshot)
        facts = self._reader.read_snapshot(snapshot, source)
        if facts.rank is None:
            is_stack = snapshot.origin == "log" and not snapshot.grids
            facts.rank = numbered_rank(source, snapshot.pid) if is_stack else stated_rank(source)
        launches = frozenset((snapshot.device_of(grid).pci, grid.name, grid.entry) for grid in snapshot.grids)
        self._captures.append(Examined(diagnosis, Sample(snapshot, diagnosis), facts, launches))
        return self._captures[-1]

    def conclude(
        self, facts: Sequence[RankFacts] = (), *, are_ranks: bool = False, unreadable: int = 0
    ) -> JobDiagnosis:
        captures = self._captures
        series = find_series(captures, are_ranks or FROM_A_FOLDER in facts)
        progress = [step for indices in series for step in compare_series(captures, indices)]
        latest = {indices[-1]: captures[indices[-1]].diagnosis for indices in series}
        gathered = facts_of([self._reader])
        is_job = len(latest) + unreadable > 1 or any(each != FROM_A_FOLDER for each in facts)
        if not is_job and not gathered:
            return JobDiagnosis(latest, progress, None)
        ranks = diagnose_ranks(join(map(self._rank, latest), [*facts, *gathered]))
        # One capture's RAS report speaks of the whole job, which is worth showing if it points elsewhere.
        if not is_job and all(suspect.basis in ("finding", "xid") for suspect in ranks.suspects):
            return JobDiagnosis(latest, progress, None)
        order = [index for group in ranks.groups for index in group.captures]
        return JobDiagnosis({index: latest[index] for index in order}, progress, ranks)

    def _rank(self, index: int) -> Rank:
        capture = self._captures[index]
        sample = capture.sample
        return Rank(capture.facts, Gpu(index, capture.diagnosis, sample.is_known, sample.captured_at, capture.xids))


def diagnose_job(inputs: Iterable[tuple[str, Snapshot]], *, are_ranks: bool = False) -> JobDiagnosis:
    examiner = Examiner()
    for source, snapshot in inputs:
        examiner.add(source, snapshot)
    return examiner.conclude(are_ranks=are_ranks)


def diagnose_or_warn(snapshot: Snapshot) -> Diagnosis:
    try:
        return diagnose(snapshot)
    except Exception as error:  # whatever went wrong, the capture is still worth showing
        logging.getLogger(__name__).info("the analysis failed", exc_info=True)
        snapshot.warn(f"The analysis failed ({type(error).__name__}: {error}). The capture itself is intact.")
        return bare_diagnosis(snapshot)
