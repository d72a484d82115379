"""The names that logrotate gives to the earlier parts of one log."""

import re
from collections.abc import Iterable
from pathlib import Path

_PART = re.compile(
    r"(?P<log>.+?)(?:\.(?P<number>\d{1,3})|-(?P<date>\d{8}|\d{10}|\d{4}-\d\d-\d\d))?(?:\.(?:gz|xz|bz2|zst))?", re.DOTALL
)


def whole_log(path: Path) -> str:
    """kern.log, for kern.log.2.gz as well."""
    part = _PART.fullmatch(str(path))
    return part["log"] if part else str(path)


def oldest_first(paths: Iterable[Path]) -> list[Path]:
    """Different logs stay in the order given."""
    logs: dict[str, list[Path]] = {}
    for path in dict.fromkeys(paths):
        logs.setdefault(whole_log(path), []).append(path)
    return [path for parts in logs.values() for path in sorted(parts, key=_age)]


def _age(path: Path) -> tuple[int, str]:
    part = _PART.fullmatch(str(path))
    if part and part["number"]:
        return -1 - int(part["number"]), ""
    return (-1, part["date"]) if part and part["date"] else (0, "")
