"""A loaded GPU module: its ELF image, or the text of some of its functions."""

from dataclasses import dataclass, field
from functools import cached_property

import zstandard

MAX_MODULE_BYTES = 768 * 2**20  # all of a snapshot's together


@dataclass(frozen=True)
class Listing:
    """One function as SASS text, for captures that hold no image."""

    name: str
    address: int
    text: str


@dataclass(eq=False)
class Module:
    image: bytes | memoryview | None = None  # relocated, so its symbols hold load addresses
    listings: list[Listing] = field(default_factory=list)
    target: str | None = None  # such as sm_90a

    @cached_property
    def packed_image(self) -> bytes:
        """Kept, because a live capture is saved twice while the target waits."""
        return zstandard.ZstdCompressor(level=1, threads=-1).compress(self.image or b"")
