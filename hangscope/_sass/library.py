"""The functions of one module, disassembled only when they are needed."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from hangscope._sass.cubin import CodeSection, Cubin
from hangscope._sass.flow import Flow, Place
from hangscope._sass.kernel import Kernel
from hangscope._sass.listing import Function, parse_listing
from hangscope._sass.nvdisasm import disassemble_cached

# nvdisasm takes as long to start as to print this much, so a small module is printed whole.
_SMALL_MODULE_BYTES = 200_000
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
        self._fingerprints: list[str] = []

    def load(self, addresses: Iterable[int]) -> None:
        """Disassembles the functions at these addresses, and those that they call, in few runs."""
        if not self.cubin:
            return
        wanted = set(filter(None, map(self.cubin.section_at, addresses)))
        if wanted and sum(section.size for section in self.cubin.sections.values()) <= _SMALL_MODULE_BYTES:
            wanted = set(self.cubin.sections.values())
        asked: set[CodeSection] = set()
        while batch := sorted(
            (found for found in wanted - asked if found.name not in self.functions), key=lambda s: s.name
        ):
            asked.update(batch)
            for function in self._disassemble(self.cubin, batch):
                self.functions[function.name] = function
                wanted.update(self._callees(self.cubin, function) if len(wanted) < len(self.cubin.sections) else ())

    def _disassemble(self, cubin: Cubin, sections: list[CodeSection]) -> list[Function]:
        key = cubin.fingerprint(sections)
        self._fingerprints.append(key)
        functions = _remember(
            _parsed, key, lambda: list(parse_listing(disassemble_cached(cubin, sections).splitlines()))
        )
        known = (function for function in functions if function.name in cubin.sections)
        return [
            replace(found, address=cubin.sections[found.name].address, architecture=cubin.architecture)
            for found in known
        ]

    @staticmethod
    def _callees(cubin: Cubin, function: Function) -> Iterable[CodeSection]:
        for instruction in function.instructions.values():
            if instruction.opcode == "CALL" and instruction.operands:
                target = instruction.operands[-1]
                found = (
                    cubin.section_at(int(target, 16)) if target.startswith("0x") else cubin.sections.get(target[2:-1])
                )
                yield from filter(None, [found])

    def find(self, name_or_address: str | int) -> Place | None:
        if isinstance(name_or_address, str):
            function = self.functions.get(name_or_address)
            return (function, 0) if function else None
        if self.cubin:
            section = self.cubin.section_at(name_or_address)
            function = self.functions.get(section.name) if section else None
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


def _remember(cache: OrderedDict[_Key, _Value], key: _Key, make: Callable[[], _Value]) -> _Value:
    if key not in cache:
        cache[key] = make()
        if len(cache) > _REMEMBERED:
            cache.popitem(last=False)
    cache.move_to_end(key)
    return cache[key]
