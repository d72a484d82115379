"""The moment that `--since` names, and whether a message came before it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta, timezone

from hangscope._xid.stamps import DAY, Stamp, in_latest_year

_SPAN = re.compile(r"-?(\d{1,6}(?:\.\d{1,6})?) ?([a-z]+)(?: ago)?")
_UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for name in names.split()
}
_DAYS_BACK = {"today": 0, "yesterday": 1}
_UPTIME = re.compile(r"\[ *(\d{1,9}(?:\.\d{1,9})?)\]")


@dataclass(frozen=True)
class Since:
    text: str
    now: float
    unix: float | None = None
    on_the_wall: float | None = None  # as a clock with no zone counts it
    uptime: float | None = None

    def excludes(self, stamp: Stamp) -> bool | None:
        """None where the two times cannot be compared."""
        if self.uptime is not None:
            return None if stamp.uptime is None else stamp.uptime < self.uptime
        wall = stamp.wall
        if stamp.clock == "yearless" and wall is not None:
            wall = in_latest_year(wall, self.now + DAY)
        start = {"utc": self.unix, "local": self.on_the_wall, "yearless": self.on_the_wall}.get(stamp.clock or "")
        return None if wall is None or start is None else wall < start


def parse_since(text: str, now: datetime) -> Since | None:
    """`now` has no zone. Like any time with none, it is this machine's."""
    if uptime := _UPTIME.fullmatch(text.strip()):
        return Since(text, now.timestamp(), uptime=float(uptime[1]))
    with suppress(ValueError, OverflowError):
        moment = _moment(text.strip().lower(), now)
        return Since(text, now.timestamp(), moment.timestamp(), moment.replace(tzinfo=timezone.utc).timestamp())
    return None


def _moment(text: str, now: datetime) -> datetime:
    if text in _DAYS_BACK:
        return datetime.combine(now.date() - timedelta(_DAYS_BACK[text]), time())
    if (span := _SPAN.fullmatch(text)) and span[2] in _UNITS:
        return datetime.fromtimestamp(now.timestamp() - float(span[1]) * _UNITS[span[2]])
    if re.fullmatch(r"\d\d:\d\d(?::\d\d)?", text):
        return datetime.combine(now.date(), time.fromisoformat(text))
    return datetime.fromisoformat(re.sub(r" ?(?:z|utc)$", "+00:00", text))
