"""Writes files that are whole or absent, private to their owner, and that destroy no earlier capture."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from hangscope._errors import HangscopeError

_LONGEST_STEM = 200  # bytes, which leaves room for a number within a file name's 255


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Whatever was at `path` stays until the new content is on disk."""
    if path.exists() and not path.is_file():
        raise HangscopeError(f"cannot write {path}: it is not a regular file")
    try:
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".hangscope-")
        try:
            with os.fdopen(descriptor, "wb") as stream:
                yield stream
                stream.flush()
                os.fsync(descriptor)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        raise HangscopeError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def keeping_earlier(path: Path, say: Callable[[str], None]) -> Iterator[None]:
    """Moves what is at `path` aside for the block that writes there, and back if the block writes nothing."""
    if not path.is_file() or not path.stat().st_size:  # an empty file is a script's placeholder
        yield
        return
    aside = _move_aside(path)
    try:
        yield
    finally:
        if path.exists():
            say(f"{path} already existed, and the earlier file is now {aside}")
        else:
            aside.replace(path)


def _move_aside(path: Path) -> Path:
    try:
        aside = _claim_name_beside(path)
        try:
            return path.replace(aside)
        except OSError:
            aside.unlink()
            raise
    except OSError as error:
        raise HangscopeError(f"cannot write {path}: {error.strerror}") from error


def _claim_name_beside(path: Path) -> Path:
    """hang.tar.gz gives hang.earlier-1.tar.gz, which the same programs open."""
    suffix = ".tar.gz" if path.name.endswith(".tar.gz") else path.suffix
    stem = os.fsdecode(os.fsencode(path.name.removesuffix(suffix))[:_LONGEST_STEM])
    numbers = count(1)
    while True:
        aside = path.with_name(f"{stem}.earlier-{next(numbers)}{suffix}")
        with suppress(FileExistsError):
            aside.touch(0o600, exist_ok=False)
            return aside


@contextmanager
def unused_path(folder: Path, stem: str, suffix: str = "", *, is_folder: bool = False) -> Iterator[Path]:
    """Made empty at once, so that a command in the same second takes the next name. Removed if it stays empty."""
    for number in count(1):
        path = folder / (f"{stem}.{number}{suffix}" if number > 1 else f"{stem}{suffix}")
        try:
            if is_folder:
                path.mkdir(0o700)
            else:
                path.touch(0o600, exist_ok=False)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise HangscopeError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield path
    finally:
        with suppress(OSError):
            if is_folder:
                path.rmdir()
            elif not path.stat().st_size:
                path.unlink()


def refuse_to_overwrite(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """An input may be a folder, which stands for all that is in it."""
    existing = [output for output in outputs if output and output.exists()]
    for path in (path for path in inputs if existing and path and path.exists()):
        for output in existing:
            if any(map(output.samefile, (path, *filter(Path.exists, path.rglob("*"))))):
                raise HangscopeError(f"{output} is an input: writing to it would destroy it")
