"""Judges findings by a case's declared answer."""

from dataclasses import dataclass

import stage
from diagnosis import findings_of

from hangscope._read.files import open_snapshot

CERTAINTIES = ("possible", "likely", "proven")


@dataclass(frozen=True)
class Miss:
    what: str
    is_wrongly_proven: bool = False


def findings_in(path):
    return findings_of(open_snapshot(path))


def says(finding, remark=""):
    return Miss(f"says {finding['cause']} ({finding['certainty']}){remark}", finding["certainty"] == "proven")


def judge(case, findings):
    """Returns a Miss, or None where the findings are right.

    A hung case is judged by its first finding. A healthy one must have none, unless its writer is outside the core.
    """
    if not findings:
        return None if case.is_healthy else Miss("finds nothing")
    judged = findings if case.is_healthy else findings[:1]
    wrong = [finding for finding in judged if finding["cause"] not in (case.cause, *case.also_fits)]
    if wrong:
        return says(max(wrong, key=lambda finding: CERTAINTIES.index(finding["certainty"])))
    for finding in findings:
        if CERTAINTIES.index(finding["certainty"]) > CERTAINTIES.index(case.highest_certainty):
            return says(finding, f", where {case.highest_certainty} is the most that the core shows")
    array = {key: (findings[0]["counters"] or {}).get(key) for key in case.counters or {}}
    return Miss(f"the array is {array}") if case.counters and array != case.counters else None


def judge_variant(name, sm, opt):
    return judge(stage.CASES[name], findings_in(stage.core(name, sm, opt)))


def finishing_cases(*collections):
    """The names of the cases that `stage.instants` can stop."""
    names = dict.fromkeys(name for name, *_ in stage.variants(*collections))
    return [name for name in names if stage.CASES[name].cause is None]


def findings_at_instants(name, folder, count, seed=0):
    """Yields the name of each instant's core, and its findings. Any finding is a false alarm."""
    for path in stage.instants(name, folder, count, seed):
        yield path.name, findings_in(path)
        path.unlink()
