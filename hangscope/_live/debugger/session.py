"""The conversation with cuda-gdb, directly or through its warden. Every wait has a deadline."""

import os
import re
import resource
import select
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event, RLock

from hangscope._errors import HangscopeError
from hangscope._live.debugger.replies import Reply, unquote
from hangscope._live.warden import NOTICE
from hangscope._live.warden.debugger import working_folder

# Few enough to fit in the pipe, and to be over soon if cuda-gdb is left to finish them.
_IN_FLIGHT = 32
_TICK_SECONDS = 0.05
_MAX_LOGGED_CHARACTERS, _MAX_LOGGED_LINE = 32 * 2**20, 2**20
_RESULT = re.compile(r"([1-9]\d*)(\^.*)", re.DOTALL)
_RECORD = re.compile(r'\d*[*=^]|&" *\[infcall\]')
_NO_REPLY = Reply('^error,msg="no reply"')


class SessionError(HangscopeError):
    """cuda-gdb will answer no more: it ended, the time is up, or the user interrupted."""


class Session:
    def __init__(
        self,
        command: Sequence[str],
        ends_at: float,
        cancel: Event | None = None,
        environment: Mapping[str, str] = os.environ,
        inherited: Sequence[int] = (),
    ) -> None:
        self.ends_at = ends_at
        self.cancel = cancel or Event()
        self.environment = {**environment, "LC_ALL": "C", "DEBUGINFOD_URLS": ""}
        self.messages: list[str] = []  # all that cuda-gdb said outside its replies
        self.notices: dict[str, str] = {}  # the warden's latest word on each subject
        self._lock = RLock()
        self._started_at = time.monotonic()
        self._log: list[str] = []
        self._logged = 0
        self._unread = bytearray()
        self._printed: list[str] = []
        self._replies: dict[int, Reply] = {}
        self._token = 0
        self._output_ended = False
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=self.environment,
                pass_fds=inherited,
                start_new_session=True,  # away from the terminal's signals
            )
        except OSError as error:
            raise HangscopeError(f"cannot run {command[0]}: {error.strerror}") from error
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        self._poller = select.poll()
        self._poller.register(self._output, select.POLLIN)
        with suppress(OSError):
            resource.prlimit(self.process.pid, resource.RLIMIT_CORE, (0, 0))

    @property
    def folder(self) -> Path:
        """cuda-gdb's own, where it keeps the modules."""
        return working_folder(self.environment, int(self.notices.get("debugger", self.process.pid)))

    @property
    def log(self) -> str:
        return "".join(self._log)

    @property
    def seconds_left(self) -> float:
        return self.ends_at - time.monotonic()

    @property
    def advice_on_signals(self) -> str:
        """Empty, unless the warden has had to hold the target's signals back."""
        advice = "The target gets signals faster than cuda-gdb handles them: stop whatever sends them."
        return advice if "drains" in self.notices else ""

    def ask(self, command: str) -> Reply:
        return self.ask_all([command])[0]

    def ask_all(self, commands: Sequence[str]) -> list[Reply]:
        """Sends them without waiting in between, and with no other thread's commands among them."""
        replies = []
        with self._lock:
            for start in range(0, len(commands), _IN_FLIGHT):
                tokens = self._send(*commands[start : start + _IN_FLIGHT])
                self.wait_until(lambda: tokens[-1] in self._replies)  # noqa: B023 - called at once
                replies += [self._replies.pop(token, _NO_REPLY) for token in tokens]
        return replies

    def _send(self, *commands: str) -> range:
        self.check()
        tokens = range(self._token + 1, self._token + 1 + len(commands))
        self._token += len(commands)
        lines = [f"{token}{command}\n" for token, command in zip(tokens, commands, strict=True)]
        for line in lines:
            self._note(f"> {line[:-1]}")
        with suppress(BrokenPipeError):  # the wait that follows says how it ended
            self._input.write("".join(lines).encode())
        return tokens

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.check()
            self._receive()

    def listen(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() >= until)

    def hang_up(self, seconds: float) -> bool:
        """Ends its input, at which it detaches and exits. Whether it did so in time."""
        self.ends_at, until = 0, time.monotonic() + seconds
        with self._lock:
            self._input.close()
            while self.process.poll() is None and time.monotonic() < until:
                self._receive()
            while self.process.poll() is not None and not self._output_ended and self._poller.poll(0):
                self._receive()
        return self.process.poll() is not None

    def close(self) -> None:
        self._input.close()
        self._output.close()

    def check(self) -> None:
        if self.cancel.is_set():
            raise SessionError("it was interrupted")
        if self._output_ended:
            said = [line.strip() for line in "".join(self.messages[-200:]).splitlines() if _is_news(line)]
            crash = [line for line in said if re.search("SIG[A-Z]+|internal-error|terminate called", line)]
            detail = f" ({(crash or said[-1:])[0][:300]})" if said else ""
            raise SessionError(f"cuda-gdb ended unexpectedly{detail}", "Try another version with --cuda-gdb.")
        if self.seconds_left <= 0:
            remedy = "Allow more with --timeout (--capture-timeout for run and watch)."
            raise SessionError("the time ran out", f"{self.advice_on_signals} {remedy}".strip())

    def _receive(self) -> None:
        if self._output_ended:
            time.sleep(_TICK_SECONDS / 10)
        elif self._poller.poll(_TICK_SECONDS * 1000):
            data = os.read(self._output.fileno(), 2**16)
            self._output_ended = not data
            self._unread += data or b"\n"
            if not data or b"\n" in data:
                *lines, self._unread = self._unread.split(b"\n")
                for line in lines:
                    self._sort(line.decode(errors="replace").rstrip())
        elif self.process.poll() is not None:  # a child of its own may keep the pipe open
            self._output_ended = not self._poller.poll(0)

    def _sort(self, line: str) -> None:
        if line in ("", "(gdb)"):
            return
        self._note(line)
        if result := _RESULT.match(line):
            self._replies[int(result[1])] = Reply(result[2], "".join(self._printed))
            self._printed.clear()
        elif line.startswith(NOTICE):
            name, _, value = line.removeprefix(NOTICE).partition("=")
            self.notices[name] = value.strip('"')
        elif _RECORD.match(line):
            return
        elif line.startswith(('~"', '&"')):
            self.messages.append(unquote(line[2:-1]))
            self._printed.append(self.messages[-1])
        else:
            self.messages.append(f"{line}\n")

    def _note(self, line: str) -> None:
        if self._logged > _MAX_LOGGED_CHARACTERS:
            line = line if len(line) <= 100 else f"{line[:100]} [cut]"
        elif len(line) > _MAX_LOGGED_LINE:
            line = f"{line[:_MAX_LOGGED_LINE]} [cut]"
        self._log.append(f"{time.monotonic() - self._started_at:.4f} {line}\n")
        self._logged += len(line)


def _is_news(line: str) -> bool:
    """The rows that `handle` prints are not."""
    return bool(line.strip()) and not re.search(r"\t(?:Yes|No|Print)\t", line)
