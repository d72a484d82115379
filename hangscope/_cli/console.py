"""What the commands share: messages and the log on stderr, stopping, and checked numbers."""

import _thread
import argparse
import logging
import signal
import sys
import threading
import traceback
from contextlib import suppress

from hangscope._errors import HangscopeError
from hangscope._text import printable

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    _write_line(f"hangscope: {text}")


def say_error(error: HangscopeError) -> None:
    say(str(error))
    if error.remedy:
        _write_line(f"  {error.remedy}")


def _write_line(text: str) -> None:
    """A closed stderr must not cost a capture."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"{printable(text)}\n")
        sys.stderr.flush()


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _write_line(f"hangscope [{record.relativeCreated / 1000:7.3f} s] {record.getMessage()}")
        if record.exc_info:
            for line in "".join(traceback.format_exception(*record.exc_info)).splitlines():
                _write_line(f"  {line}")


def add_verbose_argument(parser: argparse.ArgumentParser) -> None:
    """With no default, so that a -v before the command stands."""
    parser.add_argument(
        "-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help="log steps and tracebacks to stderr"
    )


def start_log() -> None:
    logger = logging.getLogger("hangscope")
    logger.setLevel(logging.DEBUG)
    logger.handlers = [_Log()]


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
