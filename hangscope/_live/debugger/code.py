"""Finds each kernel's module and entry in the relocated images that cuda-gdb keeps as files until it detaches.

cuda-gdb 13.5 writes those files only under `maint set cuda preserve_tmp_data on`, which session.gdb sets.
"""

import re
from contextlib import suppress
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._live.debugger.replies import console
from hangscope._live.debugger.session import Session
from hangscope._live.debugger.source import DebuggerSource
from hangscope._read.modules import cubin_of, describe_code
from hangscope._sass.cubin import Cubin
from hangscope._snapshot.model import Grid, Snapshot, Thread
from hangscope._snapshot.module import MAX_MODULE_BYTES, Module

_MAX_PCS_TRIED = 8
_IMAGE = re.compile(r" in section \S+ of (/.*/elf\.[^/\n]*)$", re.MULTILINE)


class CodeFinder:
    def __init__(self, session: Session, snapshot: Snapshot, source: DebuggerSource) -> None:
        self._session, self._snapshot, self._source = session, snapshot, source
        self._modules: dict[Path, int] = {}

    def count_modules(self) -> int | None:
        return len(self._images()) or None

    def _images(self) -> list[Path]:
        folders = {path.parent for path in self._modules} or set(self._session.folder.glob("session*"))
        return [path for each in folders for path in each.glob("elf.*")]

    def describe(self, number: int) -> None:
        grid = self._snapshot.grids[number]
        threads = {group.pc: Thread(number, cta.index, group.first_thread) for cta in grid.ctas for group in cta.groups}
        for pc, thread in list(threads.items())[:_MAX_PCS_TRIED]:
            if self._try_address(grid, thread, pc):
                break
            callers = self._snapshot.return_addresses(thread)
            if callers and self._try_address(grid, thread, callers[-1] - 1):
                break
        else:
            self._try_name(grid)
        describe_code(self._snapshot, grid)
        if grid.entry is None:
            self._snapshot.warn(f"cuda-gdb did not give the code of {grid.name}.")

    def _try_address(self, grid: Grid, thread: Thread, address: int) -> bool:
        replies = self._source.ask_in(thread, console(f"info symbol {address:#x}"))
        found = _IMAGE.search(replies[0].printed) if replies else None
        path = Path(found[1]) if found else self._search(address)
        module = self._load(path) if path else None
        cubin = None if module is None else cubin_of(self._snapshot.modules[module])
        section = cubin.section_at(address) if cubin else None
        if section and (section.is_kernel or grid.module is None):
            grid.module, grid.entry = module, section.address if section.is_kernel else None
        return grid.entry is not None

    def _search(self, address: int) -> Path | None:
        """Slow with many modules, so only for when cuda-gdb does not name the file."""
        for path in self._images():
            self._session.check()
            with suppress(OSError, HangscopeError):
                if path.is_file() and Cubin(path.read_bytes()).section_at(address):
                    return path
        return None

    def _try_name(self, grid: Grid) -> None:
        """For when every thread is in a callee, and no stack can be unwound."""
        cubin = None if grid.module is None else cubin_of(self._snapshot.modules[grid.module])
        bare = grid.name.partition("<")[0].rpartition("::")[2].rpartition(" ")[2]
        entries = [
            section.address
            for section in (cubin.sections.values() if cubin else ())
            if section.is_kernel and (section.name == grid.name or f"{len(bare)}{bare}" in section.name)
        ]
        grid.entry = entries[0] if len(entries) == 1 else None

    def _load(self, path: Path) -> int | None:
        modules = self._snapshot.modules
        if path not in self._modules:
            try:
                room = MAX_MODULE_BYTES - sum(len(module.image or b"") for module in modules)
                if not path.is_file() or path.stat().st_size > room:
                    return None
                modules.append(Module(path.read_bytes()))
            except OSError:
                return None
            self._modules[path] = len(modules) - 1
        return self._modules[path]
