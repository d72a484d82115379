"""What a text file is, by the words that only one kind of file has."""

import re
from typing import BinaryIO, NamedTuple

from hangscope._errors import HangscopeError

_SESSION_MARKS = (b"(cuda-gdb)", b"BlockIdx", b"CUDA focus", b"Dump of assembler code", b") cuda-gdb")
_LAUNCH_MARK = b"<<<("  # hangscope's report has it too
_WATCHDOG_MARK = b"WorkNCCL("
_REPORT_MARKS = (
    b"A CTA is a thread block, named here by its blockIdx",
    b"What this capture cannot show:",
    b"Ranks by stack, outermost call first:",
)
_PAGE = re.compile(rb"<!doctype html>.{0,500}<title>hangscope: ", re.DOTALL | re.IGNORECASE)
_JSON_REPORT = re.compile(rb'\{\s*"schema": ?\d+,\s*"findings": ')
_SEARCHED_BYTES = 2**28


class Marks(NamedTuple):
    is_session: bool  # of cuda-gdb
    has_watchdog: bool  # a timeout of PyTorch's
    has_report: bool  # hangscope's own, which `run` writes into its job's log


def own_report(form: str) -> HangscopeError:
    return HangscopeError(
        f"it is hangscope's own report, as {form}, and no capture",
        "Give the snapshot, core, bundle or log that the report was made from.",
    )


def marks_in(file: BinaryIO) -> Marks:
    """Raises for the page and the JSON report, in which nothing else can be."""
    start = file.read(1024)
    file.seek(0)
    if _PAGE.match(start):
        raise own_report("a page for a browser")
    if _JSON_REPORT.match(start):
        raise own_report("JSON")
    found: set[bytes] = set()
    is_pickle = start.startswith(b"\x80")
    while not is_pickle and file.tell() < _SEARCHED_BYTES and (block := file.read(2**20) + file.readline(2**12)):
        found.update(mark for mark in (*_SESSION_MARKS, _LAUNCH_MARK, _WATCHDOG_MARK, *_REPORT_MARKS) if mark in block)
    file.seek(0)
    has_report = not found.isdisjoint(_REPORT_MARKS)
    is_session = not found.isdisjoint(_SESSION_MARKS) or (_LAUNCH_MARK in found and not has_report)
    return Marks(is_session, _WATCHDOG_MARK in found, has_report)
