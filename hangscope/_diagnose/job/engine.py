"""The diagnosis of everything that was given, from which both the report and `watch` work."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.job.repeats import Diagnoser
from hangscope._diagnose.job.series import Examined, Step, compare_series, find_series
from hangscope._read.job.evidence import EvidenceReader
from hangscope._read.job.facts import FROM_A_FOLDER, RankFacts
from hangscope._snapshot.model import Snapshot

if TYPE_CHECKING:
    from hangscope._diagnose.job.ranks import Ranks


@dataclass
class JobDiagnosis:
    latest: dict[int, Diagnosis]  # of each process's last capture, by its index; the most suspect first
    progress: list[Step]
    ranks: "Ranks | None"  # None for one process


class Examiner:
    """Takes the snapshots one at a time, and keeps none."""

    def __init__(self) -> None:
        self._captures: list[Examined] = []
        self._diagnoser, self._reader = Diagnoser(), EvidenceReader()

    def add(self, source: str, snapshot: Snapshot) -> Examined:
        diagnosis, sample = self._diagnoser.examine(snapshot)
        facts = self._reader.read(snapshot, source)
        launches = frozenset((snapshot.device_of(grid).pci, grid.name, grid.entry) for grid in snapshot.grids)
        self._captures.append(Examined(diagnosis, sample, facts, launches))
        return self._captures[-1]

    def conclude(
        self, facts: Sequence[RankFacts] = (), *, are_ranks: bool = False, unreadable: int = 0
    ) -> JobDiagnosis:
        captures = self._captures
        series = find_series(captures, are_ranks or FROM_A_FOLDER in facts)
        progress = [step for indices in series for step in compare_series(captures, indices)]
        latest = {indices[-1]: captures[indices[-1]].diagnosis for indices in series}
        gathered = self._reader.other_ranks()
        is_job = len(latest) + unreadable > 1 or any(each != FROM_A_FOLDER for each in facts)
        if not is_job and not gathered:
            return JobDiagnosis(latest, progress, None)
        ranks = self._compare_ranks(list(latest), [*facts, *gathered])
        # One capture's RAS report speaks of the whole job, which is worth showing if it points elsewhere.
        if not is_job and all(suspect.basis in ("finding", "xid") for suspect in ranks.suspects):
            return JobDiagnosis(latest, progress, None)
        order = [index for group in ranks.groups for index in group.captures]
        return JobDiagnosis({index: latest[index] for index in order}, progress, ranks)

    def _compare_ranks(self, indices: list[int], facts: list[RankFacts]) -> "Ranks":
        # One capture is the commonest input, and needs none of this.
        from hangscope._diagnose.job.members import Gpu, Rank, join
        from hangscope._diagnose.job.ranks import diagnose_ranks

        captured = []
        for index in indices:
            capture = self._captures[index]
            gpu = Gpu(index, capture.diagnosis, capture.sample.is_known, capture.sample.captured_at, capture.xids)
            captured.append(Rank(capture.facts, gpu))
        return diagnose_ranks(join(captured, facts))


def diagnose_job(inputs: Iterable[tuple[str, Snapshot]], *, are_ranks: bool = False) -> JobDiagnosis:
    examiner = Examiner()
    for source, snapshot in inputs:
        examiner.add(source, snapshot)
    return examiner.conclude(are_ranks=are_ranks)
