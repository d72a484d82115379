"""What a job would have inherited had it been started directly, where Python or hangscope has changed that since."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from hangscope._live.thread_states import read_thread

# Python ignores both as it starts, and keeps no trace of what they were.
_IGNORED_BY_PYTHON = frozenset({signal.SIGPIPE, signal.SIGXFSZ})
_PASS_ON_WHAT_THEY_IGNORE = ("systemd", "sh", "dash", "bash", "zsh", "ksh")


def original_environment() -> dict[str, str]:
    """In the C locale, Python sets LC_CTYPE for itself."""
    variables = dict(os.environ)
    with suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        variables.pop("LC_CTYPE", None)
        for name, _, value in (entry.partition("=") for entry in entries):
            if name == "LC_CTYPE":
                variables[name] = value
    return variables


def ignored_signals() -> set[int]:
    """Call it before any handler is set. For the two that Python hides, it goes by a shell or systemd as the parent."""
    ignored = {int(number) for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN}
    parent = read_thread(os.getppid(), os.getppid())
    inherited = parent.ignored if parent and parent.name in _PASS_ON_WHAT_THEY_IGNORE else frozenset()
    return ignored - (_IGNORED_BY_PYTHON - inherited)


def reserve_closed_streams() -> None:
    """Otherwise the next file to be opened becomes one of them. They close at exec, so the job finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
