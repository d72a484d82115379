"""What the commands that run for a long time share: progress lines, stopping, and checked numbers."""

import _thread
import argparse
import signal
import sys
import threading
from contextlib import suppress

from hangscope._text import printable

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    """A closed stderr must not cost a capture."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"hangscope: {printable(text)}\n")
        sys.stderr.flush()


def stop_on_signal() -> threading.Event:
    """A flag and not an exception, so that a capture under way is finished and saved."""
    stop = threading.Event()
    for number in _STOPPING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            # The handler may have interrupted a wait that holds the event's lock.
            signal.signal(number, lambda *_: _thread.start_new_thread(stop.set, ()))
    signal.signal(signal.SIGTSTP, lambda *_: None)  # Ctrl-Z in mid-capture would leave the target paused
    return stop


def positive_seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) <= threading.TIMEOUT_MAX / 100:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def positive_integer(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 12 and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)
