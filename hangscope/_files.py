"""Writes files that are whole or absent, and private to their owner."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hangscope._errors import HangscopeError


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


def refuse_to_overwrite(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """An input may be a folder, which stands for all that is in it."""
    existing = [output for output in outputs if output and output.exists()]
    for path in (path for path in inputs if existing and path and path.exists()):
        for output in existing:
            if any(map(output.samefile, (path, *filter(Path.exists, path.rglob("*"))))):
                raise HangscopeError(f"{output} is an input: writing to it would destroy it")
