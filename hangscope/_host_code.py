"""Disassembles the few bytes of CPU code around an instruction pointer."""

from functools import cache
from typing import Any, NamedTuple

import capstone

_ARCHITECTURES = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "aarch64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}
_LONGEST_INSTRUCTION = 15


class HostInstruction(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str

    def __str__(self) -> str:
        return f"{self.mnemonic} {self.operands}".strip()


@cache
def _disassembler(machine: str) -> Any:
    return capstone.Cs(*_ARCHITECTURES[machine])


def instructions_from(code: bytes, address: int, machine: str) -> list[HostInstruction]:
    """Stops at the first bytes that are no instruction. An unknown machine gives none."""
    if not code or machine not in _ARCHITECTURES:
        return []
    return [HostInstruction(*fields) for fields in _disassembler(machine).disasm_lite(code, address % 2**64)]


def instructions_before(code: bytes, address: int, machine: str) -> list[HostInstruction]:
    """The longest decoding of `code` that ends at `address`. On x86 its first instructions may be misaligned."""
    for skipped in range(min(len(code), _LONGEST_INSTRUCTION)):
        tail = code[skipped:]
        decoded = instructions_from(tail, address - len(tail), machine)
        if sum(instruction.size for instruction in decoded) == len(tail):
            return decoded
    return []
