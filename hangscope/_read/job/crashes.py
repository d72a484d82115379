"""Lines of a job's log that show a rank failing for a reason of its own."""

import re

from hangscope._read.job.facts import Frame, RankFacts, Sign
from hangscope._read.job.names import stated_rank
from hangscope._read.job.prefixes import Speaker

_MOST_FRAMES = 200
_TRACEBACK_FRAME = re.compile(r'\s*File "(.{1,600})", line (\d{1,9}), in (.{1,400})$')
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]{0,200}(?:Error|Exception)\b(?::|$)")
_GPU_ERROR = re.compile(
    r"CUDA error: (?:an illegal|unspecified launch|uncorrectable|misaligned|device-side assert|the launch timed out"
    r"|hardware stack|invalid program counter|Invalid access of peer GPU)[^\n]{0,80}"
)
# What a rank raises because another has failed, or because its launcher ends it.
_CONSEQUENCE = re.compile(
    r"NCCL|gloo|Dist\w+Error|Connection (?:closed|reset)|Broken pipe|time[d ]*out|SignalException|ChildFailedError"
    r"|TCPStore|c10d|monitoredBarrier",
    re.IGNORECASE,
)
_LET_DOWN = re.compile(r"gloo.*(?:Connection (?:closed|reset) by peer|Timed out waiting|Read error)")
_SUMMARY_FIELD = re.compile(r"\s*(host|rank|exitcode)\s*: (-?[\w.-]{1,253})")
# The watchdog aborts the victims, and the launcher terminates the rest.
_OWN_SIGNALS = {"-9": "SIGKILL", "-11": "SIGSEGV", "-7": "SIGBUS", "-4": "SIGILL", "-8": "SIGFPE"}


class CrashReader:
    def __init__(self) -> None:
        self._tracebacks: dict[tuple[str, Speaker], list[Frame]] = {}
        self._summaries: dict[tuple[str, Speaker], dict[str, str]] = {}
        self._found: dict[tuple[int, str], RankFacts] = {}

    def read(self, source: str, speaker: Speaker, text: str) -> bool:
        if "Root Cause (first observed failure)" in text:
            self._summaries[source, speaker] = {}
        elif (source, speaker) in self._summaries and (found := _SUMMARY_FIELD.match(text)):
            return self._read_summary(source, speaker, found[1], found[2])
        elif text.endswith("Traceback (most recent call last):"):
            self._tracebacks[source, speaker] = []
        elif (source, speaker) in self._tracebacks and (found := _TRACEBACK_FRAME.match(text)):
            self._tracebacks[source, speaker].append(Frame(found[3], found[1], int(found[2])))
        elif "CUDA error" in text or (source, speaker) in self._tracebacks:
            return self._read_error(source, speaker, text)
        return False

    def _read_error(self, source: str, speaker: Speaker, text: str) -> bool:
        gpu_error = _GPU_ERROR.search(text)
        if not (gpu_error or _EXCEPTION.match(text)):
            return False
        frames = tuple(reversed(self._tracebacks.pop((source, speaker), [])[-_MOST_FRAMES:]))
        rank = stated_rank(source) if speaker.rank is None else speaker.rank
        # PyTorch puts the rank before a traceback only where nothing caught the exception.
        is_own = speaker.rank is not None and not _CONSEQUENCE.search(text)
        if rank is None or not (gpu_error or is_own or _LET_DOWN.search(text)):
            return False
        sign = Sign("crashed" if is_own else "let-down", text[:300], frames)
        sign = Sign("gpu-error", gpu_error[0], frames) if gpu_error else sign
        self._found.setdefault((rank, sign.kind), RankFacts([source], rank, speaker.host, speaker.pid, signs=[sign]))
        return True

    def _read_summary(self, source: str, speaker: Speaker, name: str, value: str) -> bool:
        summary = self._summaries[source, speaker]
        summary[name] = value
        if name != "exitcode":
            return False
        del self._summaries[source, speaker]
        if value not in _OWN_SIGNALS or not re.fullmatch(r"\d{1,6}", summary.get("rank", "")):
            return False
        rank, sign = int(summary["rank"]), Sign("dead", f"torchrun saw it end first, by {_OWN_SIGNALS[value]}")
        self._found[rank, sign.kind] = RankFacts([source], rank, summary.get("host"), signs=[sign])
        return True

    def facts(self) -> list[RankFacts]:
        return list(self._found.values())
