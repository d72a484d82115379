"""Ties each grid to its kernel among the functions that the log disassembles."""

import re
from bisect import bisect_right
from functools import cached_property

from hangscope._read.log.code import is_invented
from hangscope._sass.listing import UNNAMED, Function
from hangscope._snapshot.model import Grid, Snapshot
from hangscope._snapshot.module import Listing, Module

_ABSOLUTE_TARGET = re.compile(r"\b0x([0-9a-f]{9,16})$")


class Linker:
    def __init__(self, snapshot: Snapshot, functions: list[Function]) -> None:
        self._snapshot, self._functions = snapshot, functions
        self._starts = [function.address or 0 for function in functions]
        self._ends = [(function.address or 0) + max(function.instructions) for function in functions]
        self._named: dict[str, list[Function]] = {}
        for function in functions:
            self._named.setdefault(_plain_name(function.name), []).append(function)

    def function_at(self, pc: int) -> Function | None:
        index = bisect_right(self._starts, pc) - 1
        return self._functions[index] if index >= 0 and pc <= self._ends[index] else None

    @cached_property
    def _lacks_a_callee(self) -> bool:
        calls = (
            found for function in self._functions for found in function.instructions.values() if found.opcode == "CALL"
        )
        targets = (_ABSOLUTE_TARGET.search(call.text) for call in calls)
        return any(target and not self.function_at(int(target[1], 16)) for target in targets)

    def link(self, grid: Grid, pc_in_kernel: int | None, pcs: set[int]) -> None:
        grid.module = 0 if self._functions else None
        kernel = self._kernel_of(grid, pc_in_kernel, pcs)
        if not kernel:
            return
        grid.entry = kernel.address
        if not kernel.is_whole or kernel.instructions[max(kernel.instructions)].opcode not in ("NOP", "BRA"):
            # Compiled code ends in a branch to itself and padding. Without all of it, no claim of absence holds.
            grid.complete = False
            self._snapshot.warn(f"The log holds only part of the disassembly of {grid.name[:200]}.")
        if kernel.name == UNNAMED:
            kernel.name = grid.name
        elif self._lacks_a_callee:
            grid.complete = False
            self._snapshot.warn("The code calls functions that the log does not disassemble.")

    def _kernel_of(self, grid: Grid, pc_in_kernel: int | None, pcs: set[int]) -> Function | None:
        """The function of the outermost frame; else the one of the kernel's name; else the nameless one that runs."""
        running = {function for function in map(self.function_at, pcs) if function}
        named = self._named.get(_plain_name(grid.name), [])
        choices = (
            [self.function_at(pc_in_kernel)] if pc_in_kernel else [],
            [function for function in named if function in running],
            named,
            [function for function in running if function.name == UNNAMED],
        )
        kernel = next((found[0] for found in choices if len(found) == 1 and found[0]), None)
        if kernel and pcs and not running and not is_invented(kernel.address or 0):
            distance = min(abs(pc - (kernel.address or 0)) for pc in pcs)
            return kernel if distance < 2**24 else None  # the same code, loaded on another device
        return kernel

    def add_module(self) -> None:
        """One for all functions: a log does not say which were loaded together. Their names must differ in it."""
        architectures = {device.architecture for device in self._snapshot.devices}
        entries = {grid.entry: self._snapshot.device_of(grid).architecture for grid in self._snapshot.grids}
        common = architectures.pop() if len(architectures) == 1 else None
        listings: list[Listing] = []
        names: set[str] = set()
        for function in self._functions:
            function.architecture = entries.get(function.address) or common or function.architecture
            if function.name in names:
                function.name = f"{function.name}@{function.address:#x}"
            names.add(function.name)
            listings.append(Listing(function.name, function.address or 0, function.as_text()))
        if listings:
            self._snapshot.modules.append(Module(listings=listings, target=f"sm_{common}" if common else None))


def _plain_name(name: str) -> str:
    """The function's own identifier, which its mangled and demangled spellings share."""
    if found := re.match(r"_Z(N?)L?", name):
        at, last = found.end(), name
        while length := re.match(r"\d{1,4}", name[at : at + 4]):
            at += length.end() + int(length[0])
            last = name[at - int(length[0]) : at]
            if not found[1]:
                break
        return last
    bare = re.split(r"[<(]", name.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    return re.split(r"::| ", bare.strip())[-1] or name
