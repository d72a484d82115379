"""Symbols as their authors wrote them."""

import os
import re
import signal
from functools import lru_cache

import cxxfilt

_MANGLED = re.compile(r"(?:__nv_static_\w{1,256}?_)?(_Z[\w.$]{1,16384})", re.ASCII)
# Each reference to an earlier type can double the output, so a short symbol can take all memory.
_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,3}_")
_HARMLESS_REFERENCES = 8
_LENGTH = re.compile(r"[1-9][0-9]{0,3}")
_LONGEST_EXPANDED = 1024  # libstdc++ refuses longer symbols, which CUTLASS often has
_CPU_SECONDS, _LONGEST_RESULT = 0.05, 50_000


@lru_cache(maxsize=4096)
def demangle(name: str) -> str:
    """The name itself, unless it is a C++ symbol that can be read."""
    if not (found := _MANGLED.fullmatch(name)):
        return name
    symbol = found[1]
    text = _expand(symbol) if len(_REFERENCE.findall(symbol)) <= _HARMLESS_REFERENCES else _expand_in_child(symbol)
    if 0 < len(text) <= _LONGEST_RESULT:
        return text
    return _outline(symbol) or name if len(symbol) > _LONGEST_EXPANDED else name


def _outline(symbol: str) -> str:
    """A template's name without its arguments."""
    parts, at = [], 3 if symbol.startswith("_ZN") else 2
    while found := _LENGTH.match(symbol, at):
        at = found.end() + int(found[0])
        parts.append(symbol[found.end() : at])
    return f"{'::'.join(parts)}<...>" if parts and symbol.startswith("I", at) else ""


def _expand(name: str) -> str:
    try:
        return str(cxxfilt.demangle(name))
    except cxxfilt.Error:
        return ""


def _expand_in_child(name: str) -> str:
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
            os.write(writing, _expand(name)[: _LONGEST_RESULT + 1].encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    os.waitpid(child, 0)
    return text
