"""Follows one `print` or `x` command through the lines of its output."""

import re

from hangscope._read.log.sitting import Focus, Read
from hangscope._read.log.values import Place, as_bytes, elements, examined_place, number, printed_place

_FORMAT_LETTERS = "xzaotdu"


def format_letter(letters: str) -> str:
    return next((letter for letter in letters if letter in _FORMAT_LETTERS), "")


def printed(focus: Focus, expression: str, letters: str, output: str, history: dict[str, int]) -> Read | None:
    place = None if set(letters) & set("fcs") else printed_place(expression, history)
    if not place or place.address is None:
        return None
    data = bytearray()
    for value, repeats in elements(output, format_letter(letters)):
        element = as_bytes(value, place.size)
        if element is None or len(data) // place.size + repeats > place.elements:
            return None
        data += element * repeats
    if output.rstrip().endswith("}") and "..." not in output[-8:] and len(data) != place.size * place.elements:
        return None  # some elements were lost on the way, and nothing says which
    return Read(focus, place.space, place.bank, place.address, bytes(data)) if data else None


class Examination:
    """An `x` command. Rows that do not follow on from the last belong to a command that the log does not show."""

    def __init__(self, expression: str, count: int, letters: str) -> None:
        self.place: Place | None = examined_place(expression, count, letters)
        self._letter = format_letter(letters)
        self._left = count
        self._next: int | None = None
        self._shift = 0  # from the printed address to the offset in a constant bank

    def repeat(self) -> None:
        self._left = self.place.elements if self.place else 0

    def row(self, focus: Focus, address: int, text: str) -> Read | None:
        place, words = self.place, text.split()[:8]
        if not place or not words or not self._follows_on(address):
            return None
        if self._next is None and place.address is not None:
            self._shift = place.address - address
        is_hex = words[0].startswith("0x")
        size = place.size or ((len(words[0]) - 2) // 2 if is_hex else 0)
        if size not in (1, 2, 4, 8) or not (is_hex or self._letter):
            return None
        data = self._leading_elements(words[: min(self._left, 16 // size)], size, is_hex)
        self._left -= len(data) // size
        self._next = address + len(data)
        return Read(focus, place.space, place.bank, address + self._shift, data) if data else None

    def _follows_on(self, address: int) -> bool:
        return self._left > 0 and (self._next is None or 0 <= address - self._next <= self._left * 8)

    def _leading_elements(self, words: list[str], size: int, is_hex: bool) -> bytes:
        """Up to the first that is damaged."""
        data = b""
        for word in words:
            whole = not is_hex or self._letter == "a" or re.fullmatch(f"0x[0-9a-f]{{{2 * size}}}", word)
            value = number(word, "x" if is_hex else self._letter) if whole else None
            element = None if value is None else as_bytes(value, size)
            if element is None:
                break
            data += element
        return data
