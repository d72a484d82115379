"""Template filters for what a newcomer cannot be expected to know, and for lists that must not be cut short."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

_BANK_WORD = re.compile(r"c\[0x0\]\[(0x[0-9a-f]+)\]")


def naming_parameters(expression: str, kernel: dict[str, Any]) -> str:
    """Says that c[0x0][0x3fc] is a kernel parameter. The start of that bank holds the driver's words, which are not."""
    offsets = [int(offset, 16) for offset in _BANK_WORD.findall(expression)]
    if not offsets:
        return expression
    from hangscope._sass.abi import parameters_offset

    target = re.match(r"sm_(\d{2,3})", kernel["target"] or "")
    if not target or min(offsets) < parameters_offset(int(target[1])):
        return f"{expression}, where c[0x0] holds the launch's settings and kernel parameters"
    if _BANK_WORD.fullmatch(expression):
        return f"a kernel parameter, {expression}"
    return f"{expression}, where c[0x0] holds the kernel parameters"


def lane_ranges(lanes: Sequence[int]) -> str:
    """Such as 0,2-31."""
    runs = ([lane for _, lane in run] for _, run in groupby(enumerate(lanes), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


FILTERS = {"lane_ranges": lane_ranges, "naming_parameters": naming_parameters}
