"""A file of accepted warnings, so that CI fails only on new ones."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._scan.model import Record

_FORMAT = 1
_MAX_BYTES = 64 * 2**20
_REMEDY = "Make one with: hangscope scan PATH --write-baseline FILE"
# Offsets and registers change with every edit of a kernel.
_PLACE_IN_CODE = re.compile(r"\w+@\+\d+|\bU?[RP]\d+\b")


class Identity(NamedTuple):
    """What a warning keeps through a rebuild."""

    kernel: str
    arch: str
    kind: str
    address: str


Baseline = Counter[Identity]  # how many such warnings one image may have


def warnings_in(document: Record) -> list[Record]:
    return document["races"] + [loop for loop in document["spin_loops"] if loop["kind"] == "hoisted"]


def mark_accepted(document: Record, baseline: Baseline) -> None:
    """Gives each warning its `accepted`, and the document its `new_warnings` and `unmatched_baseline`."""
    seen: Counter[tuple[str, str, Identity]] = Counter()
    for warning in warnings_in(document):
        place = _place(warning)
        seen[place] += 1
        warning["accepted"] = seen[place] <= baseline[place[2]]
    found = {identity for _, _, identity in seen}
    document["new_warnings"] = sum(not warning["accepted"] for warning in warnings_in(document))
    document["unmatched_baseline"] = [identity._asdict() for identity in baseline if identity not in found]


def baseline_of(document: Record) -> Baseline:
    baseline: Baseline = Counter()
    for (_, _, identity), count in Counter(map(_place, warnings_in(document))).items():
        baseline[identity] = max(baseline[identity], count)
    return baseline


def write_baseline(path: Path, baseline: Baseline) -> None:
    """An entry that the file already has keeps its other keys, such as a reason."""
    earlier = {_identity(row): row for row in _read_rows(path)} if path.exists() and path.stat().st_size else {}
    rows = [
        earlier.get(identity, identity._asdict()) | {"count": count} for identity, count in sorted(baseline.items())
    ]
    with atomic_write(path) as file:
        file.write(json.dumps({"hangscope_scan_baseline": _FORMAT, "accepted": rows}, indent=1).encode() + b"\n")


def read_baseline(path: Path) -> Baseline:
    baseline: Baseline = Counter()
    for row in _read_rows(path):
        baseline[_identity(row)] += row.get("count", 1)
    return baseline


def _identity(row: Record) -> Identity:
    return Identity(*(row[name] for name in Identity._fields))


def _read_rows(path: Path) -> list[Record]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB, the limit")
        return _checked_rows(json.loads(data))
    except OSError as error:
        raise HangscopeError(f"cannot read the baseline {path}: {error.strerror}", _REMEDY) from error
    except (ValueError, RecursionError) as error:
        raise HangscopeError(f"{path} is no baseline: {error}", _REMEDY) from error


def _checked_rows(content: object) -> list[Record]:
    if not isinstance(content, dict) or content.get("hangscope_scan_baseline") != _FORMAT:
        raise ValueError(f'it does not say "hangscope_scan_baseline": {_FORMAT}')
    rows = content.get("accepted")
    if not isinstance(rows, list):
        raise ValueError('it has no list "accepted"')
    for number, row in enumerate(rows, 1):
        has_identity = isinstance(row, dict) and all(isinstance(row.get(name), str) for name in Identity._fields)
        if not has_identity or not isinstance(row.get("count", 1), int):
            raise ValueError(f"entry {number} needs text for {', '.join(Identity._fields)}, and a whole count")
    return rows


def _place(warning: Record) -> tuple[str, str, Identity]:
    address = _PLACE_IN_CODE.sub("_", warning["address"])
    identity = Identity(warning["demangled"], warning["arch"] or "", warning["kind"], address)
    return warning["source"], warning["image"], identity
