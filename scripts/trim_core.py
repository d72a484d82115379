"""Cuts a captured GPU core down for sample_dumps/: trim_core.py CORE OUT.xz [OLD NEW]...

It keeps the tables, the registers, the running kernels' own modules and the memory that a snapshot would hold.
The driver's own modules and all other global memory become zeros. Each OLD text, such as a folder in the line
table, is replaced by a NEW one of the same length.
"""

import lzma
import sys
from pathlib import Path

from hangscope._diagnose.engine import diagnose
from hangscope._live.baseline import record_baseline
from hangscope._read.core_file import CoreFile
from hangscope._read.core_layout import Kind
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import GLOBAL

UNRELOCATED_IMAGE = 0x80000006


def trimmed(path):
    snapshot, content = open_snapshot(path), bytearray(path.read_bytes())
    record_baseline(snapshot)
    diagnose(snapshot)
    with path.open("rb") as file:
        core = CoreFile(file)
        kept = [(address, len(data)) for address, data in snapshot.memory.get(GLOBAL, ())]
        for table in core.all_of(Kind.BANK).tolist():
            kept += [(address, size) for address, size, bank in core.table(Kind.BANK, table).tolist() if bank == 0]
        own_images = {module.image for module in snapshot.modules}
        header_table = int.from_bytes(content[0x28:0x30], "little")
        for kind in (UNRELOCATED_IMAGE, Kind.RELOCATED_IMAGE, Kind.GLOBAL, Kind.MANAGED):
            for section in core.all_of(kind).tolist():
                (start, offset, size), original = core.span(section), core.data(section)
                if original in own_images:
                    continue
                content[offset : offset + size] = bytes(size)
                if kind in (Kind.GLOBAL, Kind.MANAGED):
                    for address, length in kept:
                        first, end = max(address - start, 0), min(address + length - start, size)
                        if first < end:
                            content[offset + first : offset + end] = original[first:end]
                else:  # SHT_NULL, so that no reader takes the zeros for an image
                    content[header_table + 64 * section + 4 : header_table + 64 * section + 8] = bytes(4)
    return bytes(content)


def main(core, output, *texts):
    content = trimmed(Path(core))
    for old, new in zip(texts[::2], texts[1::2], strict=True):
        if len(old) != len(new):
            sys.exit(f"{old!r} and {new!r} differ in length")
        content = content.replace(old.encode(), new.encode())
    Path(output).write_bytes(lzma.compress(content))


if __name__ == "__main__":
    main(*sys.argv[1:])
