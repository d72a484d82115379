"""The tables of a GPU core file, after cudacoredump.h. Newer drivers add fields only at the end of a row."""

from enum import IntEnum
from functools import lru_cache

import numpy as np

from hangscope._elf import Rows


class Kind(IntEnum):
    MANAGED = 0x80000001
    GLOBAL = 0x80000002
    LOCAL = 0x80000003
    SHARED = 0x80000004
    REGISTERS = 0x80000005
    RELOCATED_IMAGE = 0x80000007
    BACKTRACE = 0x80000008
    DEVICE = 0x80000009
    CONTEXT = 0x8000000A
    SM = 0x8000000B
    GRID = 0x8000000C
    CTA = 0x8000000D
    WARP = 0x8000000E
    LANE = 0x8000000F
    MODULE = 0x80000010
    PREDICATES = 0x80000011
    PARAMETERS = 0x80000012
    UNIFORM_REGISTERS = 0x80000013
    UNIFORM_PREDICATES = 0x80000014
    BANK = 0x80000015
    METADATA = 0x80000016


_U32, _U64, _DIM3 = "<u4", "<u8", "(3,)<u4"
# Field: (offset, format). A row too short for a field reads it as zero.
_FIELDS: dict[Kind, dict[str, tuple[int, str]]] = {
    Kind.DEVICE: {
        "name": (0, _U64),
        "chip": (8, _U64),
        "id": (24, _U32),
        "bus": (28, _U32),
        "slot": (32, _U32),
        "sms": (36, _U32),
        "warps": (40, _U32),
        "major": (56, _U32),
        "minor": (60, _U32),
    },
    Kind.MODULE: {"handle": (0, _U64)},
    Kind.GRID: {
        "id": (0, _U64),
        "entry": (24, _U64),
        "module": (32, _U64),
        "parameters": (48, _U64),
        "registers": (68, _U32),
        "size": (72, _DIM3),
        "block": (84, _DIM3),
        "cluster": (104, _DIM3),
    },
    Kind.SM: {"id": (0, _U32)},
    Kind.CTA: {"grid": (0, _U64), "index": (8, _DIM3)},
    Kind.WARP: {"error_pc": (0, _U64), "error_pc_valid": (24, _U32), "shared": (40, _U32)},
    Kind.LANE: {"pc": (0, _U64), "thread": (20, _DIM3), "exception": (32, _U32)},
    Kind.BACKTRACE: {"address": (8, _U64), "level": (16, _U32)},
    Kind.BANK: {"address": (0, _U64), "size": (8, _U32), "id": (12, _U32)},
    Kind.METADATA: {"generator": (0, _U64), "driver": (8, "(2,)<u4"), "cuda": (16, "(2,)<u4"), "time": (28, _U32)},
}
SHORTEST_ROW = {Kind.DEVICE: 72, Kind.GRID: 104, Kind.CTA: 20, Kind.WARP: 28, Kind.LANE: 36}
LONGEST_ROW = 1024

# CUDBGException_t, worded as cuda-gdb's lane table words them. It has no words for 11 and 16.
EXCEPTIONS = {
    1: "Lane Illegal Address",
    2: "Lane User Stack Overflow",
    3: "Device Hardware Stack Overflow",
    4: "Warp Illegal Instruction",
    5: "Warp Out-of-range Address",
    6: "Warp Misaligned Address",
    7: "Warp Invalid Address Space",
    8: "Warp Invalid PC",
    9: "Warp Hardware Stack Overflow",
    10: "Device Illegal Address",
    11: "Lane Misaligned Address",
    12: "Warp Assert",
    13: "Lane Syscall Error",
    14: "Warp Illegal Address",
    15: "Non-migratable System-scoped Atomic Access",
    16: "Lane Invalid Atomic Access",
    17: "Cluster out of range address",
    18: "Cluster target block not present",
    19: "Warp Stack Canary",
    20: "Warp Tensor Memory Access Check",
    21: "Warp Tensor Memory Leak",
    22: "Warp Call Requires Newer Driver",
    23: "Warp Misaligned PC",
    24: "Warp PC Overflow",
    25: "Warp Misaligned Register",
    26: "Warp Illegal Instruction Encoding",
    27: "Warp Illegal Instruction Parameter",
    28: "Warp Out of Range Register",
    29: "Warp Illegal Constant Address Access",
    30: "Warp MMU Fault",
    31: "Warp Barrier Arrival Mismatch",
    32: "Warp Shared Memory Issue",
    33: "Warp API Stack Error",
    34: "Warp Block Not Present",
    35: "Warp User Stack Overflow",
}


def parse_rows(kind: Kind, data: bytes, row_size: int) -> Rows:
    layout, count = _row_layout(kind, row_size), len(data) // row_size
    if row_size == layout.itemsize:
        return np.frombuffer(data, layout, count)
    raw = np.frombuffer(data, np.uint8, count * row_size).reshape(-1, row_size)
    return np.pad(raw, ((0, 0), (0, layout.itemsize - row_size))).reshape(-1).view(layout)


@lru_cache(maxsize=64)
def _row_layout(kind: Kind, row_size: int) -> np.dtype[np.void]:
    """Longer than `row_size` where an older driver's rows lack the last fields."""
    fields = _FIELDS[kind]
    needed = max(offset + np.dtype(form).itemsize for offset, form in fields.values())
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": max(row_size, needed)})
