"""Hands each file of a job to the readers that know its format."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from hangscope._errors import HangscopeError
from hangscope._read.job import flight_recorder, ras
from hangscope._read.job.crashes import CrashReader
from hangscope._read.job.facts import RankFacts, Sign
from hangscope._read.job.mending import DOCKER_LINE, mended_lines
from hangscope._read.job.names import numbered_rank
from hangscope._read.job.nccl_log import NcclLogReader, nccl_facts
from hangscope._read.job.prefixes import Speaker, split_lines
from hangscope._read.job.stacks import StackReader, is_py_spy_json, read_py_spy_json
from hangscope._read.job.watchdog import WatchdogReader, watchdog_facts

MAX_LOG_BYTES = 2**30
_BATCH = 2**20
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*"|\[\s*\{)')
# A batch of lines with none of these is the job's own output, and is skipped unparsed.
_HINTS = ("NCCL", "dump signal", " (idle)", " (active", 'File "', "CUDA error", "exitcode", ".py:")
_MAY_MATTER = re.compile(
    r'NCCL|[Rr]ank[ _=:#]|RANK|[Rr]ank\d+\b(?!\]:)|Thread|thread|File "|Traceback|Stack|rror|Exception|Root Cause'
    r"|restart|REQUEUE|Process|exitcode|host |collective| from |\)\s*$"
)
_HIDES_RANKS = "x across cluster]"
_RESTART = re.compile(r"will restart worker group|DUE TO JOB REQUEUE")


class JobReader:
    """The logs of a job mean something only together, so there are no facts until all files have been read."""

    def __init__(self) -> None:
        self.found: list[RankFacts] = []
        self.ras_reports: list[tuple[str, str]] = []  # each with its source
        self.runs: list[_Run] = []

    def read(self, file: BinaryIO, source: str) -> bool:
        """Whether the file is of a kind that is read here."""
        start, size = file.read(512), file.seek(0, io.SEEK_END)
        file.seek(0)
        if re.match(rb"\x80[\x02-\x05]", start):
            self._add_dump(flight_recorder.parse_dump(file.read(min(size, flight_recorder.MAX_BYTES + 1))), source)
            return True
        if _JSON.match(start) and not start.startswith(DOCKER_LINE.encode()):
            return self._read_json(file, source, size)
        if b"\0" in start:
            return False
        if size > MAX_LOG_BYTES:
            raise HangscopeError(f"it is past the limit of {MAX_LOG_BYTES >> 20:,} MiB for a log", "Keep its end only.")
        return self._read_log(file, source)

    def _add_dump(self, dump: dict[str, Any], source: str) -> None:
        record = flight_recorder.read_record(dump)
        world_size = flight_recorder.world_size_of(dump)
        rank = flight_recorder.rank_of(record, numbered_rank(source))
        self.found.append(RankFacts([source], rank, world_size=world_size, records={"torch": record}))

    def _read_json(self, file: BinaryIO, source: str, size: int) -> bool:
        if size > flight_recorder.MAX_BYTES:
            raise HangscopeError(f"it is past the limit of {flight_recorder.MAX_BYTES >> 20} MiB for JSON")
        data = file.read(size)
        text = data.decode("utf-8-sig", "replace")
        if ras.is_ras_json(text):
            return self._add_ras(text, source)
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            if self._read_log(io.BytesIO(data), source):  # a log whose first line is JSON
                return True
            raise HangscopeError("its JSON is cut short or corrupt") from error
        if flight_recorder.is_dump(value):
            self._add_dump(value, source)
        elif is_py_spy_json(value):
            self.found += read_py_spy_json(value, source)
        else:
            raise HangscopeError("it is JSON, but no Flight Recorder dump, py-spy stack or RAS report")
        return True

    def _add_ras(self, text: str, source: str) -> bool:
        ras.read_ras(text, source)  # so that a fault is laid at this file's door
        self.ras_reports[1:] = [(text, source)]  # the first and the last tell whether anything moved
        return True

    def _read_log(self, file: BinaryIO, source: str) -> bool:
        runs = [_Run(source)]
        ras_lines: list[str] = []
        for batch in _batches(file):
            holds_ras = ras.is_ras_text(batch) or ras.is_ras_json(batch) or 0 < len(ras_lines) < _BATCH
            if not (holds_ras or any(hint in batch for hint in _HINTS) or _RESTART.search(batch)):
                continue
            lines = mended_lines(batch)
            for speaker, text in split_lines(lines if holds_ras else filter(_MAY_MATTER.search, lines)):
                ras_lines += [text] if holds_ras else []
                if _RESTART.search(text) or runs[-1].watchdog.contradicts(speaker, text):
                    runs = [_latest(runs), runs[-1].successor(speaker, text)]
                runs[-1].read(speaker, text)
        run = _latest(runs)
        self.runs += [run] if run.is_known else []
        if run.follows_trouble:
            self.found.append(RankFacts([source], signs=[Sign("restarted", source)], is_process=False))
        self.found += (found := run.stacks.facts(source))
        return (bool(ras_lines) and self._add_ras("\n".join(ras_lines), source)) or run.is_known or bool(found)


class _Run:
    """One attempt at the job. A log goes on through restarts, and what an earlier attempt did misleads."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.watchdog, self.nccl, self.crashes = WatchdogReader(), NcclLogReader(), CrashReader()
        self.stacks = StackReader()
        self.is_known = self.shows_trouble = self.follows_trouble = self.hides_ranks = False

    def read(self, speaker: Speaker, text: str) -> None:
        self.hides_ranks |= _HIDES_RANKS in text
        if self.nccl.read(self.source, speaker, text):
            self.is_known = True
        elif self.watchdog.read(self.source, speaker, text) or self.crashes.read(self.source, speaker, text):
            self.is_known = self.shows_trouble = True
        self.shows_trouble |= self.stacks.read(speaker, text)

    def successor(self, speaker: Speaker, text: str) -> "_Run":
        run = _Run(self.source)
        run.follows_trouble = self.shows_trouble or self.follows_trouble
        if not _RESTART.search(text):
            run.watchdog.take_over(self.watchdog, speaker, text)
        return run


def _latest(runs: list[_Run]) -> _Run:
    return max(reversed(runs), key=lambda run: (run.shows_trouble, run.is_known))


def facts_of(readers: list[JobReader]) -> list[RankFacts]:
    """What the files of all these readers say together. It leaves the readers as they are."""
    runs = [run for reader in readers for run in reader.runs]
    found = [facts for reader in readers for facts in reader.found]
    found += [facts for run in runs for facts in run.crashes.facts()]
    found += watchdog_facts([run.watchdog for run in runs]) + nccl_facts([run.nccl for run in runs])
    found += [
        RankFacts([run.source], signs=[Sign("hidden-lines")], is_process=False) for run in runs if run.hides_ranks
    ]
    return found + ras.read_reports([report for reader in readers for report in reader.ras_reports])


def _batches(file: BinaryIO) -> Iterator[str]:
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    try:
        while batch := text.read(_BATCH) + text.readline(_BATCH):
            yield batch
    finally:
        text.detach()
