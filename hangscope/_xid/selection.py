"""Bounds the messages kept from a log of any length."""

import re
from collections import deque
from collections.abc import Iterable

from hangscope._xid.message import Message

_VARYING = re.compile(r"(?:,|address=|fault addr|iova:).*")
_TELLING_WORDS = ("xid", "fallen off", "the nvidia gpu", "gpu at ", "serial number", "segfault", "code: ")


class _Ends:
    """Keeps the start, where a storm's cause is, the end, and the first of each kind in between."""

    def __init__(self, limit: int) -> None:
        self._quarter = limit // 4
        self._first: list[tuple[int, Message]] = []
        self._kinds: dict[str, tuple[int, Message]] = {}
        self._last: deque[tuple[int, Message]] = deque(maxlen=2 * self._quarter)
        self.seen = 0

    def add(self, order: int, message: Message) -> None:
        self.seen += 1
        if len(self._first) < self._quarter:
            self._first.append((order, message))
            return
        if len(self._last) == self._last.maxlen and len(self._kinds) < self._quarter:
            self._kinds.setdefault(_VARYING.sub("", self._last[0][1].text), self._last[0])
        self._last.append((order, message))

    def kept(self) -> list[tuple[int, Message]]:
        return [*self._first, *self._kinds.values(), *self._last]


def select(messages: Iterable[Message], *, most_faults: int, most_others: int) -> tuple[list[Message], int]:
    """The messages kept, and how many about faults were left out. Nothing else can crowd the Xids out."""
    faults, system, others = _Ends(most_faults), _Ends(most_faults // 2), _Ends(most_others)
    for order, message in enumerate(messages):
        lower = message.text.lower()
        if message.is_system:
            system.add(order, message)
        elif any(word in lower for word in _TELLING_WORDS):
            faults.add(order, message)
        elif most_others:
            others.add(order, message)
    kept = sorted(faults.kept() + system.kept() + others.kept(), key=lambda numbered: numbered[0])
    return [message for _, message in kept], sum(each.seen - len(each.kept()) for each in (faults, system))
