"""Python stacks, from py-spy (text and JSON) and faulthandler."""

import re
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._read.job.facts import Frame, RankFacts, Stack
from hangscope._read.job.names import numbered_rank
from hangscope._read.job.prefixes import Speaker

_MOST_FRAMES = 200
_PROCESS = re.compile(r"\s*Process (\d{1,9}): ")
_PY_SPY_THREAD = re.compile(r'\s*Thread (?:0x)?[0-9A-Fa-f]+ \((?:idle|active|active\+gil)\)(?:: "(.*)")?$')
_PY_SPY_FRAME = re.compile(r"\s*(\S.{0,400}?) \(([^()]{1,600}?)(?::(\d{1,9}))?\)$")
_FAULTHANDLER_THREAD = re.compile(
    r"\s*(?:(?:Current thread|Thread) (0x[0-9a-fA-F]+)(?: \[(.*)\])?|Stack) \(most recent call first\):"
)
_FAULTHANDLER_FRAME = re.compile(r'\s*File "(.{1,600})", line (\d{1,9}|\?\?\?) in (.{1,400})$')
# Such as "=== rank 3 (node1) ===" or "Stack of rank 3:", and not "rank 3 loaded its shard".
_HEADING = re.compile(
    r"\W{0,40}(?:[\w./-]{1,80}[ /]){0,4}?(?:global.)?rank[ _=:#]{0,2}(\d{1,6})\b(?:.{0,80}[-=#*:)\]<])?$", re.IGNORECASE
)
# Processes that stand beside the ranks, and are none.
_HELPERS = re.compile(
    r"torch/utils/data/_utils/worker\.py _worker_loop|multiprocessing/resource_tracker\.py main"
    r"|torch/_inductor/compile_worker/__main__\.py"
)
_LAUNCHERS = re.compile(
    r"torch/distributed/elastic/(?:agent|multiprocessing/api)|torch/multiprocessing/spawn\.py (?:\w+\.)?join"
)
_POLLING = re.compile(r"selectors\.py|multiprocessing/connection\.py")
_SOURCE_FILE = re.compile(r"\.(?:py[xc]?|so|c|cc|cpp|cu|h|hpp|rs)\b|^<")


@dataclass
class _Thread:
    name: str | None
    is_py_spy: bool
    frames: list[Frame] = field(default_factory=list)


@dataclass
class _Process:
    speaker: Speaker
    rank: int | None = None
    pid: int | None = None
    threads: dict[object, _Thread] = field(default_factory=dict)
    current: _Thread | None = None


class StackReader:
    """A file may hold several processes, one after another or interleaved under prefixes."""

    def __init__(self) -> None:
        self._processes: list[_Process] = []
        self._open: dict[Speaker, _Process] = {}
        self._headings: dict[Speaker, int] = {}

    def read(self, speaker: Speaker, text: str) -> bool:
        """Whether the line was part of a stack."""
        if found := _FAULTHANDLER_FRAME.match(text):
            process = self._process(speaker)
            thread = process.current or self._start_thread(speaker, None, _Thread(None, is_py_spy=False))
            thread.frames.append(Frame(found[3], found[1], int(found[2]) if found[2].isdecimal() else None))
        elif found := _PY_SPY_THREAD.match(text):
            self._start_thread(speaker, text.split()[1], _Thread(found[1], is_py_spy=True))
        elif found := _FAULTHANDLER_THREAD.match(text):
            self._start_thread(speaker, found[1], _Thread(found[2], is_py_spy=False))
        elif found := _PROCESS.match(text):
            self._open.pop(speaker, None)
            self._process(speaker).pid = int(found[1])
        else:
            return self._read_py_spy_frame(speaker, text) or self._read_heading(speaker, text)
        return True

    def _read_py_spy_frame(self, speaker: Speaker, text: str) -> bool:
        process = self._open.get(speaker)
        if not (process and process.current and process.current.is_py_spy):
            return False
        if not (found := _PY_SPY_FRAME.match(text)) or not _SOURCE_FILE.search(found[2]) or ": " in f"{found[1]} ":
            return False
        process.current.frames.append(Frame(found[1], found[2], int(found[3]) if found[3] else None))
        return True

    def _read_heading(self, speaker: Speaker, text: str) -> bool:
        if len(text) < 200 and "NCCL" not in text and (found := _HEADING.match(text)):
            self._headings[speaker] = int(found[1])
        elif not text.lstrip().startswith(("Python v", "Timeout (", "Fatal Python", "```")):
            self._headings.pop(speaker, None)  # it was a line of the job's own output
        return False

    def _process(self, speaker: Speaker) -> _Process:
        heading = self._headings.pop(speaker, None)
        if heading is not None or speaker not in self._open:
            self._open[speaker] = _Process(speaker, speaker.rank if heading is None else heading, speaker.pid)
            self._processes.append(self._open[speaker])
        return self._open[speaker]

    def _start_thread(self, speaker: Speaker, identity: object, thread: _Thread) -> _Thread:
        """A later dump of a thread replaces the earlier."""
        process = self._process(speaker)
        process.threads[identity] = process.current = thread
        return thread

    def facts(self, source: str) -> list[RankFacts]:
        found = []
        for process in self._processes:
            stacks = [Stack(tuple(each.frames[:_MOST_FRAMES]), each.name) for each in process.threads.values()]
            facts = RankFacts([source], process.rank, process.speaker.host, process.pid)
            facts.stacks = [stack for stack in stacks if stack.frames]
            if local := re.search(r"\d+$", process.speaker.local or ""):
                facts.local_rank = int(local[0])
            if facts.stacks:
                found.append((process.speaker.task, facts))
        tasks = {task for task, _ in found}
        for task, facts in found:
            if facts.rank is None and len(tasks) == len(found) and facts.local_rank is None:
                facts.rank = task
        return _ranks_among([facts for _, facts in found], source)


def is_py_spy_json(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and "frames" in value[0]


def read_py_spy_json(threads: list[dict[str, Any]], source: str) -> list[RankFacts]:
    processes: dict[int | None, RankFacts] = {}
    try:
        for thread in reversed(threads):
            pid = int(thread["pid"]) if "pid" in thread else None
            frames = tuple(
                Frame(str(frame["name"]), str(frame["filename"]), int(frame["line"]) or None)
                for frame in thread["frames"][:_MOST_FRAMES]
            )
            facts = processes.setdefault(pid, RankFacts([source], pid=pid))
            facts.stacks += [Stack(frames, str(thread.get("thread_name") or "") or None)] if frames else []
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError) as error:
        raise HangscopeError("py-spy's JSON is malformed") from error
    return _ranks_among(list(processes.values()), source)


def _is_helper(facts: RankFacts) -> bool:
    """A forked rank has its launcher's frames too, but further out than its own."""
    for stack in facts.stacks:
        places = [f"{frame.file} {frame.function}" for frame in stack.frames]
        if any(map(_HELPERS.search, places)) or _LAUNCHERS.search(next(filterfalse(_POLLING.search, places), "")):
            return True
    return False


def _ranks_among(processes: list[RankFacts], source: str) -> list[RankFacts]:
    found = [facts for facts in processes if not _is_helper(facts)]
    if processes and not found:
        return [RankFacts([source], is_process=False)]
    # Several dumps of one process are that process.
    if len({facts.pid for facts in found}) == 1 and (len(found) == 1 or found[0].pid) and found[-1].rank is None:
        found[-1].rank = numbered_rank(source, found[-1].pid)
        return found[-1:]
    return found
