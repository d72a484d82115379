"""The types that `Dump.kernels` leads to, for annotations and `except`. docs/inspect.md describes them."""

from hangscope._inspect.code import Location
from hangscope._inspect.errors import NotCaptured
from hangscope._inspect.kernel import Block, Kernel, Lanes, Thread, Warp
from hangscope._inspect.memory import Memory
from hangscope._sass.mbarrier import Mbarrier

__all__ = ["Block", "Kernel", "Lanes", "Location", "Mbarrier", "Memory", "NotCaptured", "Thread", "Warp"]
