"""Takes the load addresses out of an image again.

The driver leaves a loaded module's relocations in place, and nvdisasm refuses code that has both an address and
relocations against its own labels, as code that calls functions does.
"""

import numpy as np

from hangscope import _elf

SYMBOL_TABLE, _WITH_ADDENDS, _WITHOUT_ADDENDS, EXECUTABLE = 2, 4, 9, 4
SYMBOL = np.dtype({"names": ["section", "value"], "formats": ["<u2", "<u8"], "offsets": [6, 8], "itemsize": 24})


def unloaded(image: bytes) -> bytes | bytearray:
    header = _elf.parse_header(image)
    assert header
    stored, _ = _elf.read_sections(header, lambda offset, size: image[offset : offset + size])
    load_address = np.where(stored["flags"] & EXECUTABLE, stored["address"], 0)
    is_table = (
        np.isin(stored["type"], (_WITH_ADDENDS, _WITHOUT_ADDENDS))
        & (stored["size"] > 0)
        & (stored["info"] < len(stored))
    )
    tables = [index for index in np.flatnonzero(is_table).tolist() if load_address[stored["info"][index]]]
    if not tables:
        return image
    copy = bytearray(image)
    sections = np.frombuffer(copy, _elf.SECTION, len(stored), header.table_offset)
    sections["address"] -= load_address
    for index in np.flatnonzero(stored["type"] == SYMBOL_TABLE).tolist()[:1]:
        symbols = _rows(copy, stored[index], SYMBOL)
        placed = symbols["section"] < len(stored)
        symbols["value"][placed] -= np.minimum(load_address[symbols["section"][placed]], symbols["value"][placed])
    for index in tables:
        # Where the addend lives in the instruction, an address that has been patched in would be taken for one.
        if stored["type"][index] == _WITHOUT_ADDENDS and _is_applied(
            copy, stored[index], stored[stored["info"][index]]
        ):
            sections["size"][index] = 0
    return copy


def _rows(image: bytearray, section: np.void, row: np.dtype[np.generic]) -> _elf.Rows:
    content = memoryview(image)[int(section["offset"]) :][: int(section["size"])]
    return np.frombuffer(content, row, len(content) // row.itemsize)


def _is_applied(image: bytearray, table: np.void, code: np.void) -> bool:
    words = _rows(image, code, np.dtype("<u4"))
    immediates = _rows(image, table, np.dtype("<u8"))[::2] // 4 + 1
    return bool(words[immediates[immediates < len(words)]].any())
