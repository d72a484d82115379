"""A kernel's code, by address."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from hangscope._diagnose.launch import library_of
from hangscope._errors import HangscopeError
from hangscope._inspect.errors import NotCaptured
from hangscope._sass.flow import Place, target_of
from hangscope._sass.instruction import INSTRUCTION_SIZE, Instruction
from hangscope._sass.library import Library
from hangscope._sass.listing import Function
from hangscope._sass.names import demangle
from hangscope._snapshot.model import Grid, Snapshot

_BRANCHES = ("BRA", "JMP", "BSSY", "CALL")


@dataclass(frozen=True)
class Location:
    """A place in GPU code. All but `pc` is None where the dump does not hold the code."""

    pc: int
    function: str | None = None
    offset: int | None = None  # from the start of its code section, as in a report
    instruction: str | None = None
    target: int | None = None  # the offset that it branches to, within the section
    source: tuple[str, ...] = ()  # file:line, then where that was inlined


class Code:
    """Disassembles a function when an address in it is first asked for."""

    def __init__(self, snapshot: Snapshot, grid: Grid) -> None:
        self._grid = grid
        self._module = None if grid.module is None else snapshot.modules[grid.module]
        self._failure: HangscopeError | None = None
        self._locations: dict[int, Location] = {}

    @cached_property
    def _library(self) -> Library:
        try:
            return library_of(self._module) if self._module else Library()
        except HangscopeError as error:
            self._failure = error
            return Library()

    def _find(self, pc: int) -> Place | None:
        library = self._library
        if not self._failure:
            try:
                library.load([pc])
            except HangscopeError as error:
                self._failure = error
        return library.find(pc)

    def locate(self, pc: int) -> Location:
        if pc not in self._locations:
            self._locations[pc] = self._locate(pc)
        return self._locations[pc]

    def _locate(self, pc: int) -> Location:
        place = self._find(pc)
        if place and place[1] in place[0].instructions:
            return self._describe(pc, place[0], place[0].instructions[place[1]])
        section = self._library.cubin.section_at(pc) if self._library.cubin else None
        return Location(pc, demangle(section.name), pc - section.address) if section else Location(pc)

    def _describe(self, pc: int, function: Function, instruction: Instruction) -> Location:
        target = None
        if instruction.opcode in _BRANCHES and instruction.operands:
            target = target_of(function, instruction.operands[-1], self._library.find)
        return Location(
            pc,
            demangle(function.subroutine_at(instruction.offset)),
            instruction.offset,
            instruction.text,
            target[1] if target and target[0] is function else None,
            tuple(f"{place.file}:{place.line}" for place in instruction.source),
        )

    def call_before(self, return_address: int) -> Location:
        call = self.locate(return_address - INSTRUCTION_SIZE)
        return call if "CALL" in (call.instruction or "") else self.locate(return_address)

    def around(self, pc: int, count: int) -> list[Location]:
        place = self._find(pc)
        if not place and self._failure:
            raise self._failure
        if not place:
            raise NotCaptured(f"the dump holds no code at {pc:#x}")
        function, offset = place
        if offset not in function.instructions:
            raise HangscopeError(f"no instruction starts at {pc:#x}", f"Each is {INSTRUCTION_SIZE} bytes long.")
        near = (at for at in sorted(function.instructions) if abs(at - offset) <= count * INSTRUCTION_SIZE)
        return [self._describe(pc - offset + at, function, function.instructions[at]) for at in near]

    def start_of(self, name: str) -> int:
        """The address that a report's offsets "in `name`" count from. Of overloads, one with a thread in it wins."""
        self._find(self._grid.entry or 0)
        places = filter(None, map(self._find, {group.pc for cta in self._grid.ctas for group in cta.groups}))
        occupied = {function for function, _ in places}
        found = _named(self._library.functions.values(), name.removesuffix("<...>"))
        found = found & occupied or found
        if len(found) > 1:
            raise HangscopeError(f"{len(found)} functions match {name!r}", "Give more of the name, or an address.")
        if not found:
            raise self._failure or NotCaptured(f"the dump holds no function named {name!r} that this kernel runs")
        return found.pop().address or 0


def _named(functions: Iterable[Function], name: str) -> set[Function]:
    """The code sections with a function of this name or, failing that, with one whose name has it as a part."""
    symbols = [
        (symbol, function)
        for function in functions
        for symbol in (function.name, *(label.rpartition("$")[2] for label in function.labels if label[0] != "."))
    ]
    whole = re.compile(rf"(?:^| ){re.escape(name)}(?:$|\()")
    exact = {function for symbol, function in symbols if symbol == name or whole.search(demangle(symbol))}
    return exact or {function for symbol, function in symbols if name in demangle(symbol)}
