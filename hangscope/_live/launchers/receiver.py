"""Turns the nodes' lines into files, and keeps account of what has not arrived."""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._live.launchers import lines
from hangscope._live.many import Say, explain, snapshot_name


@dataclass
class Gathered:
    paths: list[Path] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # by node or process


class _Arrival:
    """A snapshot on its way in. It gets its name only when it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stack = ExitStack()
        self._file = self._stack.enter_context(atomic_write(path))
        self._digest = hashlib.sha256()

    def add(self, text: str) -> None:
        chunk = base64.b64decode(text, validate=True)
        self._digest.update(chunk)
        self._file.write(chunk)

    def finish(self, digest: str) -> None:
        if digest != self._digest.hexdigest():
            raise HangscopeError("it was damaged on the way")
        self._stack.close()

    def abandon(self) -> None:
        with suppress(OSError, HangscopeError):
            self._stack.__exit__(EOFError, EOFError(), None)


class Receiver:
    def __init__(self, nodes: Sequence[str], folder: Path, say: Say) -> None:
        self._folder, self._say = folder, say
        self.unfinished = set(nodes)
        self._owed: set[tuple[str, int]] = set()
        self._lost: set[tuple[str, int]] = set()
        self._arrivals: dict[tuple[str, int], _Arrival] = {}
        self._gathered = Gathered()

    def take(self, line: lines.Line) -> lines.Line | None:
        """Returns the answer that is due to a node."""
        if line.kind == lines.NOTE:
            self._say(f"{line.node}: {line.text}")
        elif line.kind == lines.FOUND:
            self._owed.add((line.node, line.pid))
            self._say(f"{line.node}: capturing {line.text}")
        elif line.kind == lines.FAILED:
            self._fail(line.node, line.pid, line.text)
        elif line.kind == lines.DONE:
            self.unfinished.discard(line.node)
            whole = all(node != line.node for node, _ in self._owed | self._lost | self._arrivals.keys())
            return lines.Line(line.node, lines.RELEASE if whole else lines.KEEP)
        elif line.kind in (lines.DATA, lines.END) and (line.node, line.pid) not in self._lost:
            self._receive(line)
        return None

    def _receive(self, line: lines.Line) -> None:
        key = line.node, line.pid
        try:
            if key not in self._arrivals:
                self._arrivals[key] = _Arrival(self._folder / snapshot_name(*key))
            if line.kind == lines.DATA:
                self._arrivals[key].add(line.text)
                return
            self._arrivals[key].finish(line.text)
            self._gathered.paths.append(path := self._arrivals.pop(key).path)
            self._owed.discard(key)
            self._say(f"Saved {path}")
        except (HangscopeError, OSError, ValueError) as error:
            self._lost.add(key)
            self._fail(*key, f"its snapshot did not arrive, and stays on the node: {explain(error)}")

    def _fail(self, node: str, pid: int, reason: str) -> None:
        self._owed.discard((node, pid))
        self._gathered.failures[f"process {pid} on {node}" if pid else node] = reason

    def give_up(self, node: str, reason: str) -> None:
        if node in self.unfinished:
            self.unfinished.remove(node)
            self._gathered.failures.setdefault(node, f"the node did not finish its captures: {reason}")

    def finish(self) -> Gathered:
        for arrival in self._arrivals.values():
            arrival.abandon()
        for node, pid in sorted(self._owed):
            self._fail(node, pid, "its snapshot did not arrive")
        for node in sorted(self.unfinished):
            self.give_up(node, "it was cancelled before its turn")
        self._gathered.paths.sort()
        return self._gathered
