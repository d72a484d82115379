"""Loads a pickle that holds only dicts, lists, strings and numbers. It can import and call nothing.

Python's own unpickler does the work, since nothing written in Python is quick enough for thousands of dumps. It only
gets a stream whose every opcode has been checked, and in which no tuple survives: hashing a deeply nested one would
overflow the C stack.
"""

import io
import pickle
import re
from typing import Any, NoReturn

from hangscope._errors import HangscopeError


def _counted(width: int) -> bytes:
    """A pattern for a length below 256, in so many bytes, and then for that many bytes."""
    lengths = (re.escape(length.to_bytes(width, "little")) + b".{%d}" % length for length in range(256))
    return b"(?:" + b"|".join(lengths) + b")"


# The commonest first.
_DATA_OPCODES = (
    rb"h.",  # a read of the memo
    rb"[(\]}aesuN\x88\x89\x94]",  # marks, lists, dicts, None, booleans, MEMOIZE
    rb"r..[\x00-\x3f]\x00",  # a write to the memo, which grows to the largest index
    rb"[jJ]....",
    rb"[qK\x80].",  # a write to the memo, a small integer, the protocol
    rb"M..",
    rb"G.{8}",
    rb"\x8a(?:" + b"|".join(re.escape(bytes([length])) + b".{%d}" % length for length in range(10)) + rb")",
    b"X" + _counted(4),
    rb"\x8c" + _counted(1),
)
# Bounded, since the matcher keeps a mark for each repetition.
_PLAIN_RUN = re.compile(b"(?:" + b"|".join(_DATA_OPCODES) + b"){0,4096}", re.DOTALL)
_TUPLES = (pickle.TUPLE, pickle.EMPTY_TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)
_FRAME_BYTES = 9
_MAX_CONTAINERS = 20_000_000


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("it names a class")

    def persistent_load(self, items: Any) -> list[Any]:
        """`_checked` sends every tuple here."""
        return list(items)


def load_plain(data: bytes) -> Any:
    if len(data) > _MAX_CONTAINERS and data.count(pickle.EMPTY_DICT) + data.count(pickle.EMPTY_LIST) > _MAX_CONTAINERS:
        raise HangscopeError(f"it holds more than {_MAX_CONTAINERS:,} records, which is the limit")
    try:
        return _Unpickler(io.BufferedReader(io.BytesIO(_checked(data)), 2**16)).load()
    except (pickle.UnpicklingError, ValueError, TypeError, AttributeError, IndexError, EOFError) as error:
        raise HangscopeError(f"the pickle is corrupt ({error})") from error


def _checked(data: bytes) -> bytearray:
    checked, at = bytearray(), 0
    while True:
        run = _PLAIN_RUN.match(data, at)
        assert run  # it may be empty
        if run.end() > at:
            checked += run[0]
            at = run.end()
        opcode = data[at : at + 1]
        if opcode in _TUPLES:
            checked += opcode + pickle.BINPERSID
            at += 1
        elif opcode == pickle.STOP:
            return checked + opcode
        elif opcode == pickle.FRAME:  # only a hint for buffering, and its length no longer holds
            at += _FRAME_BYTES
        elif opcode == pickle.BINUNICODE:
            end = at + 5 + int.from_bytes(data[at + 1 : at + 5], "little")
            checked += data[at:end]
            at = end
        elif not run[0]:
            raise _refusal(data, at)


def _refusal(data: bytes, at: int) -> HangscopeError:
    if pickle.STOP not in data[at:][-1:]:
        return HangscopeError("the pickle is cut short")
    return HangscopeError("it is a pickle that holds more than plain data, so it is no Flight Recorder dump")
