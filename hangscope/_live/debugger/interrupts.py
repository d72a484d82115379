"""Holds back the signals that would end or stop hangscope while the target is paused."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def deferring_signals(cancel: threading.Event) -> Iterator[None]:
    """They set `cancel` at once, and become a KeyboardInterrupt at the end. Ctrl-Z is passed over."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number in _ENDING and not received:
            received.append(number)
            cancel.set()

    numbers = (*_ENDING, signal.SIGTSTP) if threading.current_thread() is threading.main_thread() else ()
    before = {n: signal.signal(n, note) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt
