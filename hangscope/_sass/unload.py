"""Turns chosen functions of a loaded image back into a small image as the compiler wrote it.

Given load addresses, nvdisasm omits the targets of jump tables, refuses data and relocated code, and can spin on a
line table. It also spends time and memory on every section, whether or not it is asked to print it.
"""

from collections.abc import Collection

import numpy as np

from hangscope import _elf
from hangscope._errors import HangscopeError
from hangscope._sass.image import EXECUTABLE, NO_CONTENT, STRING_TABLE, SYMBOL, SYMBOL_TABLE, Image, Relocation

_ADDRESS, _LOW_WORD, _HIGH_WORD, _CALL, _WIDE_CALL = 0x2, 0x38, 0x39, 0x3A, 0x4B
_IMMEDIATE = (2**32 - 1) << 32
# The bits of an instruction that each kind of relocation fills. The compiler leaves them clear.
_FIELDS = {
    _LOW_WORD: _IMMEDIATE,
    _HIGH_WORD: _IMMEDIATE,
    _CALL: (2**47 - 1) << 34,
    _WIDE_CALL: (2**47 - 1) << 34 | 0xFF << 16,
}
_UNREAD = (".debug_frame", ".nv_debug_", ".nv.merc.", ".nv.capmerc.")
_TABLES_OF_THE_IMAGE = (SYMBOL_TABLE, STRING_TABLE)  # their `info` names no section
_ALIGNMENT = 128


def as_compiled(image: Image, index: int) -> bytes:
    """A section's content with the loader's patches undone, which is the same wherever it was loaded."""
    if not image.is_loaded:
        return image.content(index)
    if index == image.symbol_table:
        symbols = image.symbols.copy()
        symbols["value"] -= image.symbol_bases
        symbols["value"][(symbols["section"] == 0) & (symbols["value"] >= 2**32)] = 0  # the driver's own routines
        return symbols.tobytes()
    content = bytearray(image.content(index))
    for relocation in image.relocations(index):
        place = memoryview(content)[relocation.offset :][: 8 if relocation.kind == _ADDRESS else 16]
        place[:] = _unpatched(image, relocation, int.from_bytes(place, "little")).to_bytes(len(place), "little")
    return bytes(content)


def _unpatched(image: Image, relocation: Relocation, bits: int) -> int:
    if relocation.kind != _ADDRESS:
        return bits & ~_FIELDS.get(relocation.kind, 0)
    if relocation.addend is not None:
        return 0
    return bits - int(image.symbols["value"][relocation.symbol]) if _holds_address(image, relocation, bits) else bits


def _holds_address(image: Image, relocation: Relocation, bits: int) -> bool:
    return bool(image.symbol_bases[relocation.symbol]) and bits >= int(image.symbols["value"][relocation.symbol])


def loaded_immediates(image: Image, index: int) -> dict[int, int]:
    """The half of an address that each relocated instruction of a section holds on the GPU, by its offset.

    cuda-gdb does not patch the code of a lazily loaded function, so a half that is absent is worked out.
    """
    found = {}
    start = int(image.rows["offset"][index])
    for offset, kind, symbol, addend in image.relocations(index):
        if kind not in (_LOW_WORD, _HIGH_WORD):
            continue
        if patched := int.from_bytes(image.read(start + offset + 4, 4), "little"):
            found[offset] = patched
        elif image.symbol_bases[symbol]:
            address = int(image.symbols["value"][symbol]) + (addend or 0)
            found[offset] = (address >> 32 if kind == _HIGH_WORD else address) % 2**32
    return found


def excerpt(image: Image, functions: Collection[int]) -> bytearray:
    """An unloaded image with these code sections. The others are emptied, so nothing is renumbered."""
    rows = image.rows.copy()
    rows["address"] = 0
    dropped = _needless(image, functions)
    rows["size"][dropped] = 0
    output = bytearray(image.read(0, _elf.HEADER_SIZE))
    for index in np.flatnonzero(rows["type"] != 0).tolist():
        output += bytes(-len(output) % _ALIGNMENT if rows["size"][index] else 0)
        rows["offset"][index] = len(output)
        if rows["size"][index] and rows["type"][index] != NO_CONTENT:
            output += _without_dropped_symbols(image, index, dropped)
        if len(output) > 2 * len(image.data) + _ALIGNMENT * len(rows):
            raise HangscopeError("it is corrupt: its sections overlap")
    output += bytes(-len(output) % _ALIGNMENT)
    output[: _elf.HEADER_SIZE] = _elf.with_sections_at(bytes(output[: _elf.HEADER_SIZE]), len(output))
    return output + rows.tobytes()


def _needless(image: Image, functions: Collection[int]) -> _elf.Rows:
    """For each section, whether it is another function's or nvdisasm has no use for it."""
    rows = image.rows
    is_code = rows["flags"] & EXECUTABLE != 0
    needless = is_code | np.array([name.startswith(_UNREAD) for name in image.names])
    needless[list(functions)] = False
    has_owner = ~is_code & ~np.isin(rows["type"], _TABLES_OF_THE_IMAGE) & (rows["info"] < len(rows))
    for _ in range(2):  # a function owns its constants, and they own their relocations
        needless |= has_owner & needless[rows["info"] * has_owner]
    return needless


def _without_dropped_symbols(image: Image, index: int, dropped: _elf.Rows) -> bytes:
    content = as_compiled(image, index)
    if index != image.symbol_table:
        return content
    symbols = np.frombuffer(content, SYMBOL, len(image.symbols)).copy()
    emptied = np.isin(symbols["section"], np.flatnonzero(dropped))
    symbols["value"][emptied] = symbols["size"][emptied] = 0
    return symbols.tobytes()
