"""Hands each file of a job to the readers that know its format."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from hangscope._errors import HangscopeError
from hangscope._read.job import flight_recorder, ras
from hangscope._read.job.crashes import CrashReader
from hangscope._read.job.facts import MAX_RANKS, Frame, RankFacts, Sign, Stack
from hangscope._read.job.names import numbered_rank
from hangscope._read.job.nccl_log import NcclLogReader, nccl_facts
from hangscope._read.job.prefixes import split_lines
from hangscope._read.job.stacks import StackReader, is_py_spy_json, read_py_spy_json
from hangscope._read.job.watchdog import WatchdogReader, watchdog_facts
from hangscope._snapshot.model import Snapshot

MAX_LOG_BYTES = 2**30
_BATCH = 2**20
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*"|\[\s*\{)')
_DOCKER_LINE = b'{"log":'
# A batch of lines with none of these is the job's own output, and is skipped unparsed.
_HINTS = ("NCCL", "dump signal", " (idle)", " (active", 'File "', "CUDA error", "exitcode", ".py:")
_MAY_MATTER = re.compile(
    r'NCCL|[Rr]ank[ _=:#]|RANK|[Rr]ank\d+\b(?!\]:)|Thread|thread|File "|Traceback|Stack|rror|Exception|Root Cause'
    r"|Process|exitcode|host |collective| from |\)\s*$"
)
_HIDES_RANKS = re.compile(r"\[repeated \d+x across cluster\]")


class JobReader:
    """The logs of a job mean something only together, so there are no facts until all files have been read."""

    def __init__(self) -> None:
        self.found: list[RankFacts] = []
        self.ras_reports: dict[str, str] = {}  # the source of each
        self.watchdog, self.nccl, self.crashes = WatchdogReader(), NcclLogReader(), CrashReader()

    def read(self, file: BinaryIO, source: str) -> bool:
        """Whether the file is of a kind that is read here."""
        start, size = file.read(512), file.seek(0, io.SEEK_END)
        file.seek(0)
        if re.match(rb"\x80[\x02-\x05]", start):
            self._add_dump(flight_recorder.parse_dump(file.read(flight_recorder.MAX_BYTES + 1)), source)
            return True
        if _JSON.match(start) and not start.startswith(_DOCKER_LINE):
            return self._read_json(file, source)
        if b"\0" in start:
            return False
        if size > MAX_LOG_BYTES:
            raise HangscopeError(f"it is past the limit of {MAX_LOG_BYTES >> 20:,} MiB for a log", "Keep its end only.")
        return self._read_log(file, source)

    def _add_dump(self, dump: dict[str, Any], source: str) -> None:
        record = flight_recorder.read_record(dump)
        world_size = flight_recorder.world_size_of(dump)
        self.found.append(RankFacts([source], numbered_rank(source), world_size=world_size, records={"torch": record}))

    def _read_json(self, file: BinaryIO, source: str) -> bool:
        data = file.read(flight_recorder.MAX_BYTES + 1)
        if len(data) > flight_recorder.MAX_BYTES:
            raise HangscopeError(f"it is past the limit of {flight_recorder.MAX_BYTES >> 20} MiB for JSON")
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
        if len(self.ras_reports) > 1:  # the first and the last tell whether anything moved
            self.ras_reports.popitem()
        self.ras_reports[text] = source
        return True

    def _read_log(self, file: BinaryIO, source: str) -> bool:
        stacks, known = StackReader(), False
        ras_lines: list[str] = []
        for batch in _batches(file):
            holds_ras = ras.is_ras_text(batch) or ras.is_ras_json(batch) or 0 < len(ras_lines) < _BATCH
            if not (holds_ras or any(hint in batch for hint in _HINTS)):
                continue
            if _HIDES_RANKS.search(batch):
                self.found.append(RankFacts([source], signs=[Sign("hidden-lines")], is_process=False))
            lines = _without_docker_json(batch.split("\n"))
            for speaker, text in split_lines(lines if holds_ras else filter(_MAY_MATTER.search, lines)):
                ras_lines += [text] if holds_ras else []
                known |= (
                    self.nccl.read(source, speaker, text)
                    or self.watchdog.read(source, speaker, text)
                    or self.crashes.read(source, speaker, text)
                )
                stacks.read(speaker, text)
        found = stacks.facts(source)
        self.found += found
        return (bool(ras_lines) and self._add_ras("\n".join(ras_lines), source)) or known or bool(found)

    def read_snapshot(self, snapshot: Snapshot, source: str) -> RankFacts:
        """What a live capture gathered beside the GPU state. It is outside input: what is malformed is left out."""
        process = _stored(snapshot, "process", dict)
        rank, world_size, gpu = (_natural(process.get(key)) for key in ("rank", "world_size", "local_rank"))
        gpu = None if snapshot.gpu_state == "no-cuda" else gpu
        host = process.get("host_name")
        facts = RankFacts([source], rank, host if isinstance(host, str) else None, snapshot.pid, gpu, world_size)
        for thread in _stored(snapshot, "python_stacks", list):
            frames = tuple(Frame(each["function"] or "?", each["file"], each["line"]) for each in thread["frames"])
            facts.stacks += [Stack(frames, thread["name"])] if frames else []
        for native in snapshot.host_threads:
            frames = tuple(_native_frame(each.function, each.source, each.library) for each in native.frames)
            facts.stacks += [Stack(frames, native.name, is_native=True)] if frames else []
        try:
            if (report := _stored(snapshot, "nccl_ras", str)) and report not in self.ras_reports:
                self._add_ras(report, source)
            if dump := _stored(snapshot, "flight_recorder", dict):
                facts.records["torch"] = flight_recorder.read_record(dump)
                facts.world_size = facts.world_size or flight_recorder.world_size_of(dump)
        except HangscopeError as error:
            snapshot.warn(f"Some of its evidence was left out: {error}.")
        return facts


def facts_of(readers: list[JobReader]) -> list[RankFacts]:
    """What the files of all these readers say together. It leaves the readers as they are."""
    found = [facts for reader in readers for facts in (*reader.found, *reader.crashes.facts())]
    found += watchdog_facts([reader.watchdog for reader in readers])
    found += nccl_facts([reader.nccl for reader in readers])
    if reports := {text: source for reader in readers for text, source in reader.ras_reports.items()}:
        text, source = next(reversed(reports.items()))
        reported = ras.read_ras(text, source)
        found += _without_counts(reported, source) if ras.has_moved(list(reports)) else reported
    return found


def _without_counts(reported: list[RankFacts], source: str) -> list[RankFacts]:
    for facts in reported:
        facts.records.clear()
        facts.signs = [sign for sign in facts.signs if sign.kind in ("dead", "unresponsive", "network")]
    return [*reported, RankFacts([source], signs=[Sign("moving")], is_process=False)]


def _batches(file: BinaryIO) -> Iterator[str]:
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    try:
        while batch := text.read(_BATCH) + text.readline(_BATCH):
            yield batch
    finally:
        text.detach()


def _without_docker_json(lines: Iterable[str]) -> Iterator[str]:
    """Docker's own log files hold a JSON object for each line."""
    for line in lines:
        try:
            yield str(json.loads(line)["log"]) if line.startswith(_DOCKER_LINE.decode()) else line
        except (ValueError, RecursionError):
            yield line


def _stored(snapshot: Snapshot, item: str, kind: type) -> Any:
    entry = snapshot.evidence.get(item)
    value = entry.get("value") if isinstance(entry, dict) else None
    return value if isinstance(value, kind) else kind()


def _natural(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= MAX_RANKS else None


def _native_frame(function: str | None, source: str | None, library: str | None) -> Frame:
    file, _, line = (source or "").rpartition(":")
    if file and re.fullmatch(r"\d{1,9}", line):
        return Frame(function or "??", file, int(line))
    return Frame(function or "??", source or library)
