"""Gives back a log's own lines, after a terminal, an editor or two ranks writing at once have moved their ends."""

import json
import re
from collections.abc import Iterator

DOCKER_LINE = '{"log":'
_MOST_PIECES = 16
_CUT_TIMEOUT = re.compile(r"ProcessGroupNCCL\.cpp:\d+\] \[Rank \d+\](?:\n| W(?![^\n]{0,400}(?:timing|timed) out))")
_RUN_TOGETHER = re.compile(r"(?<=[.\w])(?=\[rank\d{1,6}\]:|\[E[\d :.]{0,40}ProcessGroupNCCL)")
_STARTS_MESSAGE = re.compile(
    r'\[rank\d{1,6}\]:|\[[EWIF][\d ]|NCCL (?:INFO|WARN)|#\d+ |File "|Thread |Traceback|Root Cause|collective #|exitcode'
)


def mended_lines(batch: str) -> Iterator[str]:
    lines = batch.split("\n")
    if _CUT_TIMEOUT.search(batch):
        lines = _unwrapped(lines)
    for line in lines:
        text = _without_docker_json(line) if line.startswith(DOCKER_LINE) else line
        yield from _RUN_TOGETHER.split(text) if text.count("ProcessGroupNCCL.cpp") > 1 else (text,)


def _unwrapped(lines: list[str]) -> list[str]:
    """A break may have eaten a space or split a word, so the watchdog's patterns take any space as optional."""
    messages: list[list[str]] = []
    for line in lines:
        is_open = bool(messages) and "ProcessGroupNCCL.cpp" in messages[-1][0] and len(messages[-1]) < _MOST_PIECES
        if is_open and line and not _STARTS_MESSAGE.search(line):
            messages[-1].append(line)
        else:
            messages.append([line])
    return ["".join(pieces) for pieces in messages]


def _without_docker_json(line: str) -> str:
    """Docker's own log files hold a JSON object for each line."""
    try:
        return str(json.loads(line)["log"])
    except (ValueError, RecursionError):
        return line
