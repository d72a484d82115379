"""Symbols as their authors wrote them."""

import re
from functools import lru_cache

import cxxfilt

_MANGLED = re.compile(r"_Z[\w.$]{1,4096}", re.ASCII)
# Each reference to an earlier type can double the output, so a short symbol can take all memory.
_TEMPLATE_OF_REFERENCES = re.compile(r"S[0-9A-Z]*_(?=S[0-9A-Z]*_)")
_MAX_NESTED_REFERENCES = 20


@lru_cache(maxsize=4096)
def demangle(name: str) -> str:
    """The name itself, unless it is a C++ symbol that can be read."""
    if not _MANGLED.fullmatch(name) or len(set(_TEMPLATE_OF_REFERENCES.findall(name))) > _MAX_NESTED_REFERENCES:
        return name
    try:
        return str(cxxfilt.demangle(name))
    except cxxfilt.Error:
        return name
