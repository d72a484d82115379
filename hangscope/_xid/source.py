"""Gets a kernel log's lines from a file, a stream or this machine."""

import bz2
import gzip
import io
import lzma
import os
import re
import subprocess
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from threading import Timer
from typing import IO, Any

import zstandard

from hangscope._errors import HangscopeError
from hangscope._xid.messages import Scanner
from hangscope._xid.selection import select
from hangscope._xid.zstd import open_zstd

LONGEST_LINE = 1 << 16
_POLL_SECONDS = 0.2
_SNIFFED_LINES = 8
# A crash leaves a run of NULs in a good log. Several, or one beside undecodable bytes, mean binary data or UTF-16.
_NOT_TEXT = re.compile(r"(?:[^\0]\0{1,15}){3}|\ufffd[^\0]{0,80}\0{1,15}[^\0]")
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh91AY&SY": bz2.open,
    b"\x28\xb5\x2f\xfd": open_zstd,
}
# Each takes --follow. Plain dmesg is for BusyBox's.
_LOG_COMMANDS = (
    ("dmesg", "--time-format=iso"),
    ("dmesg",),
    ("journalctl", "--dmesg", "--quiet", "--no-pager", "--no-tail", "--output=short-iso-precise"),
)


@contextmanager
def _open_log(file: Path | int) -> Iterator[IO[str]]:
    """Unpacks a rotated log as it is read."""
    name = file if isinstance(file, Path) else "stdin"
    try:
        with open(file, "rb", closefd=isinstance(file, Path)) as raw:
            start = raw.peek(16)
            unpack = next((unpack for magic, unpack in _UNPACKERS.items() if start.startswith(magic)), None)
            with io.TextIOWrapper(unpack(raw) if unpack else raw, encoding="utf-8-sig", errors="replace") as stream:
                yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstandard.ZstdError) as error:
        raise HangscopeError(f"cannot read all of {name}: it is cut short or corrupt ({error})") from error
    except OSError as error:
        raise HangscopeError(f"cannot read {name}: {error.strerror or error}") from error


def stream_lines(stream: IO[str], name: str) -> Iterator[str]:
    """Lines with their ends. A very long one comes in pieces."""
    for index, line in enumerate(iter(lambda: stream.readline(LONGEST_LINE), "")):
        if index < _SNIFFED_LINES and _NOT_TEXT.search(line):
            raise HangscopeError(
                f"{name} is not UTF-8 text: it is binary or UTF-16",
                "Convert it first, with journalctl --file or iconv -f UTF-16.",
            )
        yield line


def file_lines(path: Path) -> Iterator[str]:
    if path.is_char_device() and not path.samefile(os.devnull):
        raise HangscopeError(f"{path} is a device, which never ends", "Save the log to a file, or pipe dmesg in.")
    with _open_log(path) as stream:
        yield from stream_lines(stream, str(path))


def stdin_lines() -> Iterator[str]:
    with _open_log(0) as stream:
        yield from stream_lines(stream, "stdin")


def as_far_as_readable(lines: Iterable[str], failures: list[HangscopeError]) -> Iterator[str]:
    """A damaged file must not hide the faults that come before the damage, or those in other files."""
    try:
        yield from lines
    except HangscopeError as error:
        failures.append(error)


def growing_file_lines(path: Path) -> Iterator[str]:
    """Like `tail -F`, from the first line: waits at the end, and starts again when the file is rotated."""
    while True:
        with _open_log(path) as stream:
            partial, rotated = "", False
            while not rotated:
                # Asked before reading, so that the old file's last lines are not lost.
                rotated = _was_rotated(path, stream)
                for piece in stream_lines(stream, str(path)):
                    partial += piece
                    if partial.endswith("\n") or len(partial) >= LONGEST_LINE:
                        yield partial
                        partial = ""
                time.sleep(_POLL_SECONDS)
            if partial:
                yield partial + "\n"


def _was_rotated(path: Path, stream: IO[str]) -> bool:
    try:
        named = path.stat()
    except FileNotFoundError:
        return False
    position = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
    return not os.path.samestat(named, os.fstat(stream.fileno())) or named.st_size < position


@contextmanager
def machine_lines(*, follow: bool = False, deadline: float | None = None) -> Iterator[Iterator[str]]:
    """The lines of the first command that shows this machine's kernel log."""
    reasons: dict[str, str] = {}
    ends_at = None if deadline is None else time.monotonic() + deadline
    for command in _LOG_COMMANDS:
        try:
            child = subprocess.Popen(
                [*command, *(["--follow"] if follow else [])],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            reasons[command[0]] = f"{command[0]}: {error.strerror}"
            continue
        with child, _killed_by(child, ends_at):
            assert child.stdout and child.stderr
            first = child.stdout.readline(LONGEST_LINE)
            if "Starting gVisor" in first:
                reasons[command[0]] = f"{command[0]} shows the sandbox's own log"
            elif first and not first.startswith("-- No entries"):
                yield chain([first], child.stdout, _check_finished(child, command[0]))
                return
            else:
                child.kill()
                reasons[command[0]] = child.stderr.readline().strip() or f"{command[0]} shows nothing"
    raise HangscopeError(
        f"this machine's kernel log is not visible ({'; '.join(reasons.values())})",
        "Containers and unprivileged users do not see it. On the host, save `sudo dmesg --time-format=iso` to a file.",
    )


def _check_finished(child: "subprocess.Popen[str]", name: str) -> Iterator[str]:
    """Part of a log must not pass for all of it."""
    if child.wait():
        raise HangscopeError(f"{name} stopped before the end of the kernel log")
    yield from ()


@contextmanager
def _killed_by(child: "subprocess.Popen[str]", ends_at: float | None) -> Iterator[None]:
    timer = Timer(0 if ends_at is None else ends_at - time.monotonic(), child.kill)
    timer.daemon = True
    if ends_at is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        child.kill()


def excerpt(lines: Iterable[str]) -> str:
    """The messages that can explain a hang, one a line, in a form that reads back the same."""
    messages, left_out = select(Scanner().scan(lines), most_faults=2000, most_others=400)
    kept = [f"{message.prefix}{message.text}\n" for message in messages]
    if left_out:
        kept.append(f"... {left_out} more messages from the middle of the log were left out\n")
    return "".join(kept)


def salvage_log(path: Path) -> tuple[str, HangscopeError | None]:
    """With what stopped the reading, if anything did. That is raised if no message came before it."""
    failures: list[HangscopeError] = []
    log = excerpt(as_far_as_readable(stdin_lines() if path == Path("-") else file_lines(path), failures))
    if failures and not log:
        raise failures[0]
    return log, next(iter(failures), None)


def read_machine_log(deadline: float) -> str:
    with machine_lines(deadline=deadline) as lines:
        return excerpt(lines)
