"""The user's own files in a bundle."""

import gzip
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._snapshot.bundle_format import MAX_MEMBER_BYTES

_LONGEST_NAME = 60
_MOST_NULS = 0.001  # nvidia-bug-report's text has a few


@dataclass
class Included:
    name: str
    data: bytes
    text: str | None  # unpacked; None if it is no text


def read_included(path: Path) -> Included:
    if not path.is_file():
        raise HangscopeError(
            f"cannot include {path}: {'it is not a regular file' if path.exists() else 'no such file'}"
        )
    with path.open("rb") as file:
        data = unpacked = file.read(MAX_MEMBER_BYTES + 1)
    if data.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(path) as stream:
                unpacked = stream.read(MAX_MEMBER_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise HangscopeError(f"cannot include {path}: it is cut short or corrupt ({error})") from error
    if max(len(data), len(unpacked)) > MAX_MEMBER_BYTES:
        raise HangscopeError(f"cannot include {path}: it is past the limit of {MAX_MEMBER_BYTES >> 20} MiB")
    is_text = unpacked.count(0) <= _MOST_NULS * len(unpacked)
    return Included(path.name, data, unpacked.decode(errors="replace") if is_text else None)


def member_name(number: int, name: str) -> str:
    """The number keeps apart two files of one name."""
    return f"included/{number}-{re.sub(r'[^A-Za-z0-9._-]', '_', name)[-_LONGEST_NAME:]}"
