"""Explains why a CUDA kernel hangs. docs/inspect.md describes the names below; all others are private."""

from hangscope._api import Dump, Report, diagnose, open_dump
from hangscope._errors import HangscopeError

__all__ = ["Dump", "HangscopeError", "Report", "__version__", "diagnose", "open_dump"]
__version__ = "0.1.0"
