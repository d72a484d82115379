"""The instructions that library code needs beyond the simulator's own. Importing this module adds them."""

import numpy as np
from stage.simulator import control
from stage.simulator.arithmetic import ARITHMETIC
from stage.simulator.instruction import SIZE
from stage.simulator.memory import SHARED_WINDOW
from stage.simulator.registers import LANES
from stage.simulator.warp import WARP_INSTRUCTIONS

# No wait depends on these, most of which compute or move the payload. Any other unknown opcode is a KeyError.
SKIPPED = "F2FP HGMMA UTCHMMA LDTM STTM STSM UTMASTG WARPGROUP UVIRTCOUNT"
SPECIAL = {"SR_SWINLO": SHARED_WINDOW % 2**32, "SR_GEMASK": np.uint64(2**32) - (np.uint64(1) << LANES)}


def register_to_predicates(registers, instruction):
    _, source, mask = instruction.operands
    byte = int(source.suffix[1]) if source.suffix else 0  # as in R4.B1
    bits = registers.word(source) >> np.uint64(8 * byte)
    for index in range(7):
        if mask.number >> index & 1:
            registers.store("P", index, bits >> np.uint64(index) & np.uint64(1) != 0)


def branch_indirectly(warp, instruction):
    register, displacement = instruction.operands
    control.jump_through(warp, register, warp.pc + SIZE + displacement.number)


def read_special(warp, instruction):
    destination, source = instruction.operands
    if source.text in SPECIAL:
        warp.registers.write(destination, SPECIAL[source.text])
    else:
        control.read_special(warp, instruction)


WARP_INSTRUCTIONS.update(S2R=read_special, S2UR=read_special)
ARITHMETIC.setdefault("R2P", register_to_predicates)
for opcode, run in (dict.fromkeys(SKIPPED.split(), control.nothing) | {"BRX": branch_indirectly}).items():
    WARP_INSTRUCTIONS.setdefault(opcode, run)
