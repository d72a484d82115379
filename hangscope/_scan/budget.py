"""Bounds the time that the matcher spends on one image, whatever its code."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hangscope._errors import HangscopeError

_START_SECONDS, _INSTRUCTIONS_A_SECOND = 5.0, 1000
# One function cannot starve those that follow it.
_SHARE_FOR_ONE, _LEAST_SECONDS = 0.7, 0.01


class Budget:
    def __init__(self) -> None:
        self._seconds = _START_SECONDS

    def allow_for(self, instructions: int) -> None:
        self._seconds += instructions / _INSTRUCTIONS_A_SECOND

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = time.process_time()
        signal.signal(signal.SIGVTALRM, _give_up)
        # It repeats, because an exception raised inside a weak reference's callback is dropped.
        signal.setitimer(signal.ITIMER_VIRTUAL, max(_LEAST_SECONDS, self._seconds * _SHARE_FOR_ONE), 0.5)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            self._seconds -= time.process_time() - start


def _give_up(*_: object) -> None:
    raise HangscopeError("its analysis passed the time limit")
