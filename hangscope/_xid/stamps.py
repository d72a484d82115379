"""Reads the time and the host from whatever a logger put before a kernel message."""

import re
from dataclasses import dataclass
from datetime import datetime, timezone

DAY = 86400.0
# Stands in for the year that syslog leaves out. It is a leap year, so that 29 February is a date.
_PLACEHOLDER_YEAR = 2000

# dmesg -T and journalctl name the month in the user's language.
_MONTH_NAMES = (
    "jan ene gen sty янв",
    "feb fév fev lut фев",
    "mar mär mrz mrt мар",
    "apr avr abr kwi апр",
    "may mai mag mei maj мая май",
    "jun juin giu cze июн",
    "jul juil lug lip июл",
    "aug aoû aou ago sie авг",
    "sep set wrz сен",
    "oct okt ott out paź окт",
    "nov lis ноя",
    "dec dez déc dic gru дек",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_MONTH = rf"(?<![^\W\d])(?P<name>{'|'.join(_MONTHS)})[^\W\d]{{0,7}}\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DATES = [
    re.compile(rf"{pattern}(?:T|_|-|:|,? +(?:at +|@ +)?)$", re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)日?",
        rf"(?<![\d.])(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?:{_YEAR}|(?P<short_year>\d\d))",
        rf"(?<!\d)(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/](?:{_YEAR}|(?P<short_year>\d\d))",
        rf"(?<!\d){_DAY}[-/]{_MONTH}[-/](?P<short_year>\d\d)",
        rf"(?:{_YEAR}[- ])?{_MONTH}[- ]{{0,2}}{_DAY}(?:,? +(?P<late_year>(?:19|20)\d\d))?",
        rf"(?<!\d){_DAY}[-/ ]{_MONTH}(?:[-/, ]+{_YEAR})?",
        r"(?<!\d)(?P<month>\d\d?)[月월] *(?P<day>\d\d?)[日일]?",
    )
]
_TIME = re.compile(
    r"(?<![\d+])(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d{1,9})?))?(?![\d:]\d)"
    r"(?: ?(?P<half>[AP]M)\b)?"
    r"(?: ?(?:(?P<utc>Z|UTC|GMT)\b)?(?P<offset>[+-][01]\d(?::?[0-5]\d)?\b)?)"
    rf"(?:(?: [A-Z]{{3,4}})? ?(?<= ){_YEAR}(?![\w.-]))?",
    re.IGNORECASE,
)
# Unlike the end of a PCI address, it has no parenthesis after it.
_CLOCK = re.compile(r"(?<!\d)\d\d?:\d\d:\d\d(?!\))")
_UPTIME = re.compile(r"\[ *(\d{1,9}[.,]\d{1,9}) *[\]<]")
_KMSG = re.compile(r"(?<![\d,])\d{1,4},\d{1,19},(\d{1,18}),[-c+][^;]{0,40};")
_UNIX = re.compile(r"(?<![\w.])([12]\d{9}(?:\.\d{1,9})?)(?![\w.])")
_ELAPSED = re.compile(r"\[~\+(\d{1,12}\.\d+)\]")
_SYSLOG_HOST = re.compile(r"(?<!\S)([a-z0-9][\w.-]*) (?:kern\.\w+ )?kernel(?:\[\d+\])?(?::| -)", re.IGNORECASE)
# What pdsh, clush, parallel --tag, kubectl logs --prefix and grep -H put in front, and the heading above the line.
_LABEL = re.compile(
    r"\s*(?!kern(?:el)?:)(?:([a-z][\w.-]*): +\[|([a-z][a-z_.-]*\d[\w.-]*|\d+(?:\.\d+){3})(?:: |\t)|\[pod/([\w.-]+)/"
    r"|(?!\d+:)([^\s:\[]+):\[|\(on (\S+)\) )",
    re.IGNORECASE,
)
# srun --label, mpirun --tag-output and mpiexec -l.
_TASK_LABEL = re.compile(r"\s*(?:(\d{1,6}): |\[\d{1,9},(\d{1,6})\]<std|\[(\d{1,6})\] )")
TASK = "task "


@dataclass(frozen=True)
class Stamp:
    """`wall` counts seconds on `clock`, and only stamps of one clock can be compared.

    The clocks are "utc", "local" (no zone), "yearless", "elapsed" (summed deltas) and "day DATE", for a time of day
    whose date is missing or ambiguous.
    """

    text: str | None = None
    wall: float | None = None
    clock: str | None = None
    uptime: float | None = None
    host: str | None = None
    summed: bool = False
    ambiguous_date: str | None = None


def seconds_between(earlier: Stamp, later: Stamp) -> float | None:
    if earlier.wall is not None and later.wall is not None and earlier.clock == later.clock:
        gap = later.wall - earlier.wall
        return gap + 366 * DAY if later.clock == "yearless" and gap < -183 * DAY else gap
    if earlier.uptime is not None and later.uptime is not None:
        return later.uptime - earlier.uptime
    return None


def has_stamp(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_UPTIME, _KMSG, _CLOCK)) or _UNIX.match(text) is not None


def read_stamp(prefix: str) -> Stamp:
    uptime = _uptime(prefix)
    summed = "[~" in prefix
    # Of several times the last is the kernel's own: a log shipper puts its time in front.
    times = list(_TIME.finditer(prefix))[-3:]
    for time in reversed(times):
        if dated := _dated(prefix[: time.start()][-40:], time):
            text, wall, clock, ambiguous = dated
            return Stamp(text, wall, clock, uptime, read_host(prefix, time.end()), summed, ambiguous)
    if unix := _UNIX.search(prefix):
        moment = datetime.fromtimestamp(float(unix[1]), timezone.utc)
        return Stamp(moment.isoformat(" ", "seconds"), float(unix[1]), "utc", uptime, read_host(prefix, unix.end()))
    if elapsed := _ELAPSED.search(prefix):
        return Stamp(
            f"{float(elapsed[1]):.3f} s into the log", float(elapsed[1]), "elapsed", None, read_host(prefix), True
        )
    if uptime is not None:
        return Stamp(f"{uptime:.3f} s after boot", uptime=uptime, host=read_host(prefix))
    if times and times[-1]["second"]:
        return Stamp(times[-1][0].strip(), _time_of_day(times[-1]), "day ", host=read_host(prefix, times[-1].end()))
    return Stamp(host=read_host(prefix))


def _uptime(prefix: str) -> float | None:
    if kmsg := _KMSG.search(prefix):
        return int(kmsg[1]) / 1e6
    found = _UPTIME.findall(prefix)
    return float(found[-1].replace(",", ".")) if found else None


def read_host(prefix: str, start: int = 0) -> str | None:
    """A host's name, or else whatever label tells the line from other nodes'."""
    if found := _SYSLOG_HOST.search(prefix[start:]):
        return found[1]
    if found := _TASK_LABEL.match(prefix):
        return f"{TASK}{int(found[found.lastindex or 0])}"
    found = _LABEL.match(prefix)
    return found[found.lastindex or 0] if found else None


def in_latest_year(wall: float, latest: float) -> float | None:
    """The last moment up to `latest` that a date with no year can mean."""
    placeholder = datetime.fromtimestamp(wall, timezone.utc)
    year = datetime.fromtimestamp(latest, timezone.utc).year
    try:
        moment = placeholder.replace(year=year).timestamp()
        return moment if moment <= latest else placeholder.replace(year=year - 1).timestamp()
    except ValueError:
        return None


def _time_of_day(time: re.Match[str]) -> float:
    hour = int(time["hour"])
    if time["half"]:
        hour = hour % 12 + (12 if time["half"].upper() == "PM" else 0)
    return hour * 3600 + int(time["minute"]) * 60 + float((time["second"] or "0").replace(",", "."))


def _zone(time: re.Match[str]) -> tuple[int, str] | None:
    """Seconds east of UTC, and their spelling."""
    if not time["offset"]:
        return (0, "+00:00") if time["utc"] else None
    sign, digits = time["offset"][0], time["offset"][1:].replace(":", "").ljust(4, "0")
    east = int(digits[:2]) * 3600 + int(digits[2:]) * 60
    return (-east if sign == "-" else east), f"{sign}{digits[:2]}:{digits[2:]}"


def _dated(before: str, time: re.Match[str]) -> tuple[str, float, str, str | None] | None:
    date = next(filter(None, (pattern.search(before) for pattern in _DATES)), None)
    if date is None:
        return None
    parts = {name: text for name, text in date.groupdict().items() if text}
    seconds = _time_of_day(time)
    clock_text = f"{seconds // 3600:02.0f}:{seconds % 3600 // 60:02.0f}:{seconds % 60 // 1:02.0f}"
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        if first != second and max(first, second) <= 12:
            spelled = date[0].rstrip("Tt_-:,@a ")
            return f"{spelled} {clock_text}", seconds, f"day {spelled}", spelled
        month, day = sorted((first, second))
    else:
        month = _MONTHS.get(parts["name"].lower(), 0) if "name" in parts else int(parts["month"])
        day = int(parts["day"])
    year = parts.get("year") or parts.get("late_year") or time["year"]
    if "short_year" in parts:
        year = f"20{parts['short_year']}"
    try:
        midnight = datetime(int(year or _PLACEHOLDER_YEAR), month, day, tzinfo=timezone.utc)
    except ValueError:
        return None
    wall = midnight.timestamp() + seconds
    if not year:
        return f"{midnight:%b %d} {clock_text}", wall, "yearless", None
    east, zone_text = _zone(time) or (0, "")
    return f"{midnight:%Y-%m-%d} {clock_text}{zone_text}", wall - east, "utc" if zone_text else "local", None
