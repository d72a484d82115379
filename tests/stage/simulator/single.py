"""Runs one register instruction by itself."""

import numpy as np

from stage.simulator.arithmetic import ARITHMETIC
from stage.simulator.instruction import parse, parse_operand
from stage.simulator.registers import Registers


class RecordingRegisters(Registers):
    def __init__(self, banks):
        super().__init__(banks)
        self.written = {}

    def store(self, kind, number, value):
        super().store(kind, number, value)
        self.written[f"{kind}{number}"] = int(self.files[kind][number][0])


def run_instruction(text, constants=None, **values):
    """Returns what lane 0 writes: `run_instruction("IADD3 R0, P0, R1, 0x1, RZ", R1=-1)` is {"R0": 0, "P0": 1}.

    Each value is one 32-bit word or predicate, the same in every lane. `constants` maps bank 0 offsets to words.
    """
    bank = bytearray(0x10000)
    for offset, word in (constants or {}).items():
        bank[offset : offset + 4] = (word % 2**32).to_bytes(4, "little")
    registers = RecordingRegisters({0: bank})
    for name, value in values.items():
        registers.write(parse_operand(name), np.uint64(value % 2**32))
    registers.written.clear()
    instruction = parse(text)
    if instruction.guard is None or registers.test(instruction.guard)[0]:
        ARITHMETIC[instruction.opcode](registers, instruction)
    return registers.written
