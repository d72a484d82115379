"""Public reports that a finding resembles. The cause and the kernel's name must both fit."""

import json
import re
from functools import cache
from importlib import resources
from typing import Any

_LONGEST_NAME = 2000


@cache
def _known_hangs() -> list[dict[str, Any]]:
    return list(json.loads((resources.files("hangscope._report") / "known_hangs.json").read_bytes()))


def add_resemblances(document: dict[str, Any]) -> None:
    for finding in document["findings"]:
        finding["resembles"] = [
            {name: hang[name] for name in ("title", "url", "workaround")}
            for hang in _known_hangs()
            if _fits(hang, finding)
        ]


def _fits(hang: dict[str, Any], finding: dict[str, Any]) -> bool:
    if finding["victim"] or finding["cause"] not in hang["causes"]:
        return False
    if "function" in hang and not any(hang["function"] in (line["function"] or "") for line in finding["code"]):
        return False
    return re.search(hang["kernel"], finding["demangled"][:_LONGEST_NAME]) is not None
