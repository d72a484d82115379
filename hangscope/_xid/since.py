"""The moment that `--since` names, and whether a message came before it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone

from hangscope._xid.stamps import DAY, Stamp, in_latest_year

_PART = r"(\d{1,6}(?:\.\d{1,6})?) ?([a-z]+)"
_SPAN = re.compile(rf"-?(?:{_PART} ?){{1,4}}(?:ago)?")
# As logs spell a day. One that begins with two numbers could be read either way round.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%b %d %Y", "%b %d, %Y")
_CLOCK = re.compile(r"(?:(.*) )?(\d\d?):(\d\d)(?::(\d\d))?")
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
    parts = re.findall(_PART, text)
    if _SPAN.fullmatch(text) and all(unit in _UNITS for _, unit in parts):
        return datetime.fromtimestamp(now.timestamp() - sum(float(count) * _UNITS[unit] for count, unit in parts))
    if re.fullmatch(r"@\d{1,11}", text):
        return datetime.fromtimestamp(int(text[1:]))
    with suppress(ValueError):
        return datetime.fromisoformat(re.sub(r" ?(?:z|utc)$", "+00:00", text))
    if clock := _CLOCK.fullmatch(text):
        hour, minute, second = (int(part or 0) for part in clock.groups()[1:])
        return datetime.combine(_day(clock[1] or "today", now.date()), time(hour, minute, second))
    return datetime.combine(_day(text, now.date()), time())


def _day(text: str, today: date) -> date:
    if text in _DAYS_BACK:
        return today - timedelta(_DAYS_BACK[text])
    for form in _DATES:
        with suppress(ValueError):
            return datetime.strptime(text, form).date()
    day = datetime.strptime(f"{text} {today.year}", "%b %d %Y").date()  # syslog's, which has no year
    return day if day <= today else day.replace(year=today.year - 1)
