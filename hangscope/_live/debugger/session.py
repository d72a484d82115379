"""A cuda-gdb process, and the conversation with it. Every wait has a deadline."""

import os
import re
import resource
import select
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from threading import Event, RLock

from hangscope._errors import HangscopeError
from hangscope._live.debugger.output_pipe import OutputPipe
from hangscope._live.debugger.replies import Reply, console, unquote

# The cuda-gdbs built on GDB 14 print an uninitialised pointer when the attach resumes the target, crash, and take
# the target with them. With these, glibc hands out zeroed memory.
_ZEROED_HEAP = {"glibc.malloc.tcache_count": "0", "glibc.malloc.perturb": "255"}
# Few enough to fit in the pipe, and to be over soon if cuda-gdb is left to finish them.
_IN_FLIGHT = 32
_TICK_SECONDS, _SIGNAL_SECONDS = 0.05, 3.0
_MAX_LOGGED_CHARACTERS, _MAX_LOGGED_LINE = 32 * 2**20, 2**20
_RESULT = re.compile(r"(\d+)(\^.*)", re.DOTALL)


class SessionError(HangscopeError):
    """cuda-gdb will answer no more: it ended, the time is up, or the user interrupted."""


class Session:
    def __init__(
        self,
        program: Path,
        ends_at: float,
        cancel: Event | None = None,
        environment: Mapping[str, str] = os.environ,
        inherited: Sequence[int] = (),
    ) -> None:
        self.ends_at = ends_at
        self.cancel = cancel or Event()
        self.environment = _environment(environment)
        self.messages: list[str] = []  # all that cuda-gdb said outside its replies
        self.stops = 0
        self.version = "unknown"
        self._program = program
        self._lock = RLock()
        self._started_at = time.monotonic()
        self._log: list[str] = []
        self._logged = 0
        self._unread = bytearray()
        self._printed: list[str] = []
        self._replies: dict[int, Reply] = {}
        self._token = 0
        self._output_ended = False
        self._output = OutputPipe()
        try:
            # A signal to cuda-gdb in mid-attach kills the target, and a session of its own keeps the terminal's away.
            # If we are killed it sees only the end of its input, and detaches.
            self.process = subprocess.Popen(
                [program, "-nx", "-q", "--interpreter=mi"],
                stdin=subprocess.PIPE,
                stdout=self._output.write_end,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=self.environment,
                pass_fds=[self._output.read_end, *inherited],
                start_new_session=True,
            )
        except OSError as error:
            self._output.close(has_writer=False)
            raise HangscopeError(f"cannot run {program}: {error.strerror}") from error
        finally:
            os.close(self._output.write_end)
        assert self.process.stdin
        self._input = self.process.stdin
        self._poller = select.poll()
        self._poller.register(self._output.read_end, select.POLLIN)
        with suppress(OSError):
            resource.prlimit(self.process.pid, resource.RLIMIT_CORE, (0, 0))

    @property
    def log(self) -> str:
        return "".join(self._log)

    @property
    def seconds_left(self) -> float:
        return self.ends_at - time.monotonic()

    def prepare(self) -> None:
        banner = self.ask("-gdb-version").printed
        found = re.search(r"cuda-gdb (\d+\.\d+)|(\d+\.\d+) release", banner)
        if not found and not self.ask("-cuda-info-devices").ok:
            raise HangscopeError(f"{self._program} is not cuda-gdb", "Name the real one with --cuda-gdb.")
        self.version = found[1] or found[2] if found else "unknown"
        script = files("hangscope.gdb_scripts").joinpath("session.gdb").read_text(encoding="utf-8")
        self.ask_all([console(line) for line in script.splitlines() if line and not line.startswith("#")])
        self.messages.clear()

    def ask(self, command: str) -> Reply:
        return self.ask_all([command])[0]

    def ask_all(self, commands: Sequence[str]) -> list[Reply]:
        """Sends them without waiting in between, and with no other thread's commands among them."""
        replies = []
        with self._lock:
            for start in range(0, len(commands), _IN_FLIGHT):
                tokens = self.send(*commands[start : start + _IN_FLIGHT])
                self.wait_until(lambda: self.has_reply(tokens[-1]))  # noqa: B023 - called at once
                replies += [self.take_reply(token) for token in tokens]
        return replies

    def send(self, *commands: str) -> range:
        self.check()
        tokens = range(self._token + 1, self._token + 1 + len(commands))
        self._token += len(commands)
        lines = [f"{token}{command}\n" for token, command in zip(tokens, commands, strict=True)]
        for line in lines:
            self._note(f"> {line[:-1]}")
        with suppress(BrokenPipeError):  # the wait that follows says how it ended
            self._input.write("".join(lines).encode())
        return tokens

    def has_reply(self, token: int) -> bool:
        return token in self._replies

    def take_reply(self, token: int) -> Reply:
        return self._replies.pop(token, None) or Reply('^error,msg="no reply"')

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.check()
            self._receive()

    def listen(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() >= until)

    @contextmanager
    def last_words(self, seconds: float) -> Iterator[None]:
        """Cuts off any other thread, then allows this one a little more time, even after an interrupt."""
        self.ends_at = 0
        with self._lock:
            self.ends_at, self.cancel = time.monotonic() + seconds, Event()
            try:
                yield
            finally:
                self.ends_at = 0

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

    def kill(self) -> None:
        """At SIGTERM an idle cuda-gdb still detaches."""
        for send_signal in (self.process.terminate, self.process.kill):
            send_signal()
            if self.hang_up(_SIGNAL_SECONDS):
                return

    def close(self) -> None:
        self._input.close()
        self._output.close(has_writer=self.process.poll() is None)

    def check(self) -> None:
        if self.cancel.is_set():
            raise SessionError("it was interrupted")
        if self._output_ended:
            said = [line.strip() for line in "".join(self.messages[-200:]).splitlines() if line.strip()]
            crash = [line for line in said if re.search("SIG[A-Z]+|internal-error|terminate called", line)]
            detail = f" ({(crash or said[-1:])[0][:300]})" if said else ""
            raise SessionError(f"cuda-gdb ended unexpectedly{detail}", "Try another version with --cuda-gdb.")
        if self.seconds_left <= 0:
            raise SessionError("the time ran out", "Allow more with --timeout (--capture-timeout for run and watch).")

    def _receive(self) -> None:
        if self._output_ended:
            time.sleep(_TICK_SECONDS / 10)
        elif self._poller.poll(_TICK_SECONDS * 1000):
            data = os.read(self._output.read_end, 2**16)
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
        elif line.startswith(('~"', '&"')):
            self.messages.append(unquote(line[2:-1]))
            self._printed.append(self.messages[-1])
        elif line.startswith("*stopped"):
            self.stops += 1
        elif line[0] not in "*=^":
            self.messages.append(f"{line}\n")

    def _note(self, line: str) -> None:
        if self._logged > _MAX_LOGGED_CHARACTERS:
            line = line if len(line) <= 100 else f"{line[:100]} [cut]"
        elif len(line) > _MAX_LOGGED_LINE:
            line = f"{line[:_MAX_LOGGED_LINE]} [cut]"
        self._log.append(f"{time.monotonic() - self._started_at:.4f} {line}\n")
        self._logged += len(line)


def _environment(given: Mapping[str, str]) -> dict[str, str]:
    theirs = [each for each in given.get("GLIBC_TUNABLES", "").split(":") if each]
    tunables = [each for each in theirs if each.partition("=")[0] not in _ZEROED_HEAP]
    tunables += [f"{name}={value}" for name, value in _ZEROED_HEAP.items()]
    return {**given, "GLIBC_TUNABLES": ":".join(tunables), "LC_ALL": "C", "DEBUGINFOD_URLS": ""}
