"""The rank in a file's name. A Flight Recorder dump or a stack has it nowhere else."""

import re
from pathlib import PurePath

from hangscope._read.job.facts import MAX_RANKS

_RANK = re.compile(r"(?<!local)(?<!local[_-])(?<!node[_-])rank[ _=.-]?(\d{1,7})(?!\d)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,7})(?:\.[A-Za-z][\w-]*)*$")
_OTHER_NUMBER = re.compile(r"(?:pid|proc(?:ess)?|node|host|slurm|job|capture)[_-]?$", re.IGNORECASE)
_TIME = re.compile(r"[_.-]?(?:\d{8,}|\d{4}-\d\d-\d\d)(?:[T_-]\d\d[:_-]?\d\d[:_-]?\d\d)?")
_IN_BUNDLE = re.compile(r":snapshots/[^/]*$")


def stated_rank(source: str) -> int | None:
    """Only where the file or its folder says "rank"."""
    if _IN_BUNDLE.search(source):
        return None
    for part in reversed(PurePath(source).parts[-2:]):
        if found := _RANK.findall(part):
            return _plausible(found[-1])
    return None


def numbered_rank(source: str, pid: int | None = None) -> int | None:
    """Also a number that ends the name, or that is the folder's name, unless it is the pid."""
    if (stated := stated_rank(source)) is not None:
        return stated
    path = PurePath(source)
    name = _TIME.sub("", path.name)
    found = _LAST_NUMBER.search(name)
    if found and int(found[1]) != pid and not _OTHER_NUMBER.search(name[: found.start()]):
        return _plausible(found[1])
    folder = path.parent.name
    return _plausible(folder) if re.fullmatch(r"\d{1,7}", folder) and int(folder) != pid else None


def _plausible(digits: str) -> int | None:
    return int(digits) if int(digits) < MAX_RANKS else None
