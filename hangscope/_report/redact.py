"""Redacts everything in a snapshot that comes from the host. The kernel's code and names are left as they are."""

import getpass
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hangscope._report.capture import evidence_value
from hangscope._report.redact_secrets import SECRET_WORD
from hangscope._report.redact_text import WITHHELD, Redactor
from hangscope._report.redact_variables import is_harmless
from hangscope._snapshot.model import HostFrame, Snapshot
from hangscope._xid.messages import Scanner
from hangscope._xid.stamps import TASK, read_stamp

_SECRET_NAME = re.compile(SECRET_WORD, re.IGNORECASE)
_OPTION = re.compile(r"(--[A-Za-z][\w.-]{0,60}(?:=|$)|-[A-Za-z])(.*)", re.DOTALL)
_HARMLESS_ARGUMENT = re.compile(r"\d{1,6}(?:\.\d{1,4})?|[Tt]rue|[Ff]alse|[\w./-]+\.(?:py|sh)|")
_ARGUMENTS = re.compile(r" ?\([^()=]{0,200}=.*", re.DOTALL)
_KIND_OF_FIELD = {"host_name": "host", "user": "user", "serial": "serial"}
_FIELDS_LEFT_ALONE = frozenset({"version", "driver_version", "cuda_version", "machine", "pci_address"})
_MAX_DEPTH = 16


def learn_this_machine(redactor: Redactor) -> None:
    """A core or a log names no host or user, and is usually packed where it was taken."""
    redactor.learn("host", socket.gethostname())
    with suppress(KeyError, OSError, RuntimeError):
        redactor.learn("user", getpass.getuser())
        redactor.learn("user", Path.home().name)


def learn_log(redactor: Redactor, text: str) -> None:
    redactor.learn_from(text)
    for prefix in {message.prefix: None for message in Scanner().scan(text.splitlines(keepends=True))}:
        if not (host := read_stamp(prefix).host or "").startswith(TASK):
            redactor.learn("host", host)


def learn_snapshot(redactor: Redactor, snapshot: Snapshot) -> None:
    frames = [vars(frame) for thread in snapshot.host_threads for frame in thread.frames]
    for name, text in dict.fromkeys(_strings([snapshot.evidence, frames, snapshot.warnings])):
        if name in _KIND_OF_FIELD:
            redactor.learn(_KIND_OF_FIELD[name], text)
        elif name == "version" or name.endswith("_VERSION"):
            redactor.versions.add(text)
        redactor.learn_from(text)
    for name, value in _strings(evidence_value(snapshot, "environment", dict)):
        if _SECRET_NAME.search(name) and value != WITHHELD:
            redactor.learn("secret", value)
        elif not is_harmless(name, value):
            redactor.learn_possible_secret(value)
    words = _words(evidence_value(snapshot, "process", dict).get("command_line"))
    for _, value, is_secret in _arguments(words):
        if is_secret and value != WITHHELD:
            redactor.learn("secret", value)
    learn_log(redactor, evidence_value(snapshot, "kernel_log", str))


def without_arguments(function: str) -> str:
    return _ARGUMENTS.sub("", function)


class SnapshotRedactor:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._text = cache(redactor.text)  # ranks repeat each other

    def redact(self, snapshot: Snapshot) -> Snapshot:
        threads = [
            replace(thread, name=self._value(thread.name), frames=list(map(self._frame, thread.frames)))
            for thread in snapshot.host_threads
        ]
        evidence = self._value(snapshot.evidence)
        if variables := evidence_value(snapshot, "environment", dict):
            evidence["environment"] = {"value": {name: self._variable(name, str(v)) for name, v in variables.items()}}
        tools, warnings = self._value(snapshot.tools), self._value(snapshot.warnings)
        return replace(snapshot, host_threads=threads, evidence=evidence, tools=tools, warnings=warnings)

    def _frame(self, frame: HostFrame) -> HostFrame:
        function = frame.function and without_arguments(frame.function)
        return HostFrame(frame.pc, *map(self._value, (function, frame.library, frame.source)))

    def _value(self, value: Any, name: str = "", depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            return None
        if name == "command_line":
            return self._command_line(_words(value))
        if isinstance(value, dict):
            return {key: self._value(inner, key, depth + 1) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(inner, name, depth + 1) for inner in value]
        if value and name == "host_name":
            return self._redactor.host(str(value))
        if value and name in _KIND_OF_FIELD:
            return self._redactor.stand_in(_KIND_OF_FIELD[name], str(value))
        return self._text(value) if isinstance(value, str) and name not in _FIELDS_LEFT_ALONE else value

    def _variable(self, name: str, value: str) -> str:
        return self._text(value) if is_harmless(name, value) else self._redactor.stand_in("value", value)

    def _command_line(self, words: list[str]) -> list[str]:
        """Any argument may be a secret, so only what cannot be is kept: option names, small numbers and scripts."""
        kept = [self._text(word) for word in words[:1]]
        for option, value, is_secret in _arguments(words):
            harmless = _HARMLESS_ARGUMENT.fullmatch(value) and not (is_secret and value)
            kept.append(option + (self._text(value) if harmless else self._redactor.stand_in("value", value)))
        return kept


def _words(command_line: object) -> list[str]:
    words = [str(word) for word in command_line] if isinstance(command_line, list) else []
    return [*words[0].split(), *words[1:]] if words else []  # a process's title is all in its first word


def _arguments(words: list[str]) -> Iterator[tuple[str, str, bool]]:
    """Each argument as its option, its value, and whether an option's name says that the value is secret."""
    previous = ""
    for word in words[1:]:
        found = None if _SECRET_NAME.search(previous) and not word.startswith("--") else _OPTION.fullmatch(word)
        option, value = found.groups() if found else ("", word)
        yield option, value, bool(_SECRET_NAME.search(option or previous))
        previous = "" if value else option


def _strings(value: object, name: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list) and depth <= _MAX_DEPTH:
        for key, inner in value.items() if isinstance(value, dict) else ((name, inner) for inner in value):
            yield from _strings(inner, key, depth + 1)
