"""The functions of one module, disassembled only when they are needed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hangscope._sass.cubin import CodeSection, Cubin
from hangscope._sass.flow import Flow, Place
from hangscope._sass.kernel import Kernel
from hangscope._sass.listing import Function, original_name
from hangscope._sass.prefetch import batches, functions_of, prefetch
from hangscope._sass.shared_cache import SharedCache

_REMEMBERED_KERNELS = 32
_HALF_OF_ADDRESS = ("32@lo(", "32@hi(")
# Ranks that share a module share what was worked out from it, wherever each loaded it.
_kernels: SharedCache[Kernel] = SharedCache(_REMEMBERED_KERNELS)


class Library:
    def __init__(self, functions: Iterable[Function] = (), cubin: Cubin | None = None) -> None:
        self.cubin = cubin
        self.functions = {function.name: function for function in functions}
        # What an operand such as 32@lo(flag) holds in this process. Ranks share the text, which names the symbol.
        self.symbol_values: dict[str, int] = {}
        self._kernels: dict[str, Kernel] = {}
        self._loaded: dict[CodeSection, Function] = {}
        self._fingerprints: list[str] = []

    def load(self, addresses: Iterable[int]) -> None:
        """Disassembles the functions at these addresses, and those that they call, in few runs."""
        if self.cubin:
            self.load_sections(filter(None, map(self.cubin.section_at, addresses)))

    def load_sections(self, sections: Iterable[CodeSection]) -> None:
        assert self.cubin
        wanted, asked = set(sections), set(self._loaded)
        while pending := batches(self.cubin, wanted, asked):
            if len(pending) > 1:
                prefetch(self.cubin, wanted, asked)
            for batch in pending:
                self._disassemble(self.cubin, batch)
                asked.update(batch)
            # Where the relocations were applied and dropped, only the calls themselves name the callees.
            functions = (self._loaded.get(section) for batch in pending for section in batch)
            calls = (address for function in functions for address in _call_addresses(function))
            wanted = set(filter(None, map(self.cubin.section_at, calls)))

    def _disassemble(self, cubin: Cubin, sections: list[CodeSection]) -> None:
        copies: dict[str, list[CodeSection]] = {}  # a linked module can hold several of one name, printed in order
        for section in sections:
            copies.setdefault(section.name, []).append(section)
        for printed in functions_of(cubin, sections):
            if left := copies.get(printed.name) or copies.get(original_name(printed.name)):
                section = left.pop(0)
                function = replace(printed, address=section.address, architecture=cubin.architecture)
                self.functions[printed.name] = self._loaded[section] = function
                self.symbol_values.update(_symbol_values(function, cubin.loaded_immediates(section)))
        self._fingerprints.append(cubin.fingerprint(sections))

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
            self._kernels[function.name] = _kernels.get(key, lambda: Kernel(Flow(function, self.find)))
        return self._kernels[function.name]


def _call_addresses(function: Function | None) -> Iterator[int]:
    for instruction in function.instructions.values() if function else ():
        if instruction.opcode == "CALL" and "ABS" in instruction.modifiers:
            yield from (int(operand, 16) for operand in instruction.operands if re.fullmatch("0x[0-9a-f]+", operand))


def _symbol_values(function: Function, immediates: dict[int, int]) -> Iterator[tuple[str, int]]:
    for offset, value in immediates.items():
        operands = function.instructions[offset].operands if offset in function.instructions else []
        yield from ((operand, value) for operand in operands if operand.startswith(_HALF_OF_ADDRESS))
