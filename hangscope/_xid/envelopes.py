"""Turns the forms that wrap a message, or spread it over lines, into one plain `prefix message` line."""

import json
import re
from contextlib import suppress

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")
_ESCAPED_LINE_END = re.compile(r"\\x0a|#012")
_RELATIVE = re.compile(r"\[(?:(?P<minute>[^\W\d]{3,5}\.? ?\d\d? \d\d:\d\d)|(?: *\+|< *)(?P<delta>\d{1,9}\.\d+)>?)\]")
# One field a line: dmesg --json, and journalctl's json-pretty, export and verbose.
_FIELD = re.compile(r'\s*(?:"(time|__REALTIME_TIMESTAMP)" ?: *"?|(__REALTIME_TIMESTAMP)=)(\d{1,18}(?:\.\d{1,9})?)')
_MESSAGE_FIELD = re.compile(r'\s*(?:"(?:msg|MESSAGE)" ?: *"(.*)",?|MESSAGE=(.*))$')
_VERBOSE_HEADER = re.compile(r"(.{20,50}) \[s=[0-9a-f]{32};")
_MESSAGE_KEYS = ("MESSAGE", "message", "msg", "log", "_raw")
_TIME_KEYS = ("@timestamp", "timestamp", "time", "_time")


class Unwrapper:
    """Must see every line, since a time may be given on an earlier line or relative to one."""

    def __init__(self) -> None:
        self._minute: str | None = None
        self._elapsed = 0.0
        self._record_time = ""

    def unwrap(self, line: str) -> str:
        if "\x1b" in line:
            line = _COLOUR.sub("", line)
        if "[" in line and (relative := _RELATIVE.search(line, 0, 60)):
            return line[: relative.start()] + self._absolute(relative) + line[relative.end() :]
        if '"' in line or "=" in line:
            return self._from_record(line)
        return line

    def _absolute(self, relative: re.Match[str]) -> str:
        if relative["minute"]:
            self._minute, self._elapsed = relative["minute"], 0.0
        else:
            self._elapsed += float(relative["delta"])
        if self._minute is None:
            return f"[~+{self._elapsed:.6f}]"
        # dmesg prints the date again whenever the minute changes.
        return f"[~{self._minute}:{min(self._elapsed, 59.999):06.3f}]"

    def _from_record(self, line: str) -> str:
        if line.lstrip("\x1e ").startswith(("{", "data: {")):
            return _from_json(line) or line
        if field := _FIELD.match(line):
            self._record_time = f"[{float(field[3]):.6f}] " if field[1] == "time" else f"{float(field[3]) / 1e6:.6f} "
        elif "[s=" in line and (header := _VERBOSE_HEADER.match(line)):
            self._record_time = f"{header[1]} "
        elif message := _MESSAGE_FIELD.match(line):
            line = self._record_time + (message[2] or (message[1] or "").replace("\\n", " ").replace('\\"', '"'))
            self._record_time = ""
        return line


def flatten(message: str) -> str:
    """Undoes a logger's escaping of line ends, and a paste's spacing."""
    return " ".join(_ESCAPED_LINE_END.sub(" ", message).split())


def _from_json(line: str) -> str | None:
    try:
        record = json.loads(line[line.index("{") :].rstrip(", "))
    except (ValueError, RecursionError):
        return None
    message = next((record[key] for key in _MESSAGE_KEYS if key in record), None)
    if isinstance(message, list):  # The journal's form for text with control characters.
        with suppress(TypeError, ValueError):
            message = bytes(message).decode(errors="replace")
    if not isinstance(message, str):
        return None
    time = next((str(record[key]) for key in _TIME_KEYS if key in record), "")
    if isinstance(record.get("time"), float) and "pri" in record:
        time = f"[{record['time']:.6f}]"
    if microseconds := re.fullmatch(r"(\d{10})(\d{6})", str(record.get("__REALTIME_TIMESTAMP"))):
        time = f"{microseconds[1]}.{microseconds[2]}"
    host = record.get("_HOSTNAME") or record.get("hostname") or record.get("host")
    return f"{time} {host if isinstance(host, str) else ''} kernel: {message}".replace("\n", " ")
