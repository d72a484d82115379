"""Reads a list of hosts: `a,b`, `gpu[01-04,07]`, or the host file of MPI, DeepSpeed or pdsh."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from hangscope._errors import HangscopeError

MAX_HOSTS = 20_000
_MAX_FILE_BYTES = 4 * 2**20
_LONGEST_NAME = 255
_MOST_SLOTS = 512
_PASSED_OVER = re.compile(r"#.*|(?<![^ \t])[\w-]+[ \t]*=[ \t]*\S+")  # comments, and settings such as slots=8
_WORD = re.compile(r"(?:\[[^\[\]\s]*\]|[^,\s])+")
_RANGES = re.compile(r"\[([0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]")
_WITH_NUMBER = re.compile(r"([^:]+):([0-9]+)")
_HOST = re.compile(r"(?:ssh://)?(?:\w[\w.+@-]*@)?(?:[\w:][\w.:%-]*|\[[\w:.%]+\](?::[0-9]+)?)", re.ASCII)


def read_hosts(text: str) -> list[str]:
    """In the order given, each once. `text` is the name of a file if there is such a file."""
    is_file = os.path.exists(text) and not os.path.isdir(text)
    if not is_file and "/" in text.replace("ssh://", ""):
        raise HangscopeError(f"there is no host file {text}")
    words = _words(_read_file(text) if is_file else text)
    hosts = list(islice((name for word in words for name in _expand(_without_slots(word, is_file))), MAX_HOSTS + 1))
    if len(hosts) > MAX_HOSTS:
        raise HangscopeError(f"--hosts names more than {MAX_HOSTS:,} hosts, which is the limit")
    for name in hosts:
        if not _HOST.fullmatch(name) or name.isdecimal():
            raise HangscopeError(f"{name!r} is not a host's name", "Give names, addresses or USER@HOST.")
    if not hosts:
        raise HangscopeError(f"{text if is_file else '--hosts'} names no host")
    return list(dict.fromkeys(hosts))


def _read_file(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise HangscopeError(f"{path} is past the limit of {_MAX_FILE_BYTES >> 20} MiB for a host file")
    if b"\0" in data:
        raise HangscopeError(f"{path} is not UTF-8 text")
    return data.decode("utf-8-sig", errors="replace")


def _words(text: str) -> list[str]:
    words = dict.fromkeys(word for line in text.splitlines() for word in _WORD.findall(_PASSED_OVER.sub("", line)))
    if too_long := next((word for word in words if len(_RANGES.sub("0", word)) > _LONGEST_NAME), None):
        raise HangscopeError(f"{too_long[:40]!r}... is too long for a host's name")
    return list(words)


def _without_slots(word: str, is_file: bool) -> str:
    """MPICH's host files count slots as HOST:8."""
    found = _WITH_NUMBER.fullmatch(word)
    if found is None:
        return word
    if is_file and int(found[2]) <= _MOST_SLOTS:
        return found[1]
    raise HangscopeError(f"ssh does not take a port as {word}", f"Write ssh://{word}, or set Port in ~/.ssh/config.")


def _expand(word: str) -> Iterator[str]:
    found = _RANGES.search(word)
    if found is None:
        yield word
        return
    for span in found[1].split(","):
        first, _, last = span.partition("-")
        if int(last or first) < int(first):
            raise HangscopeError(f"the range {span} in {word} runs backwards")
        for number in range(int(first), int(last or first) + 1):
            for rest in _expand(word[found.end() :]):
                yield f"{word[: found.start()]}{number:0{len(first)}}{rest}"
