"""The types that memory can be read as."""

import struct

from hangscope._errors import HangscopeError

MOST_VALUES = 2**20
TYPES = {
    "int8": "<b",
    "uint8": "<B",
    "int16": "<h",
    "uint16": "<H",
    "int32": "<i",
    "uint32": "<I",
    "int64": "<q",
    "uint64": "<Q",
    "float16": "<e",
    "bfloat16": "<H",
    "float32": "<f",
    "float64": "<d",
}


def size_of(type: str) -> int:
    if type not in TYPES:
        raise HangscopeError(f"{type!r} is not a type", f"The types are {', '.join(TYPES)}.")
    return struct.calcsize(TYPES[type])
