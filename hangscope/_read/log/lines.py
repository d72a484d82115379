"""Bytes to lines, less what a terminal, a pager or a quoting editor added."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

from hangscope._errors import HangscopeError

MAX_TEXT = 256 * 2**20
MAX_PARSED_TEXT = 7 * 2**20
MAX_RECORDS = 120_000
_BATCH = 2**20

_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\n]{0,200}\x07)")
_PAGER = re.compile(r"-{2,3}Type <(?:RET|return)>[^-]{10,90}-\n?-{1,2}(?: ?([a-z]?) {0,300}\n)?")
_STAMP = re.compile(
    r"^\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-][\d:]{4,5})?\]? ", re.MULTILINE
)
_MARGIN = re.compile(r"^([ \t>]{0,40})\(cuda-gdb\)", re.MULTILINE)
_HINTS = ("cuda-gdb", " 0x0000", ">:\t", ":\t0x", "R1    ", "BlockIdx", "focus", "/*00", "NVRM")


class NotTextError(HangscopeError):
    pass


class Allowance:
    """What is left of the limits, which all files of one capture share."""

    LIMITS = (
        f"the limits are {MAX_TEXT >> 20} MiB of text, "
        f"and {MAX_PARSED_TEXT >> 20} MiB or {MAX_RECORDS:,} lines around cuda-gdb's output"
    )

    def __init__(self) -> None:
        self.text, self.parsed_text, self.records = MAX_TEXT, MAX_PARSED_TEXT, MAX_RECORDS

    @property
    def is_spent(self) -> bool:
        return min(self.text, self.parsed_text, self.records) < 0


def batches(file: BinaryIO, allowance: Allowance) -> Iterator[str]:
    """Whole lines, about a MiB at a time. Long stretches of other programs' output are skipped unparsed."""
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    try:
        first, in_output = True, False
        while not allowance.is_spent and (batch := text.read(_BATCH) + text.readline(_BATCH)):
            if first and batch.count("\0", 0, 4096) + batch.count("\ufffd", 0, 4096) > min(len(batch), 4096) // 8:
                raise NotTextError("it is binary data or UTF-16 text, and a cuda-gdb log must be saved as UTF-8")
            is_short, first = first and len(batch) < _BATCH, False
            allowance.text -= len(batch)
            if is_short or in_output or any(hint in batch for hint in _HINTS):
                allowance.parsed_text -= len(batch)
                in_output = any(hint in batch[-(2**16) :] for hint in _HINTS)
                yield batch
    finally:
        text.detach()


def clean_lines(batch: str) -> list[str]:
    """No blank lines, and no space at the ends of lines."""
    batch = _ESCAPE.sub("", batch).replace("\xa0", " ").replace("\ufeff", "").replace("\0", "")
    batch = _STAMP.sub("", batch)
    margins = Counter(_MARGIN.findall(batch))
    if margins and (margin := margins.most_common(1)[0][0]):
        batch = f"\n{batch}".replace(f"\n{margin}", "\n")
    batch = _PAGER.sub(lambda found: "\n...\n" if found[1] == "q" else "", batch)
    return list(filter(None, map(str.rstrip, batch.split("\n"))))
