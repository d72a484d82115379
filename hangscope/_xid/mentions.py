"""Lines that speak of an Xid in a form that the driver does not print: retyped, in prose, or from a monitor."""

import re
from dataclasses import dataclass
from pathlib import Path

from hangscope._xid.stamps import has_stamp

# Realtek's driver prints a chip's XID just before its IRQ.
_MENTION = re.compile(
    r"(?<![a-z])xids?(?:[ _-]?(?:errors?|code|event))?[\s:=#_(\"'|,-]{0,6}([1-9]\d?|1\d\d)(?![\da-z]|[.:]\d|, IRQ)",
    re.IGNORECASE,
)


@dataclass
class Mention:
    code: int
    line: int
    file: Path | None
    is_record: bool  # whether it has a time, as a line of a log does and prose does not
    count: int = 0


class Mentions:
    """The first of each code."""

    def __init__(self) -> None:
        self.by_code: dict[int, Mention] = {}

    def feed(self, line: str, number: int, file: Path | None) -> None:
        for code in dict.fromkeys(map(int, _MENTION.findall(line))):
            mention = self.by_code.setdefault(code, Mention(code, number, file, is_record=False))
            mention.is_record |= has_stamp(line)
            mention.count += 1
