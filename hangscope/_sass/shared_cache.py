"""A bounded cache that threads can share. Each value is made once, however many threads ask for it at a time."""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from threading import Lock, Thread
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_MOST_AT_ONCE = 4


class SharedCache(Generic[_Value]):
    def __init__(self, room: int, weigh: Callable[[_Value], int] = lambda value: 1) -> None:
        """The values used longest ago go once the weights pass `room`. The newest stays, whatever it weighs."""
        self._room, self._weigh = room, weigh
        self._lock = Lock()
        self._futures: OrderedDict[Hashable, Future[_Value]] = OrderedDict()
        self._weights: dict[Hashable, int] = {}  # of the finished ones
        os.register_at_fork(after_in_child=self._forget_unfinished)

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """A failure is raised to those who wait for it and then forgotten, so the next to ask tries again."""
        future, is_new = self._claim(key)
        if is_new:
            self._fill(key, future, make)
        try:
            return future.result()
        except BaseException:
            with self._lock:
                if self._futures.get(key) is future and key in self._weights:
                    del self._futures[key], self._weights[key]
            raise

    def start(self, key: Hashable, make: Callable[[], _Value]) -> None:
        """Makes the value in the background, unless enough are being made already."""
        if len(self._futures) - len(self._weights) < _MOST_AT_ONCE:
            future, is_new = self._claim(key)
            if is_new:
                Thread(target=self._fill, args=(key, future, make)).start()

    def _claim(self, key: Hashable) -> tuple[Future[_Value], bool]:
        with self._lock:
            is_new = key not in self._futures
            future = self._futures.setdefault(key, Future())
            self._futures.move_to_end(key)
            return future, is_new

    def _fill(self, key: Hashable, future: Future[_Value], make: Callable[[], _Value]) -> None:
        try:
            value = make()
        except BaseException as error:
            self._account(key, 1)
            future.set_exception(error)
        else:
            self._account(key, max(self._weigh(value), 1))
            future.set_result(value)

    def _account(self, key: Hashable, weight: int) -> None:
        with self._lock:
            for old in [old for old in self._futures if old in self._weights]:
                if sum(self._weights.values()) + weight <= self._room:
                    break
                del self._futures[old], self._weights[old]
            self._weights[key] = weight

    def _forget_unfinished(self) -> None:
        """The threads that were making them do not exist in a forked child."""
        self._lock = Lock()
        self._futures = OrderedDict(
            (key, future) for key, future in self._futures.items() if key in self._weights and future.done()
        )
        self._weights = {key: self._weights[key] for key in self._futures}
