"""Explains why a CUDA kernel hangs. docs/inspect.md describes the names below; all others are private."""

from hangscope._errors import HangscopeError

# The command starts in its job's environment, and may import nothing until it has put the job's PYTHONPATH last.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hangscope._api import Dump, Report, diagnose, open_dump
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'hangscope' has no attribute {name!r}")
        from hangscope import _api

        return getattr(_api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


__all__ = ["Dump", "HangscopeError", "Report", "__version__", "diagnose", "open_dump"]
__version__ = "0.1.0"
