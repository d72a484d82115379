"""The instructions that a scan asks about: what may be a poll, and the writes that may bear on one."""

import re
from collections.abc import Iterator
from functools import cache

from hangscope._sass.flow import Block, Flow, is_conditional
from hangscope._sass.instruction import Instruction
from hangscope._sass.screen import LONGEST_WEAK_LOOP, possible_polls
from hangscope._scan.hoisted import idle_loops
from hangscope._scan.registers import guard, mask, replaced, results, sources

_WRITES = frozenset({"ST", "STG", "STS", "RED", "REDG", "ATOM", "ATOMG", "ATOMS"})
_MAKES_DATA = re.compile(r"[DF](FMA|MUL|ADD|MNMX|SEL)|H(MUL|ADD|MNMX)2|\w+MMA|F2F|F2IP|I2IP|MUFU|LDSM|LDTM|LD[GS]?$")
_PASSES_DATA_ON = frozenset({"MOV", "IMAD", "PRMT", "SEL", "SHF", "LOP3", "HFMA2", "F2I", "I2I"})
# To a constant, or to the count of the lanes whose additions the compiler has merged.
_SETS_NONZERO = re.compile(r"\b(MOV R\d+|IMAD\.MOV\.U32 R\d+, RZ, RZ), 0x[1-9a-f]\w*$|\bPOPC R")
# A polled value can reach its branch by way of these.
_MEMORY_READS, _MEMORY_WRITES = frozenset({"LD", "LDL", "LDS"}), frozenset({"ST", "STL", "STS"})
_MEMORY = mask(["memory"])


def root_sites(flow: Flow, written: list[int]) -> set[int]:
    """`written` holds the results of each site."""
    polls = _steering_polls(flow, written)
    roots = polls | {site for loop in idle_loops(flow) for block in loop.body for site in block.sites}
    # No store ends or resets a wait on an mbarrier.
    words = [site for site in polls if flow.instructions[site].opcode != "SYNCS"]
    if not words:
        return roots
    is_shared = any(flow.instructions[site].opcode in ("LDS", "ATOMS") for site in words)
    signals = _writes_of_signals(flow, written)
    roots.update(site for site in signals if is_shared or flow.instructions[site].opcode != "STS")
    # In a short loop, a write of any kind may move the polled word on.
    blocks = {flow.block_of[site] for site in words}
    for loop in flow.loops:
        if sum(len(block.instructions) for block in loop.body) <= LONGEST_WEAK_LOOP and blocks & loop.body:
            sites = (site for block in loop.body for site in block.sites)
            roots.update(site for site in sites if flow.instructions[site].opcode in _WRITES)
    return roots


def wanted_after(block: Block, wanted_before: dict[Block, int]) -> int:
    wanted = 0
    for later in block.successors:
        wanted |= wanted_before.get(later, 0)
    return wanted


def _steering_polls(flow: Flow, written: list[int]) -> set[int]:
    """The possible polls whose results can reach a branch in a loop. Where there are mbarrier waits alone, all do."""
    polls = {poll for loop in flow.loops for poll in possible_polls(loop)}
    if any(poll.opcode.startswith("ATOM") for poll in polls):
        polls.difference_update(*(_ticket_draws(block) for block in flow.blocks if block.loop))
    sites = {site for site, instruction in enumerate(flow.instructions) if instruction in polls}
    if all(poll.opcode == "SYNCS" for poll in polls):
        return sites
    found: set[int] = set()
    blocks = [block for block in reversed(flow.blocks) if block.loop]
    wanted_before: dict[Block, int] = {}
    pending = set(blocks)
    while not pending.isdisjoint(blocks) and found != sites:
        for block in filter(pending.__contains__, blocks):
            pending.remove(block)
            wanted = _steering_before(block, wanted_after(block, wanted_before), written, polls, found)
            if wanted != wanted_before.get(block, 0):
                wanted_before[block] = wanted
                pending.update(block.predecessors)
    return found


def _ticket_draws(block: Block) -> Iterator[Instruction]:
    """The atomics that plainly add something. One that adds 0 may be a poll."""
    for at, found in enumerate(block.instructions):
        if found.opcode.startswith("ATOM") and "ADD" in found.modifiers and found.operands:
            addend = mask(found.operands[-1:])
            setter = next((earlier for earlier in block.instructions[:at][::-1] if results(earlier) & addend), None)
            if setter and setter.guard in (None, found.guard) and _SETS_NONZERO.search(setter.text):
                yield found


def _steering_before(block: Block, wanted: int, written: list[int], polls: set[Instruction], found: set[int]) -> int:
    last = block.instructions[-1]
    if block.end == "switch" or (block.end != "next" and is_conditional(last)):
        wanted |= sources(last)
    for site, instruction in zip(reversed(block.sites), reversed(block.instructions), strict=True):
        opcode = instruction.opcode
        if written[site] & wanted:
            if instruction in polls:
                found.add(site)
            # What a load gives is not made from its address.
            is_load = opcode.startswith(("LD", "ATOM", "SYNCS"))
            wanted = wanted & ~replaced(instruction) | (guard(instruction) if is_load else sources(instruction))
            wanted |= _MEMORY if opcode in _MEMORY_READS else 0
        elif wanted & _MEMORY and opcode in _MEMORY_WRITES:
            wanted |= sources(instruction)
    return wanted


def _writes_of_signals(flow: Flow, written: list[int]) -> Iterator[int]:
    """Every write but those of data, which is what floating-point work or a load gave."""
    data_after: dict[Block, int] = {}
    for block in flow.blocks:
        data = 0
        for earlier in block.predecessors:
            data |= data_after.get(earlier, 0)
        for site, instruction in enumerate(block.instructions, block.start):
            opcode = instruction.opcode
            if opcode in _WRITES and not _writes_data(instruction, data):
                yield site
            if _makes_data(opcode) or (opcode in _PASSES_DATA_ON and data & sources(instruction)):
                data |= written[site]
            else:
                data &= ~written[site]
        data_after[block] = data


def _writes_data(write: Instruction, data: int) -> bool:
    if "STRONG" in write.modifiers or write.opcode == "ATOMS":
        return any(modifier.startswith(("F", "BF", "MIN", "MAX")) for modifier in write.modifiers)
    return bool(data & mask(operand for operand in write.operands[-1:] if re.fullmatch(r"R\d{1,3}", operand)))


@cache
def _makes_data(opcode: str) -> bool:
    return bool(_MAKES_DATA.match(opcode))
