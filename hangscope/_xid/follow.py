"""Triages a log while it is being written."""

import time
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, Queue
from threading import Thread

from hangscope._xid.events import Event, EventReader
from hangscope._xid.history import History
from hangscope._xid.message import Message
from hangscope._xid.messages import Scanner
from hangscope._xid.sifting import sift
from hangscope._xid.since import Since
from hangscope._xid.triage import Incident, triage_since

_QUIET_SECONDS = 2.0
# A storm never goes quiet, and must be reported all the same.
_LONGEST_HOLD_SECONDS = 10.0
_MOST_HELD = 10_000
_TICK_SECONDS = 0.2


class _Held:
    """Events that wait for the rest of their burst."""

    def __init__(self, since: Since | None) -> None:
        self._since = since
        self._scanner, self._reader, self._history = Scanner(), EventReader(), History()
        self._events: list[Event] = []
        self._first_at: float | None = None
        self._last_at = 0.0

    def feed(self, line: str) -> None:
        before = len(self._events)
        self._read(self._scanner.feed(line))
        if len(self._events) > before or self._scanner.holds_message:
            self._last_at = time.monotonic()
            self._first_at = self._first_at or self._last_at

    def is_due(self) -> bool:
        if self._first_at is None:
            return False
        due_at = min(self._last_at + _QUIET_SECONDS, self._first_at + _LONGEST_HOLD_SECONDS)
        return len(self._events) >= _MOST_HELD or time.monotonic() >= due_at

    def release(self) -> list[Incident]:
        self._read(self._scanner.flush())
        events, self._events, self._first_at = self._events, [], None
        return triage_since(sift(events, self._scanner.devices).kept, self._history, self._since)

    def _read(self, messages: list[Message]) -> None:
        self._events += self._reader.read_all(messages)


def follow(lines: Iterable[str], should_stop: Callable[[], bool], since: Since | None = None) -> Iterator[Incident]:
    """Ends with the lines or when told to, and first gives out what it still holds."""
    queue: Queue[str | Exception | None] = Queue(maxsize=1000)
    Thread(target=_pump, args=(lines, queue), daemon=True).start()
    held = _Held(since)
    item = None
    while not should_stop():
        if held.is_due():
            yield from held.release()
        try:
            item = queue.get(timeout=_TICK_SECONDS)
        except Empty:
            continue
        if not isinstance(item, str):
            break
        held.feed(item)
    yield from held.release()
    # Ctrl-C also ends dmesg, which is then no error.
    if isinstance(item, Exception) and not should_stop():
        raise item


def _pump(lines: Iterable[str], queue: "Queue[str | Exception | None]") -> None:
    try:
        for line in lines:
            queue.put(line)
        queue.put(None)
    except Exception as error:
        queue.put(error)
