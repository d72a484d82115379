"""Fills in what a grid's own module says of it."""

from contextlib import suppress
from functools import lru_cache

from hangscope._errors import HangscopeError
from hangscope._sass.cubin import Cubin
from hangscope._sass.prefetch import prefetch
from hangscope._snapshot.model import Grid, Snapshot
from hangscope._snapshot.module import Module


@lru_cache(maxsize=4)
def cubin_of(module: Module) -> Cubin | None:
    try:
        return Cubin(module.image) if module.image else None
    except HangscopeError:
        return None


def describe_code(snapshot: Snapshot, grid: Grid, *, start_disassembly: bool = False) -> None:
    module = None if grid.module is None else snapshot.modules[grid.module]
    cubin = cubin_of(module) if module else None
    section = cubin.section_at(grid.entry) if cubin and grid.entry is not None else None
    if module and cubin and section:
        module.target = cubin.target
        grid.name = section.name
        grid.registers_per_thread = grid.registers_per_thread or cubin.registers(section)
        if start_disassembly:
            prefetch(cubin, [section])


def prefetch_positions(snapshot: Snapshot, grid: Grid) -> None:
    """Starts on the functions that threads have reached through a pointer, which the kernel's code does not name."""
    cubin = None if grid.module is None else cubin_of(snapshot.modules[grid.module])
    if cubin:
        addresses = {group.pc for cta in grid.ctas for group in cta.groups} | {grid.entry or 0}
        with suppress(HangscopeError):  # the diagnosis meets the same damage, and reports it
            prefetch(cubin, filter(None, map(cubin.section_at, addresses)))
