"""Filters that put numbers and lists the way a reader wants them. The sentences are in templates/."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

_MOST_RUNS = 6
_WARP = 32
_WIDTH = 100


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    runs = (
        [number for _, number in run]
        for _, run in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    )
    return [(run[0], run[-1]) for run in runs]


def _span(first: int, last: int, between: str = "..") -> str:
    return str(first) if first == last else f"{first}{between}{last}"


def _listed(parts: list[str]) -> str:
    return ", ".join(parts[:_MOST_RUNS]) + (", ..." if len(parts) > _MOST_RUNS else "")


def number_ranges(numbers: Iterable[int]) -> str:
    return _listed([_span(*run) for run in _runs(numbers)])


def cta_ranges(ctas: Iterable[Sequence[int]]) -> str:
    """Such as (0,14..47,0): neighbours are merged along x, then y, then z."""
    boxes = [tuple((at, at) for at in cta) for cta in ctas]
    for axis in range(3):
        lines: dict[tuple[tuple[int, int], ...], list[int]] = {}
        for box in boxes:
            lines.setdefault(box[:axis] + box[axis + 1 :], []).append(box[axis][0])
        boxes = [(*rest[:axis], run, *rest[axis:]) for rest, places in lines.items() for run in _runs(places)]
    return _listed([f"({','.join(_span(*run) for run in box)})" for box in sorted(boxes, key=lambda box: box[::-1])])


def thread_ranges(runs: Iterable[Sequence[int]]) -> str:
    """Such as "lanes 1-31 of warp 0, warps 1-7"."""
    parts = []
    for first, last in runs:
        while first <= last:
            warp, lane = divmod(first, _WARP)
            whole = (last + 1) // _WARP - warp if lane == 0 else 0
            end = first + whole * _WARP - 1 if whole else min(last, warp * _WARP + _WARP - 1)
            lanes = f"lane{'s' * (end > first)} {_span(lane, end % _WARP, '-')} of warp {warp}"
            parts.append(f"warp{'s' * (whole > 1)} {_span(warp, end // _WARP, '-')}" if whole else lanes)
            first = end + 1
    return _listed(parts)


def dimensions(size: Sequence[int]) -> str:
    return f"({','.join(map(str, size))})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_name(demangled: str) -> str:
    """Without its parameters, and with long template arguments folded. The JSON has the whole name."""
    name, depth = demangled.removeprefix("void ").replace("(anonymous namespace)::", ""), 0
    for index, character in enumerate(name):
        depth += (character == "<") - (character == ">")
        if character == "(" and index and not depth:
            name = name[:index]
            break
    return name if len(name) <= 120 else f"{name.partition('<')[0][:160]}{'<...>' * ('<' in name)}"


def value(number: int | None) -> str:
    return "unknown" if number is None else str(number) if abs(number) < 2**24 else hex(number)


def alike(threads: list[dict[str, Any]], with_cuda_only: bool) -> list[list[dict[str, Any]]]:
    """Host threads with the same stack together, those in CUDA calls first."""
    groups: dict[object, list[dict[str, Any]]] = {}
    for thread in sorted(threads, key=lambda thread: not thread["cuda_call"]):
        if thread["cuda_call"] or not with_cuda_only:
            groups.setdefault((thread["state"], *(frame["function"] for frame in thread["frames"])), []).append(thread)
    return list(groups.values())[:12]


FILTERS: dict[str, Any] = {
    "alike": alike,
    "item": lambda evidence, name, default: evidence.get(name, {}).get("value") or default,
    "lines": lambda text, indent=0: textwrap.wrap(
        text, _WIDTH - indent, break_long_words=False, break_on_hyphens=False
    ),
    "pick": lambda indices, items: [items[index] for index in indices],
    "ctas": cta_ranges,
    "numbers": number_ranges,
    "threads": thread_ranges,
    "dimensions": dimensions,
    "counted": counted,
    "short_name": short_name,
    "value": value,
    "volume": lambda size: size[0] * size[1] * size[2],
}
