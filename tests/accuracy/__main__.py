"""Scores the diagnosis on collections of staged cases, or on instants of their healthy ones."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import stage

from accuracy.scoring import CERTAINTIES, findings_at_instants, findings_in, finishing_cases, judge, says


def score_cores(collections, part):
    variants = [variant for variant in stage.variants(*collections) if part in variant[0]]
    misses, certainties = [], Counter()
    for name, sm, opt in variants:
        case, findings = stage.CASES[name], findings_in(stage.core(name, sm, opt))
        if miss := judge(case, findings):
            misses.append(miss)
            print(f"{name} sm_{sm} {opt}: {miss.what}. {case.description}.", flush=True)
        elif not case.is_healthy and case.highest_certainty == "proven":
            certainties[findings[0]["certainty"]] += 1
    proven = sum(miss.is_wrongly_proven for miss in misses)
    print(f"{len(variants) - len(misses)} of {len(variants)} right, {len(misses)} wrong, {proven} wrongly proven")
    print(f"Of {certainties.total()} provable hangs named rightly, {certainties['proven']} were called proven")
    return bool(misses)


def score_instants(collections, part, count, seed):
    names = [name for name in finishing_cases(*collections) if part in name]
    worst = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            for core, findings in findings_at_instants(name, Path(folder), count, seed):
                finding = max(findings, key=lambda finding: CERTAINTIES.index(finding["certainty"]), default=None)
                worst[finding and finding["certainty"]] += 1
                if finding:
                    print(f"{core}: {says(finding).what}", flush=True)
    alarms = ", ".join(f"{worst[certainty]} {certainty}" for certainty in reversed(CERTAINTIES))
    print(f"{worst.total()} instants of {len(names)} healthy cases: {alarms}")
    return bool(worst["proven"])


def main():
    parser = argparse.ArgumentParser(prog="python -m accuracy", description=__doc__)
    parser.add_argument("collections", nargs="+", choices=stage.COLLECTIONS)
    parser.add_argument("-k", default="", metavar="TEXT", help="only the cases whose names contain this")
    parser.add_argument("--instants", type=int, metavar="N", help="stop each healthy case at N instants of its run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.instants:
        return score_instants(options.collections, options.k, options.instants, options.seed)
    return score_cores(options.collections, options.k)


if __name__ == "__main__":
    raise SystemExit(main())
