"""Symbols as their authors wrote them."""

import os
import re
import signal
from functools import lru_cache

import cxxfilt

_MANGLED = re.compile(r"(?:__nv_static_\w{1,256}?_)?(_Z[\w.$]{1,4096})", re.ASCII)
# Each reference to an earlier type can double the output, so a short symbol can take all memory.
_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,3}_")
_HARMLESS_REFERENCES = 8
_CPU_SECONDS, _LONGEST_RESULT = 0.05, 50_000


@lru_cache(maxsize=4096)
def demangle(name: str) -> str:
    """The name itself, unless it is a C++ symbol that can be read."""
    if not (found := _MANGLED.fullmatch(name)):
        return name
    symbol = found[1]
    text = _expand(symbol) if len(_REFERENCE.findall(symbol)) <= _HARMLESS_REFERENCES else _expand_in_child(symbol)
    return text if 0 < len(text) <= _LONGEST_RESULT else name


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
