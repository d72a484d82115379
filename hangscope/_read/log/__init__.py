"""A Snapshot from text that cuda-gdb printed. docs/analyze.md says what is read and what is left out."""

from collections.abc import Iterable
from typing import BinaryIO

from hangscope._errors import HangscopeError
from hangscope._read.log.archive import text_members
from hangscope._read.log.assemble import assemble
from hangscope._read.log.lines import Allowance, NotTextError
from hangscope._read.log.reader import Reader
from hangscope._snapshot.model import Snapshot

__all__ = ["read_log", "read_log_archive"]


def read_log(texts: Iterable[BinaryIO]) -> Snapshot:
    """The files count as one capture, in any order."""
    allowance = Allowance()
    return _combine([Reader(text, allowance) for text in texts], allowance, [])


def read_log_archive(file: BinaryIO) -> Snapshot:
    """An uncompressed tar of logs. Members that are not text are passed over."""
    allowance = Allowance()
    readers: list[Reader] = []
    warnings: list[str] = []
    for name, member in text_members(file, warnings.append):
        try:
            readers.append(Reader(member, allowance))
        except NotTextError as error:
            warnings.append(f"The archive's {name[:200]} was passed over: {error}.")
    return _combine(readers, allowance, warnings[-10:])


def _combine(readers: list[Reader], allowance: Allowance, warnings: list[str]) -> Snapshot:
    sittings = [reader.sitting for reader in sorted(readers, key=lambda reader: reader.digest)]
    if not any(sitting.shows_something for sitting in sittings):
        raise _nothing_found(readers, allowance, warnings)
    snapshot = assemble(sittings)
    if allowance.is_spent:
        warnings.append(f"Only the start of the log was read: {allowance.LIMITS}.")
        for grid in snapshot.grids:
            grid.complete = False
    for warning in warnings:
        snapshot.warn(warning)
    return snapshot


def _nothing_found(readers: list[Reader], allowance: Allowance, warnings: list[str]) -> HangscopeError:
    if allowance.is_spent:
        return HangscopeError(
            f"no cuda-gdb output was found in the part that was read: {allowance.LIMITS}",
            "Cut the log down to the cuda-gdb session.",
        )
    if any(reader.sitting.code.dumped for reader in readers):
        return HangscopeError("it is a SASS listing with no GPU state; `hangscope scan` lists its spin loops")
    if any(reader.looks_like_kernel_log for reader in readers):
        return HangscopeError("it is a kernel log, not cuda-gdb output; `hangscope xid` reads it")
    return HangscopeError(
        "it holds no cuda-gdb output: no table, disassembly, registers or backtrace",
        warnings[-1] if warnings else "`hangscope script` prints a cuda-gdb script that collects them.",
    )
