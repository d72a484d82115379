"""Which parts of the stack each instruction uses, so that a slice follows one spilled value and not every spill."""

import re
from typing import NamedTuple

from hangscope._sass.flow import Flow
from hangscope._sass.instruction import Instruction
from hangscope._sass.results import destinations, result_words
from hangscope._scan.registers import mask

_LOADS, _STORES = frozenset({"LDL", "LD"}), frozenset({"STL", "ST"})
_STACK_POINTER = re.compile(r"\bR1\b")
_SLOT = re.compile(r"R1(?:\+(-?0x[0-9a-f]{1,8}))?")
_MOST_SLOTS = 1024  # each is a bit in every mask
_ANYWHERE = mask(["the stack"])


class StackUse(NamedTuple):
    reads: int = 0
    writes: int = 0


def stack_uses(flow: Flow) -> dict[int, StackUse]:
    """By site. Once a pointer to the stack is about, any generic access may reach any part of it."""
    spills = _spills(flow)
    if spills is not None:
        return spills
    # A store changes only a part, so it also counts as reading the rest.
    return {
        site: StackUse(reads=_ANYWHERE, writes=_ANYWHERE if found.opcode in _STORES else 0)
        for site, found in enumerate(flow.instructions)
        if found.opcode in _LOADS or found.opcode in _STORES
    }


def _spills(flow: Flow) -> dict[int, StackUse] | None:
    """None unless the stack pointer is set once, at the start, and then only names slots."""
    uses: dict[int, StackUse] = {}
    names: dict[int, str] = {}
    for site, found in enumerate(flow.instructions):
        if found.opcode in ("LDL", "STL"):
            offsets = _slot_offsets(found)
            if not offsets or len(names) > _MOST_SLOTS:
                return None
            slots = mask(names.setdefault(offset, f"slot {len(names)}") for offset in offsets)
            uses[site] = StackUse(writes=slots) if found.opcode == "STL" else StackUse(reads=slots)
        elif "R1" in found.operand_text and _STACK_POINTER.search(found.operand_text):
            block = flow.block_of[site]
            if uses or block.start or block.loop or destinations(found)[0] != ["R1"]:
                return None
    return uses


def _slot_offsets(spill: Instruction) -> list[int]:
    slot = _SLOT.fullmatch(spill.memory_operand or "")
    if not slot or "R1" in spill.operands or "256" in spill.modifiers:
        return []
    return [int(slot[1] or "0", 16) + 4 * word for word in range(result_words(spill.opcode, spill.modifiers))]
