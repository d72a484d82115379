"""Gives back a log's own lines, after a terminal, an editor or two ranks writing at once have moved their ends."""

import json
import re
from collections.abc import Iterator

DOCKER_LINE = '{"log":'
# The watchdog's main messages are all longer than this.
_WIDEST_WRAP = 200
_RUN_TOGETHER = re.compile(r"(?<=[.\w])(?=\[rank\d{1,6}\]:|\[E[\d :.]{0,40}ProcessGroupNCCL)")
_STARTS_MESSAGE = re.compile(r"\[rank\d{1,6}\]:|\[[EWIF][\d ]|NCCL (?:INFO|WARN)|^\s*(?:#\d|File \"|Thread |- )")


def mended_lines(batch: str) -> Iterator[str]:
    lines = batch.split("\n")
    if "WorkNCCL" in batch and (width := max(map(len, lines))) <= _WIDEST_WRAP:
        lines = _unwrapped(lines, width)
    for line in lines:
        text = _without_docker_json(line) if line.startswith(DOCKER_LINE) else line
        yield from _RUN_TOGETHER.split(text) if text.count("ProcessGroupNCCL.cpp") > 1 else (text,)


def _unwrapped(lines: list[str], width: int) -> list[str]:
    """A terminal breaks every long line at its width, and an editor between words."""
    is_terminal = sum(len(line) >= width - 1 for line in lines) > sum(map(bool, lines)) * 0.4
    messages: list[list[str]] = []
    for before, line in zip(["", *lines], lines, strict=False):
        continues = len(before) >= width - 1 if is_terminal else not _STARTS_MESSAGE.search(line)
        if continues and line and before:
            messages[-1].append(line)
        else:
            messages.append([line])
    return ["".join(part.ljust(width) for part in parts) if is_terminal else " ".join(parts) for parts in messages]


def _without_docker_json(line: str) -> str:
    """Docker's own log files hold a JSON object for each line."""
    try:
        return str(json.loads(line)["log"])
    except (ValueError, RecursionError):
        return line
