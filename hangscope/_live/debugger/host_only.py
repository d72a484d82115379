"""Hides the CUDA driver from cuda-gdb, which then attaches as plain gdb would and calls nothing in the target."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hangscope._live.debugger.target import DRIVER_LIBRARY
from hangscope._live.evidence.procfs import mapped_files


@contextmanager
def settings_without_driver(pid: int) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(prefix="hangscope-", dir="/tmp") as folder:
        for path in mapped_files(pid):
            name = "" if DRIVER_LIBRARY.search(path) else Path(path).name
            # The loader knows libx.so.1.2 by a shorter name, such as libx.so.1.
            while ".so" in name:
                with suppress(FileExistsError):
                    os.symlink(f"/proc/{pid}/root{path}", Path(folder, name))
                name = shorter if (shorter := re.sub(r"\.\d+$", "", name)) != name else ""
        yield ["set auto-solib-add off", f"set sysroot {folder}/nowhere", f"set solib-search-path {folder}"]
