"""What a `print` or `x` command reads, and the bytes that its output stands for."""

import re
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from hangscope._read.log.records import REGISTER

MAX_ELEMENTS = 2**18  # of one value

_SPACES = {"global": "global", "generic": "global", "managed_global": "global", "shared": "shared", "local": "local"}
_SPACES["parameter"] = "constant"
_QUALIFIER = re.compile(r"@\s*(managed_global|global|generic|shared|local|parameter|constant)")
_BANK = re.compile(r"\$_cuda_const_bank\((\w{1,10}),([\w+*]{1,60})\)")
_SIZES = (
    (r"(?:u?int|[us])8(?:_t)?|(?:unsigned|signed)?char", 1),
    (r"(?:u?int|[us])16(?:_t)?|(?:unsigned|signed)?short(?:unsigned)?(?:int)?", 2),
    (r"(?:u?int|[us])32(?:_t)?|(?:unsigned|signed)(?:int)?|u?int", 4),
    (r"(?:u?int|[us])64(?:_t)?|(?:unsigned|signed)?(?:long){1,2}(?:unsigned)?(?:int)?|size_t|uintptr_t|\w+\*", 8),
)
_UNITS = {"b": 1, "h": 2, "w": 4, "g": 8}
_CAST = r"\((?P<type>\w+\*?)\*\)(?P<address>[\w$]+|\([\w$+*]+\))"
_FORMS = [
    re.compile(rf"{form}(?:@(?P<count>\w+))?")
    for form in (
        rf"\*{_CAST}",
        rf"\*\({_CAST}(?:\+(?P<index>\w+))?\)",
        rf"\({_CAST}\)\[(?P<index>\w+)\]",
        r"\*\((?P<type>\w+)\(\*\)\[(?P<length>\w+)\]\)(?P<address>[\w$]+)",
        r"\{(?P<type>\w+)\}(?P<address>[\w$]+)",
    )
]
_ELEMENT = re.compile(r"(?:\([^()]{1,80}\) ?)?(-?\w{1,64})(?: '.{1,6}')?(?: ?<repeats ?(\d{1,9}) ?times>| <[^>]*>)?")
_RADIXES = {"x": 16, "z": 16, "a": 16, "o": 8, "t": 2, "d": 10, "u": 10}


class Place(NamedTuple):
    space: str
    bank: int | None
    address: int | None  # None where only the output tells
    size: int  # of one element
    elements: int


def number(text: str, letter: str = "") -> int | None:
    """As C spells it, or as one of gdb's format letters prints it."""
    octal = re.fullmatch("0[0-7]+", text) and not letter
    try:
        return int(text, 8 if octal else _RADIXES.get(letter, 0)) if len(text) <= 66 else None
    except ValueError:
        return None


def _arithmetic(text: str, history: dict[str, int]) -> int | None:
    total = 0
    for term in text.strip("()").split("+"):
        factors = [history.get(word, number(word.rstrip("ULul"))) for word in term.split("*")]
        known = [factor for factor in factors if factor is not None]
        if len(known) < len(factors):
            return None
        total += prod(known)
    return total if 0 <= total < 2**64 else None


def _space_of(expression: str) -> tuple[str, int | None, int | None] | None:
    """The space, bank and bank offset. The first qualifier is the outermost, and so the one that is read."""
    qualifier, bank = _QUALIFIER.search(expression), _BANK.search("".join(expression.split()))
    if qualifier and qualifier[1] != "constant":
        return _SPACES[qualifier[1]], 0 if qualifier[1] == "parameter" else None, None
    if bank and (which := number(bank[1])) is not None and (offset := _arithmetic(bank[2], {})) is not None:
        return ("constant", which, offset) if 0 <= which < 32 else None
    return None


def printed_place(expression: str, history: dict[str, int]) -> Place | None:
    if not (space := _space_of(expression)):
        return None
    bare = _BANK.sub("0", re.sub(r"\b(?:const|volatile)\b|\s", "", _QUALIFIER.sub(" ", expression)))
    if space[2] is not None and re.fullmatch(r"\*0(?:@\w+)?", bare):
        bare = f"*(int*){bare[1:]}"
    found = next(filter(None, (form.fullmatch(bare) for form in _FORMS)), None)
    if not found:
        return None
    parts = found.groupdict()
    size = next((size for pattern, size in _SIZES if re.fullmatch(pattern, parts["type"])), None)
    address = _arithmetic(parts["address"], history)
    index, count = number(parts.get("index") or "0"), number(parts["count"] or parts.get("length") or "1")
    if size is None or address is None or index is None or count is None or (space[2] is not None and address):
        return None
    return Place(*space[:2], (space[2] or address) + index * size, size, min(count, MAX_ELEMENTS))


def examined_place(expression: str, count: int, letters: str) -> Place | None:
    """The size is 0 where the command leaves it to gdb, which keeps the last one used."""
    space = _space_of(expression)
    if not space or set(letters) & set("fcsi"):
        return None
    if space[2] is not None and not _BANK.fullmatch(re.sub(r"\s|^\s*\([\w@ ]+\*\s*\)", "", expression)):
        return None
    size = 8 if "a" in letters else next((_UNITS[letter] for letter in letters if letter in _UNITS), 0)
    return Place(*space, size, count)


def printed_registers(expression: str) -> list[str]:
    names = "".join(expression.split()).removeprefix("{").removesuffix("}").split(",")
    return [name[1:] for name in names] if all(re.fullmatch(rf"\$(?:{REGISTER}|pc)", name) for name in names) else []


def elements(text: str, letter: str) -> Iterator[tuple[int, int]]:
    """Each value with its repeat count, up to the first that is cut off or is no integer."""
    text = text.strip().removeprefix("(void (*)()) ")
    parts = text.removeprefix("{").partition("}")[0].split(",")
    if text.startswith("{") and "}" not in text:
        parts.pop()
    for part in parts:
        found = _ELEMENT.fullmatch(part.strip().removesuffix("..."))
        value = number(found[1], letter) if found else None
        if not found or value is None:
            return
        yield value, int(found[2] or 1)


def as_bytes(value: int, size: int) -> bytes | None:
    """None for a value that cannot have that size."""
    bits = 8 * size
    return (value % 2**bits).to_bytes(size, "little") if -(2 ** (bits - 1)) <= value < 2**bits else None
