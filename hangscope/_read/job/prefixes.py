"""Parts a log's lines from what launchers put in front of them, and keeps the ranks' interleaved output apart."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|\[\d{1,2}m(?=\(|\s|$)")
_TIME = r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-][\d:]{4,5})?"
# A group's name says what the prefix tells. Those with none only get in the way.
_PREFIX = re.compile(
    "|".join(
        (
            r" ?\[rank(?P<rank>\d{1,6})\]: ?",  # PyTorch
            r" ?\[\d{1,6},(?P<mpi>\d{1,6})\]<std(?:out|err)>: ?",  # mpirun --tag-output
            r" ?\[(?P<local>[A-Za-z_]{1,30}\d{1,6})\]:",  # torchrun --tee
            r" {0,6}(?P<task>\d{1,6}):(?: |$|(?=\[))",  # srun --label
            r" ?\([\w.:<> -]{1,80} pid=(?P<pid>\d{1,9})(?:, ip=(?P<ip>[\w.:]{1,50}))?\) ?",  # Ray, vLLM
            r"\[pod/(?P<pod>[\w.-]{1,253})/[\w.-]{1,63}\] ?",  # kubectl logs --prefix
            r"(?P<service>[A-Za-z][\w.@-]{0,120}) {1,80}\| ?",  # docker compose
            r"(?P<node>(?!Thread|Process|Rank|rank)[A-Za-z][\w.-]{0,62}\d): ",  # pdsh
            rf"\[?{_TIME}\]? (?:std(?:out|err) [FP] )?",  # --timestamps, and a container runtime's own files
            r"\[\d{1,9}\] (?=\[)| {0,6}\d{1,9}\t|> ?",  # line numbers, and quoting
        )
    )
)
_MOST_PREFIXES = 6
_LONGEST_LINE = 4000


class Speaker(NamedTuple):
    """What a line's prefixes say of the process that wrote it."""

    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    task: int | None = None  # the launcher's own number: the rank, unless each task starts several
    local: str | None = None

    @property
    def stream(self) -> "Speaker":
        """PyTorch puts the rank on only some of a process's lines."""
        return self._replace(rank=None)


Line = tuple[Speaker, str]
_NOBODY = Speaker()


def split_lines(lines: Iterable[str]) -> Iterator[Line]:
    for line in lines:
        text = _ESCAPE.sub("", line[-_LONGEST_LINE:]).replace("\xa0", " ").rstrip()
        speaker, at = _NOBODY, 0
        for _ in range(_MOST_PREFIXES):
            if not (found := _PREFIX.match(text, at)):
                break
            at = found.end()
            if found.lastgroup:
                speaker = _with_prefix(speaker, found[0])
        if at < len(text):
            yield speaker, text[at:]


@lru_cache(maxsize=2**16)
def _with_prefix(speaker: Speaker, prefix: str) -> Speaker:
    found = _PREFIX.match(f"{prefix}[")
    if not found:
        return speaker
    if found["rank"]:
        return speaker._replace(rank=int(found["rank"]))
    if task := found["task"] or found["mpi"]:
        return speaker._replace(task=int(task))
    if found["pid"]:
        return speaker._replace(pid=int(found["pid"]), host=found["ip"] or speaker.host)
    if found["local"]:
        return speaker._replace(local=found["local"])
    return speaker._replace(host=found["pod"] or found["service"] or found["node"])
