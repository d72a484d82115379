"""Turns the paths on a command line into captures, one at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._read.files import is_plain_text, naming, open_snapshots, open_unpacked
from hangscope._snapshot.model import Snapshot

Opener = Callable[[Path], Iterator[tuple[str, Snapshot]]]


class Inputs:
    """Text files named side by side are one log. Among several inputs, one that cannot be read stops nothing."""

    def __init__(self, paths: Sequence[Path], opener: Opener = open_snapshots) -> None:
        self._paths, self._opener = paths, opener
        self.unreadable: list[tuple[str, str]] = []
        self.are_ranks = any(path.is_dir() for path in paths)

    def __iter__(self) -> Iterator[tuple[str, Snapshot]]:
        files = [file for path in self._paths for file in _files_in(path)]
        logs = [path for path in self._paths if is_plain_text(path)]
        if len(self._paths) == 1 and all(map(is_plain_text, files)):
            logs = files
        if len(logs) > 1:
            yield _joined_log(logs)
            files = [file for file in files if file not in logs]
        found = len(logs) > 1
        for file in files:
            try:
                for entry in self._opener(file):
                    found = True
                    yield entry
            except HangscopeError as error:
                if len(files) == 1 and not found:
                    raise
                self.unreadable.append((str(file), str(error).removeprefix(f"{file}: ")))
        if not found:
            raise HangscopeError("nothing could be read: {}: {}".format(*self.unreadable[0]))


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in path.rglob("*") if file.is_file() and not file.name.startswith(".")]
    if not files:
        raise HangscopeError(f"{path}: the folder is empty")
    return sorted(files, key=lambda file: (len(str(file)), file))  # rank9 before rank10


def _joined_log(paths: list[Path]) -> tuple[str, Snapshot]:
    from hangscope._read.log import read_log

    with naming(paths[0]), ExitStack() as stack:
        return " + ".join(map(str, paths)), read_log([stack.enter_context(open_unpacked(path, [])) for path in paths])
