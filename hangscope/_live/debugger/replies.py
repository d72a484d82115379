"""The text of GDB's machine interface (MI), in both directions."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pygdbmi.gdbmiparser import parse_response

from hangscope._snapshot.model import Dim3

_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"e": b"\x1b"}
_FIELD = re.compile(r'([\w-]+)="([^"\\]*(?:\\.[^"\\]*)*)"')


def quote(text: str) -> str:
    """One MI argument, whatever it holds."""
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'


def unquote(text: str) -> str:
    def byte(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 8) & 255]) if len(found[1]) == 3 else _NAMED_ESCAPES.get(found[1], found[1])

    return _ESCAPE.sub(byte, text.encode()).decode(errors="replace") if "\\" in text else text


def console(command: str) -> str:
    return f"-interpreter-exec console {quote(command)}"


def evaluate(expression: str) -> str:
    return f"-data-evaluate-expression {quote(expression)}"


def parse_dim3(text: str) -> Dim3:
    x, y, z = map(int, re.findall(r"\d+", text))
    return x, y, z


@dataclass
class Reply:
    record: str  # from its ^ on
    printed: str = ""  # on the console meanwhile

    @property
    def ok(self) -> bool:
        return not self.record.startswith("^error")

    def field(self, name: str) -> str | None:
        return next((unquote(found[2]) for found in _FIELD.finditer(self.record) if found[1] == name), None)

    def rows(self, first_field: str) -> list[dict[str, str]]:
        """The flat tuples of a table or list. A full parse of a large table would take longer than the capture."""
        rows: list[dict[str, str]] = []
        for name, value in _FIELD.findall(self.record):
            if name == first_field:
                rows.append({})
            if rows:
                rows[-1].setdefault(name, unquote(value))
        return rows

    @cached_property
    def payload(self) -> dict[str, Any]:
        payload = parse_response(self.record)["payload"] if self.ok else None
        return payload if isinstance(payload, dict) else {}
