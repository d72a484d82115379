"""The ELF container of a GPU core."""

import struct

STRING_TABLE, CUDA_SECTIONS, EXTENDED_NUMBERING = 3, 0x80000000, 0xFF00
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")


class Strings:
    def __init__(self):
        self.data = bytearray(1)

    def add(self, text):
        offset = len(self.data)
        self.data += text.encode() + b"\0"
        return offset


class ElfWriter:
    def __init__(self):
        self.strings, self.names = Strings(), Strings()
        self.body, self.headers = bytearray(64), [b""]

    def add(self, name, kind, data, parent=(0, 0), address=0, row_size=0):
        """`parent` is a table's section and the row in it. Returns the new section's index."""
        name_offset = self.names.add(name)
        self.body += bytes(-len(self.body) % 8)
        self.headers.append(
            SECTION_HEADER.pack(name_offset, kind, 0, address, len(self.body), len(data), *parent, 0, row_size)
        )
        self.body += data
        return len(self.headers) - 1

    def finish(self):
        self.add(".strtab", STRING_TABLE, self.strings.data)
        names = self.add(".shstrtab", STRING_TABLE, self.names.data)
        count = len(self.headers)
        is_large = count >= EXTENDED_NUMBERING
        self.headers[0] = SECTION_HEADER.pack(0, 0, 0, 0, 0, count * is_large, names * is_large, 0, 0, 0)
        self.body += bytes(-len(self.body) % 8)
        numbering = (0, 0xFFFF) if is_large else (count, names)
        fields = 4, 0xBE, 1, 0, 0, len(self.body), 0, 64, 0, 0, 64, *numbering
        struct.pack_into("<16sHHIQQQIHHHHHH", self.body, 0, b"\x7fELF\2\1\1\x33\7", *fields)
        return self.body + b"".join(self.headers)
