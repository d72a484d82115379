"""What `hangscope inspect` shows, as the JSON document that its text is made from."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._inspect.code import Location
from hangscope._inspect.errors import NotCaptured
from hangscope._inspect.kernel import Block, Kernel, Thread, kernels_of
from hangscope._inspect.memory import Memory
from hangscope._inspect.types import size_of
from hangscope._snapshot.model import WARP_SIZE, Snapshot

SCHEMA = 1
_LARGEST_OFFSET = 2**24
Json = dict[str, Any]


@dataclass(frozen=True)
class Question:
    """The command line's words. A kernel, block or thread that is left out is the first."""

    view: str
    kernel: str | None = None  # its number, or a part of its name
    block: Sequence[int] | None = None
    thread: Sequence[int] | None = None
    address: int | str | None = None  # or a sum of registers and numbers
    offset: int | None = None
    function: str | None = None
    names: Sequence[str] = ()
    type: str = "int32"
    count: int = 1
    bank: int = 0
    around: int = 8


class _Focus:
    """Picks the kernel, block and thread when a view needs them, and notes each in the document."""

    def __init__(self, captures: Iterable[tuple[str, Snapshot]], question: Question, document: Json) -> None:
        self._captures, self._question, self._document = captures, question, document

    @cached_property
    def kernels(self) -> list[Kernel]:
        return kernels_of(self._captures)

    @cached_property
    def kernel(self) -> Kernel:
        number = _choose_kernel(self.kernels, self._question.kernel or "0")
        self._document["kernel"] = _kernel(number, self.kernels[number])
        return self.kernels[number]

    @cached_property
    def block(self) -> Block:
        if not self._question.block and not self.kernel.blocks:
            raise NotCaptured("the dump holds no block of this kernel")
        block = self.kernel.block(*self._question.block) if self._question.block else self.kernel.blocks[0]
        self._document["block"] = block.index
        return block

    @cached_property
    def thread(self) -> Thread:
        if not self._question.thread and not self.block.threads:
            raise NotCaptured("the dump holds no thread of this block")
        thread = self.block.thread(*self._question.thread) if self._question.thread else self.block.threads[0]
        self._document["thread"] = {
            "number": thread.number,
            "index": thread.index,
            "warp": thread.number // WARP_SIZE,
            "lane": thread.number % WARP_SIZE,
            "exception": thread.exception,
            "location": _location(thread.location),
        }
        return thread

    @property
    def blocks(self) -> list[Block]:
        return [self.block] if self._question.block else self.kernel.blocks

    def address(self, default: Callable[[], int] = int, *, is_wide: bool = False) -> int:
        given = self._question.address
        if given is None:
            return default()
        if isinstance(given, int):
            return given
        return sum(self._term(term.strip(), is_wide) for term in given.split("+"))

    def _term(self, term: str, is_wide: bool) -> int:
        """Code before sm_80 writes [R2] for the pair that holds a global address."""
        with suppress(ValueError):
            return int(term, 0)
        is_half = is_wide and re.fullmatch(r"U?R\d+", term.upper())
        return self.thread.register(f"{term}.64" if is_half else term)


def answer(captures: Iterable[tuple[str, Snapshot]], question: Question) -> Json:
    document: Json = {"schema": SCHEMA, "view": question.view, "kernel": None, "block": None, "thread": None}
    try:
        shown = _VIEWS[question.view](_Focus(captures, question, document), question)
    except NotCaptured as absent:
        return document | {"not_captured": str(absent)}
    return document | {"not_captured": None} | shown


def _choose_kernel(kernels: list[Kernel], word: str) -> int:
    if not kernels:
        raise HangscopeError("no kernel was running when this was captured")
    numbers = [number for number in range(len(kernels)) if word == str(number)]
    if not word.isdecimal():
        numbers = [number for number, kernel in enumerate(kernels) if word in kernel.name or word == kernel.symbol]
    if len(numbers) != 1:
        problem = f"{len(numbers)} kernels match {word!r}" if numbers else f"there is no kernel {word!r}"
        raise HangscopeError(problem, "`hangscope inspect PATH` lists the kernels with their numbers.")
    return numbers[0]


def _kernel(number: int, kernel: Kernel) -> Json:
    return {
        "number": number,
        "source": kernel.source,
        "kernel": kernel.symbol,
        "demangled": kernel.name,
        "device": kernel.device,
        "architecture": kernel.architecture,
        "grid": kernel.grid_dim,
        "block": kernel.block_dim,
        "entry": None if kernel.entry is None else hex(kernel.entry),
        "resident": len(kernel.blocks),
        "complete": kernel.is_complete,
    }


def _location(location: Location) -> Json:
    return vars(location) | {"pc": hex(location.pc)}


def _kernels(focus: _Focus, _: Question) -> Json:
    return {"kernels": [_kernel(number, kernel) for number, kernel in enumerate(focus.kernels)]}


def _threads_at(blocks: Iterable[Block]) -> Counter[Location]:
    counts: Counter[Location] = Counter()
    for group in (group for block in blocks for warp in block.warps for group in warp.groups):
        counts[group.location] += len(group.lanes)
    return counts


def _blocks(focus: _Focus, _: Question) -> Json:
    rows = []
    for block in focus.blocks:
        places = [{"threads": count, "location": _location(at)} for at, count in _threads_at([block]).items()]
        rows.append({"index": block.index, "sm": block.sm, "warps": len(block.warps), "places": places})
    return {"blocks": rows}


def _warps(focus: _Focus, _: Question) -> Json:
    rows = [
        {"block": block.index, "warp": warp.index, **vars(group), "location": _location(group.location)}
        for block in focus.blocks
        for warp in block.warps
        for group in warp.groups
    ]
    return {"warps": rows}


def _registers(focus: _Focus, question: Question) -> Json:
    if not question.names:
        return {"registers": focus.thread.registers(), "all_held": True}
    thread = focus.thread
    registers: Json = dict.fromkeys(name.upper() for name in question.names)
    for name in registers:
        with suppress(NotCaptured):
            registers[name] = thread.register(name)
    return {"registers": registers, "all_held": False}


def _stack(focus: _Focus, _: Question) -> Json:
    return {"stack": list(map(_location, focus.thread.stack()))}


def _values(memory: Memory, address: int, question: Question) -> Json:
    size = size_of(question.type)
    values = memory.read_array(address, question.type, question.count)
    bits = memory.read_array(address, f"uint{8 * size}", question.count)
    rows = [
        {
            "address": hex(address + size * index),
            "value": value if value is None or math.isfinite(value) else str(value),  # JSON has no NaN
            "bits": None if word is None else f"{word:#0{2 + 2 * size}x}",
        }
        for index, (value, word) in enumerate(zip(values, bits, strict=True))
    ]
    return {"type": question.type, "values": rows}


def _global(focus: _Focus, question: Question) -> Json:
    return _values(focus.kernel.global_memory, focus.address(is_wide=True), question)


def _shared(focus: _Focus, question: Question) -> Json:
    return _values(focus.block.shared, focus.address(), question)


def _local(focus: _Focus, question: Question) -> Json:
    return _values(focus.thread.local, focus.address(lambda: focus.thread.register("R1")), question)


def _parameter(focus: _Focus, question: Question) -> Json:
    return _values(focus.kernel.parameters, focus.address(lambda: focus.kernel.parameters_start), question)


def _constant(focus: _Focus, question: Question) -> Json:
    return {"bank": question.bank} | _values(focus.kernel.constant_bank(question.bank), focus.address(), question)


def _code(focus: _Focus, question: Question) -> Json:
    if question.offset is None:
        pc = focus.address(lambda: focus.thread.location.pc)
        _refuse_an_offset(question.address, focus.kernel)
    else:
        pc = focus.kernel.address_of(question.offset, question.function)
    standing = _threads_at(focus.blocks)
    lines = [_location(at) | {"threads": standing[at]} for at in focus.kernel.disassemble(pc, question.around)]
    return {"pc": hex(pc), "code": lines}


def _refuse_an_offset(address: int | str | None, kernel: Kernel) -> None:
    """An offset that lacks its + would be answered with "not captured", which is untrue."""
    if isinstance(address, int) and address < _LARGEST_OFFSET <= (kernel.entry or 0):
        raise HangscopeError(f"{address:#x} is too low to be the address of code", f"For an offset, write +{address}.")


def _mbarrier(focus: _Focus, _: Question) -> Json:
    address = focus.address()
    state = focus.block.mbarrier(address)
    fields = {"address": hex(address), "word": f"{state.word:#018x}", "plausible": state.is_plausible}
    return {"mbarrier": asdict(state) | fields}


_VIEWS: dict[str, Callable[[_Focus, Question], Json]] = {
    "kernels": _kernels,
    "blocks": _blocks,
    "warps": _warps,
    "registers": _registers,
    "stack": _stack,
    "global": _global,
    "shared": _shared,
    "local": _local,
    "parameter": _parameter,
    "constant": _constant,
    "code": _code,
    "mbarrier": _mbarrier,
}
