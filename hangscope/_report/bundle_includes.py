"""The user's own files in a bundle."""

import re
from dataclasses import dataclass
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._read.files import naming
from hangscope._read.unpack import is_compressed, unpacked
from hangscope._snapshot.bundle_format import MAX_MEMBER_BYTES

_LONGEST_NAME = 60
_MOST_NULS = 0.001  # nvidia-bug-report's text has a few
_HOLE = re.compile(rb"\0{16,}")  # as a crash leaves in a log, or logrotate's copytruncate


@dataclass
class Included:
    name: str
    data: bytes
    text: str | None  # unpacked; None if it is no text

    @property
    def unpacked_name(self) -> str:
        return re.sub(r"\.(?:gz|xz|bz2|zst)$", "", self.name)


def read_included(path: Path) -> Included:
    if not path.is_file():
        raise HangscopeError(
            f"cannot include {path}: {'it is not a regular file' if path.exists() else 'no such file'}"
        )
    data, content = _read(path)
    if max(len(data), len(content)) > MAX_MEMBER_BYTES:
        raise HangscopeError(f"cannot include {path}: it is past the limit of {MAX_MEMBER_BYTES >> 20} MiB")
    if content[257:262] != b"ustar":
        content = _HOLE.sub(b"", content) or content
    is_text = content.count(0) <= _MOST_NULS * len(content)
    return Included(path.name, data, content.decode(errors="replace") if is_text else None)


def _read(path: Path) -> tuple[bytes, bytes]:
    """As it is, and unpacked."""
    damage: list[str] = []
    with path.open("rb") as file:
        data = file.read(MAX_MEMBER_BYTES + 1)
        if not is_compressed(data):
            return data, data
        file.seek(0)
        with naming(f"cannot include {path}"), unpacked(file, damage.append) as stream:
            if damage:
                raise HangscopeError("it is cut short or corrupt")
            return data, stream.read(MAX_MEMBER_BYTES + 1)


def member_name(number: int, name: str) -> str:
    """The number keeps apart two files of one name."""
    return f"included/{number}-{re.sub(r'[^A-Za-z0-9._-]', '_', name)[-_LONGEST_NAME:]}"
