"""Real PyTorch jobs, hung on purpose."""

import json
import shutil

import pytest
from diagnosis import document_of

from hangscope._read.job.flight_recorder import load_dump
from hangscope._snapshot.model import Snapshot
from jobs.reports import Analysis

CAUSES = {
    "healthy": set(),
    "stuck-5": {"not-entered"},
    "stuck-2-7": {"not-entered"},
    "first-3": {"not-entered"},
    "timeout-5": {"not-entered"},
    "dead-2": {"silent"},
    "dead-7": {"silent"},
    "both-1-6": {"silent", "not-entered"},
    "operation-4": {"mismatch"},
    "order-3": {"order"},
    "skip-6": {"order"},
    "pipeline-3": {"not-entered"},
}
# Stacks show neither groups nor the job's size.
STACKS_NAME = {"dead-7": [], "both-1-6": [6], "order-3": [], "skip-6": []}


def guilty(case):
    return [int(rank) for rank in case.split("-")[1:]]


@pytest.mark.parametrize("forms", ["pickle", "json", "pickle py-spy", "json faulthandler py-spy-json pickle"])
@pytest.mark.parametrize("case", CAUSES)
def test_dumps_name_the_guilty_ranks_and_no_other(gloo, case, forms):
    analysis = Analysis(*(gloo / case / form for form in forms.split()))
    if case == "pipeline-3" and " " not in forms:  # gloo records no receive, so a rank in one looks idle
        assert analysis.named == [] and 3 in analysis.ranks["undecided"]
    else:
        assert analysis.named == guilty(case)
        assert {cause for cause, _ in analysis.causes} == CAUSES[case]


@pytest.mark.parametrize("form", ["py-spy", "py-spy-json", "faulthandler"])
@pytest.mark.parametrize("case", CAUSES)
def test_stacks_alone_name_no_innocent_rank(gloo, case, form):
    assert Analysis(gloo / case / form).named == STACKS_NAME.get(case, guilty(case))


def test_the_report_leads_with_the_rank_and_the_users_line(gloo):
    analysis = Analysis(gloo / "stuck-5")
    assert analysis.text.startswith("The odd one out is rank 5: never entered all_reduce #4, in load_batch (")
    assert analysis.suspects[0]["where"]["function"] == "load_batch"
    tree = analysis.raw_text.partition("Ranks by stack")[2]
    assert "ranks 0..7" in tree and "rank 5" in tree
    assert "multiprocessing" not in tree and "c10d" not in tree


@pytest.mark.parametrize("lost", [0, 4, 7])
@pytest.mark.parametrize("case", ["stuck-5", "order-3"])
def test_a_rank_whose_dump_is_only_lost_is_not_named(gloo, tmp_path, case, lost):
    shutil.copytree(gloo / case / "pickle", tmp_path / "dumps")
    (tmp_path / f"dumps/trace_{lost}").unlink()
    assert Analysis(tmp_path / "dumps").named == guilty(case)


def test_a_healthy_job_with_a_dump_missing_blames_nobody(gloo):
    analysis = Analysis(*(gloo / f"healthy/pickle/trace_{rank}" for rank in range(8) if rank != 2))
    assert (analysis.named, analysis.ranks["missing"]) == ([], [2])


def test_dumps_stored_in_snapshots_say_the_same(gloo):
    snapshots = [Snapshot("attach", pid=rank + 10, gpu_state="unknown") for rank in range(8)]
    for rank, snapshot in enumerate(snapshots):
        stored = json.loads(json.dumps(load_dump((gloo / f"operation-4/pickle/trace_{rank}").read_bytes())))
        snapshot.evidence = {"process": {"value": {"rank": rank}}, "flight_recorder": {"value": stored}}
    [suspect] = document_of(*snapshots)["ranks"]["suspects"]
    assert (suspect["rank"], suspect["own_call"]["operation"], suspect["where"]["function"]) == (4, "broadcast", "step")
