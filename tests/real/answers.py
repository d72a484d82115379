"""Compares a report with a case's answer."""

from diagnosis import document_of
from toolchain import hangscope_json

from hangscope._read.files import open_snapshot


def check(case, path):
    """Stages the case. Returns its answer, and what is wrong with the report of it."""
    answer = case(path)
    if "suspects" in answer:
        return answer, mismatch(hangscope_json("analyze", path), answer)
    return answer, mismatch(document_of(open_snapshot(path.with_name(f"{path.name}.nvcudmp"))), answer)


def waits(nccl):
    return sorted(((wait["channel"], wait["peer"], wait["direction"]) for wait in nccl["waits"]), key=repr)


def mismatch(report, answer):
    """What is wrong with the report, or None."""
    if "suspects" in answer:
        named = [suspect["rank"] for suspect in (report["ranks"] or {}).get("suspects", [])]
        return None if named == answer["suspects"] else f"blames {named}, should blame {answer['suspects']}"
    first = report["findings"][0] if report["findings"] else {}
    if answer["healthy"] and first.get("certainty") == "possible" and first.get("nccl"):
        return None  # some of its threads may wait for a later step, which one capture cannot tell from a hang
    if first.get("cause") not in (answer["causes"] or [None]):
        return f"cause is {first.get('cause')}, should be one of {answer['causes']}"
    got = first.get("nccl") or {"waits": []}
    for key, wanted in answer.get("nccl", {}).items():
        found, wanted = (waits(got), waits(answer["nccl"])) if key == "waits" else (got.get(key), wanted)
        if found != wanted:
            return f"nccl.{key} is {found}, should be {wanted}"
    return None
