"""Pipes that never make the warden wait, whatever becomes of their other ends."""

import os
import select
from collections.abc import Iterable


class LineReader:
    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor, self.has_ended = descriptor, False
        self._partial = bytearray()

    def read(self) -> list[bytes]:
        """The whole lines that have come, without their ends."""
        lines: list[bytes] = []
        while not self.has_ended:
            try:
                data = os.read(self.descriptor, 2**20)
            except BlockingIOError:
                break
            self.has_ended = not data
            self._partial += data
            if b"\n" in data:
                *whole, self._partial = self._partial.split(b"\n")
                lines += map(bytes, whole)
        return lines


class Writer:
    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor, self.is_open = descriptor, True
        self.unsent = bytearray()

    def write(self, lines: Iterable[bytes]) -> None:
        if self.is_open:
            self.unsent += b"".join(line + b"\n" for line in lines)
        try:
            while self.unsent:
                del self.unsent[: os.write(self.descriptor, self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.close()

    def close(self) -> None:
        if self.is_open:
            os.close(self.descriptor)
        self.is_open = False
        self.unsent.clear()


def wait_for_any(readers: Iterable[LineReader], writers: Iterable[Writer], seconds: float) -> None:
    readable = [reader.descriptor for reader in readers if not reader.has_ended]
    select.select(readable, [writer.descriptor for writer in writers if writer.unsent], [], seconds)
