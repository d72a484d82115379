"""One message of a kernel log."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class Message:
    line: int
    prefix: str
    text: str
    file: Path | None = None  # only where several are read
    is_system: bool = False  # the kernel's own, and not the driver's or a segfault
