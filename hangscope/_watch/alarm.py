"""Decides when a job has been still for long enough to look at it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock

from hangscope._watch.load import Load
from hangscope._watch.signs import Sign

_MOST_BACK_OFF = 8
_LOAD_SAMPLES = 10  # in one timeout


class Alarm:
    def __init__(
        self, timeout: float, sign: Sign, load: Callable[[], Load], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.timeout = self.patience = timeout
        self.hears_itself = True  # whether hangscope's own output can change the sign
        self._sign, self._load, self._clock = sign, load, clock
        self._lock = RLock()
        self._mark = sign()
        self._alive_at = self._not_before = clock()
        self._spinning_since: float | None = None
        self._sampled_at = clock()
        self._answered_at = -math.inf

    def silent_for(self) -> float:
        with self._lock:
            if self._mark != (mark := self._sign()):
                self._mark, self._alive_at = mark, self._clock()
            return self._clock() - self._alive_at

    def silence_unbroken(self) -> Callable[[], bool]:
        """A test of whether the job has stayed silent since this call."""
        began = self._alive_at

        def unbroken() -> bool:
            self.silent_for()
            return self._alive_at == began

        return unbroken

    def stall_unbroken(self) -> Callable[[], bool]:
        """The same, but it also holds for a job that prints while its GPU spins on."""
        is_silent, spin = self.silence_unbroken(), self._spinning_since
        return lambda: is_silent() or (spin is not None and spin == self._spinning_since)

    def restart(self) -> None:
        """Time for which the job could not run is no silence."""
        with self._lock:
            self._alive_at, self._spinning_since = self._clock(), None

    @property
    def is_answered(self) -> bool:
        """The last stall was captured, and the job has not moved since."""
        return min(self._alive_at, self._spinning_since or math.inf) <= self._answered_at

    @contextmanager
    def own_output(self) -> Iterator[None]:
        """hangscope may share a file or a terminal with the job. What it writes there is no sign of life."""
        with self._lock:
            self.silent_for()
            try:
                yield
            finally:
                if self.hears_itself:  # otherwise a change meanwhile is the job's
                    self._mark = self._sign()

    def _spinning_for(self) -> float:
        if self._clock() - self._sampled_at >= self.timeout / _LOAD_SAMPLES:
            if self._load() is not Load.SPINNING:
                self._spinning_since = None
            elif self._spinning_since is None:
                self._spinning_since = self._clock()
            self._sampled_at = self._clock()
        return 0 if self._spinning_since is None else self._sampled_at - self._spinning_since

    def ringing(self) -> str | None:
        """Why it rings, if it does."""
        spinning, silent = self._spinning_for(), self.silent_for()
        if self._clock() < self._not_before or self.is_answered:
            return None
        if silent >= self.patience:
            return f"no sign of life for {silent:.0f} s"
        return f"the GPU has been {Load.SPINNING.value} for {spinning:.0f} s" if spinning >= self.patience else None

    def back_off(self) -> None:
        """A job that was quiet once will be again, and every look pauses it."""
        self.patience = min(2 * self.patience, _MOST_BACK_OFF * self.timeout)
        self._not_before = self._clock() + self.patience

    def answered(self) -> None:
        """This stall is captured. The alarm stays off until the job has moved."""
        self.silent_for()
        self._answered_at = self._clock()
