"""The version of the NVIDIA driver, and what depends on it."""

import re
from contextlib import suppress

from hangscope._errors import HangscopeError
from hangscope._live.evidence import query_gpus
from hangscope._live.evidence.procfs import mapped_files

# skip_abort is absent from CUDA 12.2's cudadebugger.h, and present in 12.4's, whose driver this is.
FIRST_WITH_SKIP_ABORT = 550
_NVML_SECONDS = 10
_LIBRARY = re.compile(r"/libcuda\.so\.(\d{3,}(?:\.\d+)*)")


def driver_version(pid: int | None = None) -> str | None:
    """That of the libcuda which the process has loaded, since a compatibility package replaces the machine's."""
    with suppress(OSError):
        if pid and (found := _LIBRARY.search("\n".join(mapped_files(pid)))):
            return found[1]
    with suppress(HangscopeError, OSError):
        return str(query_gpus(_NVML_SECONDS, samples=1)["driver_version"])
    return None


def ignores_skip_abort(version: str | None) -> bool:
    return version is not None and int(version.partition(".")[0]) < FIRST_WITH_SKIP_ABORT
