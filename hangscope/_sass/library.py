"""The functions of one module, disassembled only when they are needed."""

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from hangscope._sass.cubin import CodeSection, Cubin
from hangscope._sass.flow import Flow, Place
from hangscope._sass.kernel import Kernel
from hangscope._sass.listing import Function, original_name, parse_listing
from hangscope._sass.prefetch import disassembly, worth_printing

_REMEMBERED = 32
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
# Ranks that share a module share its functions and what was worked out from them.
_parsed: OrderedDict[str, list[Function]] = OrderedDict()
_kernels: OrderedDict[tuple[object, ...], Kernel] = OrderedDict()


class Library:
    def __init__(self, functions: Iterable[Function] = (), cubin: Cubin | None = None) -> None:
        self.cubin = cubin
        self.functions = {function.name: function for function in functions}
        self._kernels: dict[str, Kernel] = {}
        self._loaded: dict[CodeSection, Function] = {}
        self._fingerprints: list[str] = []

    def load(self, addresses: Iterable[int]) -> None:
        """Disassembles the functions at these addresses, and those that they call, in few runs."""
        if self.cubin:
            self.load_sections(filter(None, map(self.cubin.section_at, addresses)))

    def load_sections(self, sections: Iterable[CodeSection]) -> None:
        assert self.cubin
        wanted, asked = worth_printing(self.cubin, sections), set(self._loaded)
        while batch := [section for section in wanted if section not in asked]:
            asked.update(batch)
            self._disassemble(self.cubin, batch)
            # Where the relocations were applied and dropped, only the calls themselves name the callees.
            called = (
                self.cubin.section_at(at) for section in batch for at in _call_addresses(self._loaded.get(section))
            )
            wanted = worth_printing(self.cubin, filter(None, called))

    def _disassemble(self, cubin: Cubin, sections: list[CodeSection]) -> None:
        key = cubin.fingerprint(sections)
        self._fingerprints.append(key)
        copies: dict[str, list[CodeSection]] = {}  # a linked module can hold several of one name, printed in order
        for section in sections:
            copies.setdefault(section.name, []).append(section)
        for printed in _remember(_parsed, key, lambda: list(parse_listing(disassembly(cubin, sections).splitlines()))):
            if left := copies.get(printed.name) or copies.get(original_name(printed.name)):
                section = left.pop(0)
                function = replace(printed, address=section.address, architecture=cubin.architecture)
                self.functions[printed.name] = self._loaded[section] = function

    def find(self, name_or_address: str | int) -> Place | None:
        if isinstance(name_or_address, str):
            function = self.functions.get(name_or_address)
            return (function, 0) if function else None
        if self.cubin:
            section = self.cubin.section_at(name_or_address)
            function = self._loaded.get(section) if section else None
            return (function, name_or_address - section.address) if function and section else None
        for function in self.functions.values():
            if function.address is not None and name_or_address - function.address in function.instructions:
                return function, name_or_address - function.address
        return None

    def kernel(self, function: Function) -> Kernel:
        if function.name not in self._kernels:
            key = (
                (function.name, *self._fingerprints)
                if self.cubin
                else (function.name, *(f.as_text() for f in self.functions.values()))
            )
            self._kernels[function.name] = _remember(_kernels, key, lambda: Kernel(Flow(function, self.find)))
        return self._kernels[function.name]


def _call_addresses(function: Function | None) -> Iterator[int]:
    for instruction in function.instructions.values() if function else ():
        if instruction.opcode == "CALL" and "ABS" in instruction.modifiers:
            yield from (int(operand, 16) for operand in instruction.operands if re.fullmatch("0x[0-9a-f]+", operand))


def _remember(cache: OrderedDict[_Key, _Value], key: _Key, make: Callable[[], _Value]) -> _Value:
    if key not in cache:
        cache[key] = make()
        if len(cache) > _REMEMBERED:
            cache.popitem(last=False)
    cache.move_to_end(key)
    return cache[key]
