"""The cuda-gdb commands that would supply what a thin log lacks. They are built from numbers alone."""

import re
from collections.abc import Iterable, Iterator

from hangscope._sass.listing import Function, parse_listing
from hangscope._snapshot.model import Dim3, Grid, Snapshot, Space, Thread, unflatten

_MAX_THREADS = 8
_MAX_READS = 24  # in each of global memory and the CTAs' own
_MAX_FUNCTIONS = 24
_MERGED_GAP = 128
_FEWEST_REGISTERS = 8
_BANK_0_WORD = re.compile(r"\bc\[0x0\] ?\[(0x[0-9a-f]{1,4})\]")

# cuda-gdb logs no commands unless they are traced, and names no focus for a switch that changes nothing.
_OPENING = (
    "set pagination off",
    "set trace-commands on",
    "set logging file hangscope-gdb.log",
    "set logging enabled on",
    "cuda kernel block thread",
)
_CLOSING = "set logging enabled off"


def next_commands(snapshot: Snapshot) -> list[str]:
    """Empty when nothing is known to be missing. Call it after the analysis, which notes what it looked for."""
    functions = [
        _placed(function, listing.address)
        for module in snapshot.modules
        for listing in module.listings
        for function in parse_listing(listing.text.splitlines())
    ]
    commands = [] if snapshot.devices else ["info cuda devices"]
    if "kernels_table" in snapshot.evidence:  # it was empty, and only the host has more to show
        commands += [] if any(thread.id for thread in snapshot.host_threads) else ["thread apply all bt"]
    elif not snapshot.grids and snapshot.gpu_state == "unknown":
        commands += ["info cuda kernels", "info cuda threads", "frame apply -1 -q disassemble", "info registers"]
        commands += _parameters(functions, None)
    elif not all(grid.id for grid in snapshot.grids):
        commands.append("info cuda kernels")
    for number in range(len(snapshot.grids)):
        commands += _for_grid(snapshot, number, functions)
    commands += _reads("global", _absent(snapshot, Space("global")))
    return [*_OPENING, *commands, _CLOSING] if commands else []


def _placed(function: Function, address: int) -> Function:
    function.address = address
    return function


def _for_grid(snapshot: Snapshot, number: int, functions: list[Function]) -> Iterator[str]:
    grid = snapshot.grids[number]
    own = [function for function in functions if function.address == grid.entry]
    commands = [] if grid.complete else ["info cuda threads"]
    if grid.module is None or not snapshot.modules[grid.module].image:
        commands += _code(grid, own[0] if own else None, functions)
    spaces = {space for space, _, _ in snapshot.absent_memory if space.grid == number}
    for bank in sorted({space.bank or 0 for space in spaces if space.kind == "constant"}):
        commands += _constants(snapshot, number, bank, own)
    if commands:
        yield from _focus(grid)
    yield from commands
    yield from _for_threads(snapshot, number, spaces)


def _for_threads(snapshot: Snapshot, number: int, spaces: set[Space]) -> Iterator[str]:
    places: dict[tuple[Dim3, int | None], list[str]] = {}
    for thread in _representatives(snapshot, number):
        places[thread.cta, thread.number] = ["info registers", "bt"]
    owned = sorted((s for s in spaces if s.cta), key=lambda space: (space.cta, space.kind, space.thread or 0))
    for space in owned[:_MAX_READS]:
        assert space.cta
        in_cta = (place for place in places if place[0] == space.cta and space.thread in (None, place[1]))
        place = next(in_cta, (space.cta, space.thread))
        places.setdefault(place, []).extend(_reads(space.kind, _absent(snapshot, space)))
    for (cta, thread_number), at_place in places.items():
        yield from _focus(snapshot.grids[number], cta, thread_number)
        yield from at_place


def _focus(grid: Grid, cta: Dim3 | None = None, thread: int | None = None) -> list[str]:
    words = [f"device {grid.device:d} grid {grid.id:d}"] if grid.id else []
    if cta:
        words.append("block ({:d},{:d},{:d})".format(*cta))
    if thread is not None:
        words.append("thread ({:d},{:d},{:d})".format(*unflatten(thread, grid.block)))
    return [" ".join(["cuda", *words])] if words else []


def _representatives(snapshot: Snapshot, number: int) -> list[Thread]:
    """One for each PC at which no thread has its registers shown, and then others while there is room."""
    ctas = {cta.index: cta for cta in snapshot.grids[number].ctas}

    def pc_of(thread: Thread) -> int | None:
        groups = ctas[thread.cta].groups if thread.cta in ctas else []
        warp, lane = divmod(thread.number, 32)
        return next((group.pc for group in groups if group.warp == warp and group.lanes >> lane & 1), None)

    shown = {thread for thread, found in snapshot.lane_registers.items() if len(found) >= _FEWEST_REGISTERS}
    wanted = sorted(t for t in snapshot.absent_registers | set(snapshot.lane_registers) - shown if t.grid == number)
    covered = {pc_of(thread) for thread in shown if thread.grid == number}
    firsts = {pc_of(thread): thread for thread in reversed(wanted)}
    ranked = dict.fromkeys([*sorted(thread for pc, thread in firsts.items() if pc not in covered), *wanted])
    return sorted(list(ranked)[:_MAX_THREADS])


def _code(grid: Grid, kernel: Function | None, functions: list[Function]) -> list[str]:
    if not kernel or not kernel.is_whole or kernel.instructions[max(kernel.instructions)].opcode not in ("NOP", "BRA"):
        return ["frame apply -1 -q disassemble"]  # the outermost frame is the kernel's, wherever the thread is
    listed = {(function.address or 0) + offset for function in functions for offset in function.instructions}
    called = {
        int(instruction.operands[-1], 16)
        for function in functions
        for instruction in function.instructions.values()
        if instruction.opcode == "CALL" and re.fullmatch("0x[0-9a-f]{9,16}", "".join(instruction.operands[-1:]))
    }
    running = {group.pc for cta in grid.ctas for group in cta.groups}
    missing = [*sorted(running - listed)[: _MAX_FUNCTIONS // 2], *sorted(called - listed)]
    return [f"disassemble {address:#x}" for address in dict.fromkeys(missing[:_MAX_FUNCTIONS])]


def _constants(snapshot: Snapshot, number: int, bank: int, kernel: list[Function]) -> list[str]:
    architecture = snapshot.device_of(snapshot.grids[number]).architecture
    spans = _absent(snapshot, Space("constant", number, bank))
    start = _parameters_start(kernel, architecture) if bank == 0 else 2**64
    others = _merged(span for span in spans if span[0] < start)
    commands = [f"x/{words}xw $_cuda_const_bank({bank:d},{at:#x})" for at, words in others[:_MAX_READS]]
    parameters = [span for span in spans if span[0] >= start]
    return commands + (_parameters(kernel, architecture, parameters) if parameters else [])


def _parameters(functions: list[Function], architecture: int | None, more: Iterable[tuple[int, int]] = ()) -> list[str]:
    """One read, from the first to the last that the code uses."""
    start = _parameters_start(functions, architecture)
    spans = [span for span in (*_bank_0_spans(functions), *more) if start <= span[0] < 2**16]
    if not spans:
        return []
    first, end = min(at for at, _ in spans) & ~3, max(at + size for at, size in spans)
    return [f"x/{(end - first + 3) // 4}xw (@parameter unsigned*){first:#x}"]


def _bank_0_spans(functions: list[Function]) -> Iterator[tuple[int, int]]:
    for function in functions:
        for instruction in function.instructions.values():
            is_wide = "64" in instruction.modifiers
            yield from ((int(at, 16), 8 if is_wide else 4) for at in _BANK_0_WORD.findall(instruction.operand_text))


def _parameters_start(functions: list[Function], architecture: int | None) -> int:
    if not architecture:  # then the places of the stack pointer and of the memory descriptor tell
        first_words = [span for span in _bank_0_spans(functions) if span[0] < 0x380]
        is_hopper = (0x208, 8) in first_words and not any(0x160 <= at < 0x200 for at, _ in first_words)
        if first_words[:1] == [(0x37C, 4)]:
            return 0x380
        architecture = 90 if is_hopper else 80
    if architecture >= 100:
        return 0x380
    return 0x210 if architecture >= 90 else 0x160


def _absent(snapshot: Snapshot, space: Space) -> list[tuple[int, int]]:
    return [(address, size) for its, address, size in snapshot.absent_memory if its == space]


def _reads(kind: str, spans: Iterable[tuple[int, int]]) -> list[str]:
    qualifier = kind if kind in ("shared", "local") else "global"
    return [f"x/{words}xw (@{qualifier} unsigned*){at:#x}" for at, words in _merged(spans)[:_MAX_READS]]


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Addresses with counts of words."""
    runs: list[list[int]] = []
    for address, size in sorted(spans):
        if runs and address <= runs[-1][1] + _MERGED_GAP:
            runs[-1][1] = max(runs[-1][1], address + size)
        else:
            runs.append([address & ~3, address + size])
    return [(start, (end - start + 3) // 4) for start, end in runs]
