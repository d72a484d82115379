"""What each code means, whose fault it tends to be, and what to do first."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from hangscope._xid.events import Event

FELL_OFF_THE_BUS = 79


@dataclass(frozen=True)
class Entry:
    name: str
    category: str
    meaning: str
    action: str
    rma: str
    rma_if: str | None = None
    warning: bool = False
    corrupts: bool = False
    power_cycle: bool = False


@cache
def _entries() -> dict[int | str, Entry]:
    data = json.loads(files("hangscope._xid").joinpath("catalogue.json").read_bytes())
    entries: dict[int | str, Entry] = {name: Entry(**fields) for name, fields in data["others"].items()}
    for fields in data["xids"]:
        codes = fields.pop("codes")
        entries |= dict.fromkeys(codes, Entry(**fields))
    return entries


def look_up(code: int) -> Entry:
    return _entries().get(code, _entries()["unknown"])


def entry_for(event: Event) -> Entry:
    if event.kind == "lost-gpu":
        return look_up(FELL_OFF_THE_BUS)
    return look_up(event.code or 0) if event.kind == "xid" else _entries()[event.kind]


def is_clean_up(event: Event) -> bool:
    return entry_for(event).category == "clean-up"


def is_warning(event: Event) -> bool:
    """Whether work goes on unharmed."""
    entry = entry_for(event)
    return entry.warning or entry.category == "information" or event.details.get("fatal") is False
