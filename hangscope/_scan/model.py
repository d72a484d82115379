"""What a scan is asked for, its pieces of work, and what they return."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hangscope._sass.names import demangle
from hangscope._scan.fatbin import Entry

Record = dict[str, Any]


@dataclass(frozen=True)
class Filters:
    targets: tuple[str, ...] = ()  # sm_90 also takes sm_90a
    kernels: tuple[str, ...] = ()  # parts of names

    def takes_target(self, target: str | None) -> bool:
        return not self.targets or target is None or target in self.targets or target.rstrip("af") in self.targets

    def takes_function(self, symbol: str) -> bool:
        # An identifier is spelled the same in the symbol, which spares the demangling.
        return not self.kernels or any(
            part in symbol or (not re.fullmatch(r"\w+", part) and part in demangle(symbol)) for part in self.kernels
        )


@dataclass(frozen=True)
class Image:
    """A cubin, alone or in a fat binary, or a file of SASS text."""

    path: Path
    source: str  # the file, as the user knows it
    name: str
    entry: Entry | None = None  # None for text


@dataclass(frozen=True)
class Job:
    image: Image
    share: int = 0  # a large image's functions are dealt out among several jobs
    weight: int = 0


@dataclass
class FunctionResult:
    name: str
    is_kernel: bool
    callees: set[str] = field(default_factory=set)
    spin_loops: list[Record] = field(default_factory=list)
    races: list[Record] = field(default_factory=list)


@dataclass
class Outcome:
    image: Image
    functions: list[FunctionResult] = field(default_factory=list)
    skipped: list[Record] = field(default_factory=list)

    def skip(self, reason: object, function: str | None = None) -> "Outcome":
        place = {"source": self.image.source, "image": self.image.name, "function": function}
        self.skipped.append({**place, "reason": str(reason)})
        return self
