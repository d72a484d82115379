"""Turns the paths on a command line into captures, one at a time, and into facts about ranks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from hangscope._errors import HangscopeError
from hangscope._read.files import kind_of, naming, read_snapshots
from hangscope._read.job.facts import FROM_A_FOLDER, RankFacts
from hangscope._read.job.names import stated_rank
from hangscope._read.sources import Source, sources_in
from hangscope._read.text_marks import marks_in, own_report
from hangscope._snapshot.model import Snapshot

if TYPE_CHECKING:
    from hangscope._read.job.reader import JobReader

Capture = tuple[str, Snapshot]
Opener = Callable[[Path], Iterator[Capture]]

_NO_LOG = "it holds no cuda-gdb output"


class Inputs:
    """Among several inputs, one that cannot be read stops nothing. `unreadable` and `facts` fill as it is iterated."""

    def __init__(self, paths: Sequence[Path], opener: Opener | None = None) -> None:
        self._paths, self._opener = paths, opener
        self._failures: list[HangscopeError] = []
        self._job_sources: list[str] = []
        self.unreadable: list[tuple[str, str]] = []
        self.are_ranks = any(path.is_dir() for path in paths)
        self.facts: list[RankFacts] = []
        self.job_files: JobReader | None = None

    def __iter__(self) -> Iterator[Capture]:
        sources = [source for path in self._paths for source in sources_in(path)]
        logs: list[Source] = []
        found = False
        for source in sources:
            with self._noting_failure(source.name):
                for capture in self._read(source, logs):
                    found = True
                    yield capture
        for capture in self._read_logs(logs, stand_alone=not found and not self._job_sources):
            found = True
            yield capture
        self.facts += joint_facts([self])
        if not found and not self.facts:
            raise self._nothing_read(len(sources))

    def _job_reader(self) -> "JobReader":
        """Loaded on first use, since a core or a snapshot needs none of it."""
        if self.job_files is None:
            from hangscope._read.job.reader import JobReader

            self.job_files = JobReader()
        return self.job_files

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            with naming(name):
                yield
        except HangscopeError as error:
            reason = str(error).removeprefix(f"{name}: ").removeprefix(f"{name}: ")
            if reason.startswith(_NO_LOG):
                reason += "; nor a Python stack, or a message of NCCL or of its watchdog"
            self._failures.append(HangscopeError(f"{name}: {reason}", error.remedy))
            self.unreadable.append((name, reason))

    def _nothing_read(self, count: int) -> HangscopeError:
        if not self._failures:
            return HangscopeError(
                f"{self._job_sources[0]}: its NCCL lines show no communicator, collective or error",
                "Run the job with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL.",
            )
        first = self._failures[0]
        return first if count == 1 else HangscopeError(f"nothing could be read: {first}", first.remedy)

    def _read(self, source: Source, logs: list[Source]) -> Iterator[Capture]:
        """Text that is no job's file is set aside in `logs`."""
        warnings: list[str] = []
        file = source.open(warnings)
        try:
            kind = kind_of(file)
        except HangscopeError:
            file.close()
            raise
        if kind == "text":
            with file:
                if self._read_text(file, source.name):
                    logs.append(source)
                else:
                    self.unreadable += [(source.name, warning) for warning in warnings]
        elif self._opener:
            file.close()
            yield from self._opener(source.path)
        elif kind == "archive":
            yield from self._read_archive(file, source, warnings)
        else:
            yield from read_snapshots(file, source.name, warnings)

    def _read_archive(self, file: BinaryIO, source: Source, warnings: list[str]) -> Iterator[Capture]:
        from hangscope._read.bundle import BundledJob, is_bundle
        from hangscope._read.log.archive import text_members

        if is_bundle(file):
            job = BundledJob(self._job_reader().found)
            yield from read_snapshots(file, source.name, warnings, job)
            job.facts += [FROM_A_FOLDER] if job.are_ranks else []
            return
        has_session, known, others = False, len(self._job_sources), []
        for name, member in text_members(file, warnings.append):
            with self._noting_failure(f"{source.name}:{name}"):
                has_session |= marks_in(member).is_session
                others += [name] if self._read_text(member, f"{source.name}:{name}") else []
        if has_session or len(self._job_sources) == known:
            file.seek(0)
            yield from read_snapshots(file, source.name, [])
            return
        file.close()
        self.unreadable += [(f"{source.name}:{name}", "it is no job's dump, stack or log") for name in others]
        self.unreadable += [(source.name, warning) for warning in warnings]

    def _read_text(self, file: BinaryIO, name: str) -> bool:
        """Whether it is for the reader of cuda-gdb's logs, alone or as well."""
        marks = marks_in(file)
        if marks.is_session and not marks.has_watchdog:
            return True
        if self._job_reader().read(file, name):
            self._job_sources.append(name)
            return marks.is_session
        if marks.has_report and not marks.is_session:
            raise own_report("text")
        return True

    def _read_logs(self, logs: list[Source], *, stand_alone: bool) -> Iterator[Capture]:
        """Files named side by side, or alone in a folder, are parts of one log unless they prove to be ranks."""
        can_join = stand_alone and len(self._paths) == 1
        parts: dict[object, list[Source]] = defaultdict(list)
        for log in logs:
            rank = stated_rank(log.name)
            together = None if log.is_named else log.path.parent
            parts[rank if rank is not None else together if log.is_named or can_join else log].append(log)
        for sources in parts.values():
            if len(sources) > 1 and not _are_separate(sources):
                try:
                    yield _joined_log(sources)
                    continue
                except HangscopeError:
                    if all(source.is_named for source in sources) and stand_alone:
                        raise
            for source in sources:
                with self._noting_failure(source.name):
                    warnings: list[str] = []
                    yield from read_snapshots(source.open(warnings), source.name, warnings)


def joint_facts(inputs: list[Inputs]) -> list[RankFacts]:
    """What the job's files in all of these say together, once they have been read."""
    if not (readers := [each.job_files for each in inputs if each.job_files]):
        return []
    from hangscope._read.job.reader import facts_of

    return facts_of(readers)


def _are_separate(sources: list[Source]) -> bool:
    """Whether the first two that can be read are each all that there is of a process."""
    alone: list[Snapshot] = []
    for source in sources:
        try:
            alone.append(_joined_log([source])[1])
        except HangscopeError:
            continue
        if len(alone) == 2:
            break
    else:
        return False
    if all(snapshot.host_threads and not snapshot.grids and not snapshot.modules for snapshot in alone):
        return True
    if alone[0].pid and alone[1].pid:
        return alone[0].pid != alone[1].pid
    return not sources[0].is_named and all(map(_is_whole, alone))


def _is_whole(snapshot: Snapshot) -> bool:
    if not snapshot.grids:
        return snapshot.gpu_state == "captured"
    return all(grid.complete and grid.ctas and grid.module is not None for grid in snapshot.grids)


def _joined_log(sources: list[Source]) -> Capture:
    from hangscope._read.log import read_log

    with naming(sources[0].name), ExitStack() as stack:
        files = [stack.enter_context(source.open([])) for source in sources]
        return " + ".join(source.name for source in sources), read_log(files)
