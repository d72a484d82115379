"""What the writer and the reader of a bundle agree on. docs/bundle.md describes the format."""

import io
import re
import zipfile

FORMAT, VERSION = "hangscope-bundle", 1
FOLDER = "hangscope-bundle"
MANIFEST = "manifest.json"
MAX_MEMBERS = 20_000
MAX_BYTES = 1000 * 2**20  # of all members, and again of all that their snapshots unpack to
MAX_MEMBER_BYTES = 256 * 2**20
SAFE_NAME = re.compile(r"(?:\w[\w.-]{0,79}/){0,2}\w[\w.-]{0,79}", re.ASCII)


def unpacked_size(snapshot: bytes) -> int:
    """What a stored snapshot claims to hold, less the growth of its modules."""
    with zipfile.ZipFile(io.BytesIO(snapshot)) as archive:
        return sum(entry.file_size for entry in archive.infolist())
