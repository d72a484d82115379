"""Reads zstd as gzip.open reads gzip. zstandard's own reader takes a file that is cut short for a whole one."""

import io
from collections.abc import Iterator
from typing import IO, Any

import zstandard

_PIECE = 512  # which can unpack to 16 MiB


def open_zstd(file: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Reader(file))


class _Reader(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._blocks = filter(None, _unpack(file))
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._block.readinto(buffer):
            return count
        self._block = io.BytesIO(next(self._blocks, b""))
        return self._block.readinto(buffer)


def _unpack(file: IO[bytes]) -> Iterator[bytes]:
    piece = file.read(_PIECE)
    while piece:
        frame = zstandard.ZstdDecompressor().decompressobj()
        while not frame.eof:
            if not piece:
                raise EOFError("it ends within a frame")
            yield frame.decompress(piece)
            piece = frame.unused_data or file.read(_PIECE)
