"""The little that a capture needs to know of an instruction, from its bits: sm_70 to sm_120 encode these alike."""

from functools import cache

from hangscope._sass.cubin import Cubin

_SIZE = 16
_OPCODE_MASK = 0x1FF  # the three bits above choose the kind of operand
_BAR, _BSYNC, _WARPSYNC = 0x11D, 0x141, 0x148
_LDL = 0x183
# LD, LDG, LDS, ATOM and its CAS, ATOMS and its CAS, SYNCS, ATOMG and its CAS.
_MEMORY_READS = {0x180, 0x181, 0x184, 0x18A, 0x18B, 0x18C, 0x18D, 0x1A7, 0x1A8, 0x1A9}
_NEARBY = 12  # instructions each way


class Code:
    def __init__(self, cubin: Cubin | None) -> None:
        self._cubin = cubin
        self._around = cache(self._read_around)

    def is_parked(self, pc: int) -> bool:
        """A blocked lane shows the sync, or the instruction after it."""
        return any(word & _OPCODE_MASK in (_BAR, _BSYNC, _WARPSYNC) for word in self._around(pc, 1, 0))

    def uses_stack(self, pc: int) -> bool:
        return any(word & _OPCODE_MASK == _LDL for word in self._around(pc, 4 * _NEARBY, 4 * _NEARBY))

    def displacements_near(self, pc: int) -> list[int]:
        """Zero, and the constants that nearby reads add to their address registers."""
        reads = (word for word in self._around(pc, _NEARBY, _NEARBY) if word & _OPCODE_MASK in _MEMORY_READS)
        return list(dict.fromkeys([0, *((word >> 40 ^ 2**23) - 2**23 for word in reads)]))

    def _read_around(self, pc: int, before: int, after: int) -> list[int]:
        """The low 64 bits of each instruction."""
        section = self._cubin.section_at(pc) if self._cubin else None
        if not self._cubin or not section:
            return []
        at = pc - section.address
        offsets = range(max(0, at - before * _SIZE), min(section.size, at + (after + 1) * _SIZE), _SIZE)
        image = self._cubin.image
        return [int.from_bytes(image[section.offset + each : section.offset + each + 8], "little") for each in offsets]
