"""Constant bank 0: what the driver tells a kernel about its launch, then the parameters."""

import io
import struct

from elftools.elf.elffile import ELFFile

from stage.simulator.memory import LOCAL_WINDOW, SHARED_WINDOW, STACK_TOP


def parameters_offset(sm):
    return 0x380 if sm >= 100 else 0x210 if sm >= 90 else 0x160


def bank_zero(sm, grid, block, launch):
    bank = bytearray(parameters_offset(sm)) + launch.parameters
    if sm >= 100:
        struct.pack_into("<3I4x4I", bank, 0x360, *block, *grid, STACK_TOP)
        struct.pack_into("<2Q", bank, 0x2F0, SHARED_WINDOW, LOCAL_WINDOW)
    else:
        struct.pack_into("<6I2QI", bank, 0, *block, *grid, SHARED_WINDOW, LOCAL_WINDOW, STACK_TOP)
    # A cooperative launch's workspace is in %envreg1 (high word) and %envreg2.
    offset = 0x254 if sm >= 100 else 0x44 if sm >= 90 else 0x8C
    struct.pack_into("<2I", bank, offset, *divmod(launch.cooperative_workspace, 2**32))
    return bytes(bank)


def own_banks(image, kernel_name):
    """Bank 2, where a kernel has one to itself, holds its jump tables and the addresses of functions."""
    name = f".nv.constant2.{kernel_name}"
    if f"{name}\0".encode() not in image:
        return {}
    return {2: ELFFile(io.BytesIO(image)).get_section_by_name(name).data()}
