"""The members of a tar archive, read in place."""

import io
import tarfile
from collections.abc import Callable, Iterator
from typing import BinaryIO, cast

from hangscope._errors import HangscopeError

MAX_MEMBERS = 1000
_LARGEST_READ = 2**22
_MAX_HEADER_BYTES = 2**23


class _Bounded:
    """tarfile reads a long name or an extended header whole, at whatever size the archive claims."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable
        self.header_bytes = 0
        self.in_header = True

    def read(self, size: int) -> bytes:
        self.header_bytes += size if self.in_header else 0
        if not 0 <= size <= _LARGEST_READ or self.header_bytes > _MAX_HEADER_BYTES:
            raise tarfile.ReadError("a header is too large")
        return self._file.read(size)


def text_members(file: BinaryIO, warn: Callable[[str], None]) -> Iterator[tuple[str, BinaryIO]]:
    length = file.seek(0, io.SEEK_END)
    file.seek(0)
    bounded, count = _Bounded(file), 0
    try:
        with tarfile.open(fileobj=cast(BinaryIO, bounded), mode="r:") as archive:
            for count, member in enumerate(archive, 1):
                if count > MAX_MEMBERS:
                    raise HangscopeError(f"the archive has more than {MAX_MEMBERS:,} members, which is the limit")
                if member.offset_data + member.size > length and not member.issparse():
                    raise tarfile.ReadError("a member is cut short")
                # macOS adds a binary "._" twin for each file.
                if member.isreg() and not member.issparse() and not member.name.rpartition("/")[2].startswith("._"):
                    bounded.in_header = False
                    yield member.name, cast(BinaryIO, archive.extractfile(member))
                    bounded.in_header = True
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        if count < 2:
            raise HangscopeError(f"the archive is cut short or corrupt ({error})") from error
        warn("The archive is cut short or damaged; only its first members were read.")
