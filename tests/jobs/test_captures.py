"""GPU captures of several ranks: which are one process, which stand out, and where NCCL's waits lead."""

import os
import subprocess
from copy import deepcopy
from functools import cache

import pytest
import stage
from diagnosis import document_of, staged
from toolchain import ROOT, cuda_gdb

from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.job import repeats
from hangscope._diagnose.job.engine import diagnose_job
from hangscope._diagnose.libraries.nccl_facts import NcclPost, NcclState, NcclWait
from hangscope._live.baseline import record_baseline
from hangscope._report.text import render_report
from hangscope._snapshot.model import GLOBAL, Snapshot
from hangscope._snapshot.store import save_snapshot
from jobs.reports import Analysis


@cache
def _stored(case):
    snapshot = staged(case, 90)
    record_baseline(snapshot)
    diagnose(snapshot)
    snapshot.source = None
    return snapshot


def captured(case, rank=None, size=None, *, at=100, line=None):
    snapshot = deepcopy(_stored(case)) if case else Snapshot("attach")
    snapshot.captured_at = at
    if rank is not None:
        snapshot.pid = 500 + rank
        snapshot.evidence["process"] = {"value": {"host_name": f"node{rank // 8}", "rank": rank, "world_size": size}}
    if line:
        frames = [{"function": line, "file": "/srv/train.py", "line": 12}]
        snapshot.evidence["python_stacks"] = {"value": [{"name": "MainThread", "frames": frames}]}
    return snapshot


def suspects_of(*snapshots):
    return [(each["rank"], each["cause"], each["certainty"]) for each in document_of(*snapshots)["ranks"]["suspects"]]


def headline(*snapshots):
    return render_report(document_of(*snapshots)).partition("\n")[0]


def test_one_of_64_ranks_stuck_on_the_host_is_named_with_its_line():
    ranks = [captured("silent-peer", rank, 64, line="log_loss") for rank in range(64)]
    ranks[37] = captured(None, 37, 64, line="save_checkpoint")
    assert headline(*ranks) == (
        "The odd one out is rank 37: runs no kernel, in save_checkpoint (srv/train.py:12), on host node4."
    )


def test_half_a_job_that_is_idle_is_not_called_the_odd_one():
    def job(line):
        idle = [captured(None, rank, 64, line=line and "next_request") for rank in range(32)]
        waiting = [captured("silent-peer", rank, 64) for rank in range(32, 64) if rank != 37]
        return *idle, *waiting, captured(None, 37, 64, line=line)

    assert [rank for rank, _, _ in suspects_of(*job("save_checkpoint"))] == [37]
    assert suspects_of(*job(None)) == []


def test_every_rank_with_a_cause_of_its_own_is_named():
    cases = ["tensorrt", "silent-peer", "stale-counter", "silent-peer", "abandoned-lock"]
    ranks = [captured(case, rank) for rank, case in enumerate(cases)]
    assert headline(*ranks) == "3 processes stand out: ranks 0, 2, 4."
    assert all(finding["peers_given"] for finding in document_of(*ranks)["findings"])


def test_an_xid_names_the_rank_whose_gpu_reported_it():
    ranks = [captured("silent-peer", rank, 4) for rank in range(4)]
    ranks[2].devices[0].pci = "0000:3b:00.0"
    line = "NVRM: Xid (PCI:0000:3b:00): 79, pid=502, name=python, GPU has fallen off the bus.\n"
    ranks[2].evidence["kernel_log"] = {"value": line}
    assert headline(*ranks).startswith("The odd one out is rank 2: its GPU has reported Xid 79")


def test_ranks_that_are_all_in_one_hang_are_said_to_be():
    assert headline(*(captured("tensorrt", rank) for rank in range(4))).startswith(
        "All 4 captured processes are in the same hang: lost-increment"
    )


def test_cores_of_identical_nodes_a_second_apart_are_ranks():
    cores = [captured("tensorrt", at=100 + second) for second in range(4)]
    document = document_of(*cores)
    assert document["progress"] == [] and {finding["capture"] for finding in document["findings"]} == {0, 1, 2, 3}


def test_two_cores_named_alone_are_one_process_and_the_report_says_what_it_dropped():
    earlier, later = captured("tensorrt", at=100), captured("tensorrt", at=101)
    later.grids[0].ctas.clear()
    document = document_of(earlier, later)
    assert document["ranks"] is None and document["progress"][0]["dropped"][0]["cause"] == "lost-increment"
    text = " ".join(render_report(document).split())
    assert "taken for two captures of one process" in text and "showed what this one does not: lost-increment" in text


def test_watch_gets_the_reports_result():
    ranks = [captured("tensorrt" if rank == 1 else "silent-peer", rank) for rank in range(3)]
    job = diagnose_job((str(number), snapshot) for number, snapshot in enumerate(ranks))
    assert [(index, each.findings[0].victim) for index, each in job.latest.items()] == [
        (1, False),
        (0, True),
        (2, True),
    ]


def test_a_diagnosis_is_shared_only_between_equal_states():
    ranks = [captured("silent-peer", rank) for rank in range(4)]
    address = int(document_of(ranks[0])["findings"][0]["waits"][0]["address"], 16)
    ranks[3].record(GLOBAL, address, (17).to_bytes(4, "little"))
    observed = {each["capture"]: each["waits"][0]["observed"] for each in document_of(*ranks)["findings"]}
    assert observed[3] == 17 != observed[2] == observed[1]


def test_the_reports_that_run_leaves_beside_its_captures_are_no_ranks(tmp_path):
    save_snapshot(captured("tensorrt", 0), tmp_path / "node-500.hangscope")
    (tmp_path / "report.txt").write_text("Lost increment")
    (tmp_path / "report.json").write_text('{"schema": 1}')
    assert Analysis(tmp_path).ranks is None


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """What the collecting script prints for two waiting ranks and a hung one."""
    environment = os.environ | {"PATH": f"{cuda_gdb().parent}:{os.environ['PATH']}"}

    def collect(case):
        commands = ["-ex", f"target cudacore {stage.core(case, 90)}", "-x", ROOT / "gdb_scripts/collect.gdb"]
        folder = tmp_path_factory.mktemp("log")
        printed = subprocess.check_output([cuda_gdb(), "-nx", "-batch", *commands], cwd=folder, env=environment)
        return b"".join(path.read_bytes() for path in folder.iterdir()) or printed

    return [collect("silent-peer")] * 2 + [collect("tensorrt")]


@pytest.mark.parametrize("name", ["rank{}.log", "node-{}.log", "host{}/cuda-gdb.log"])
def test_a_folder_of_ranks_cuda_gdb_logs(tmp_path, logs, name):
    for number, content in enumerate(logs):
        path = tmp_path / name.format(number)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    analysis = Analysis(tmp_path)
    assert len(analysis.document["captures"]) == 3
    assert [each["sources"] for each in analysis.suspects] == [[str(tmp_path / name.format(2))]]


@pytest.fixture
def in_ring(monkeypatch):
    """Captures whose finding says what NCCL's decoder would, so that any ring can be laid out."""
    states = {}

    def with_state(snapshot):
        diagnosis = diagnose(snapshot)
        for finding in diagnosis.findings[:1]:
            finding.nccl = states.get(snapshot.tools.get("state"))
        return diagnosis

    def make(place, size, *, step=42, posted=40, collective="AllReduce", rank=None, job_size=None, at=100):
        snapshot = captured("silent-peer", rank, job_size, at=at)
        snapshot.tools["state"] = key = str(len(states))
        waits = [NcclWait(0, (place - 1) % size, "receive", step, step - 2)]
        posts = [NcclPost(0, (place + 1) % size, "send", posted)]
        states[key] = NcclState(collective, "ring", "Simple", place, size, waits, posts)
        return snapshot

    monkeypatch.setattr(repeats, "diagnose", with_state)
    return make


def test_the_ring_is_followed_to_a_rank_that_was_not_captured(in_ring):
    [suspect] = document_of(in_ring(3, 8), in_ring(4, 8), in_ring(5, 8))["ranks"]["suspects"]
    assert [suspect[key] for key in ("rank", "rank_in", "certainty")] == [2, "communicator", "possible"]


def test_a_victim_sends_the_reader_neither_to_another_victim_nor_for_peers_that_were_given(in_ring):
    findings = document_of(in_ring(0, 3), captured(None), in_ring(2, 3))["findings"]
    summaries = {finding["nccl"]["rank"]: finding["summary"] for finding in findings}
    assert summaries[0].endswith("That rank is a victim too.") and summaries[2].endswith("Look at rank 1 next.")
    assert not any("Capture the peers" in finding["advice"][0] for finding in findings)
    (alone,) = document_of(in_ring(0, 3))["findings"]
    assert alone["summary"].endswith("Look at rank 2 next.") and "Capture the peers" in alone["advice"][0]


def test_of_two_gaps_in_a_ring_the_one_before_the_least_step_is_named(in_ring):
    assert suspects_of(in_ring(6, 8, step=54), in_ring(3, 8, step=42)) == [(2, "silent", "possible")]


def test_an_idle_capture_of_unknown_rank_is_the_likely_match_and_no_second_suspect(in_ring):
    [suspect] = document_of(in_ring(0, 3), captured(None), in_ring(2, 3))["ranks"]["suspects"]
    assert (suspect["rank"], suspect["likely_match"]) == (1, "capture1")


def test_an_idle_capture_of_known_rank_is_likely(in_ring):
    waiters = [in_ring(rank, 4, rank=rank, job_size=4) for rank in (0, 2, 3)]
    assert suspects_of(*waiters, captured(None, 1, 4)) == [(1, "not-entered", "likely")]


def test_a_rank_within_a_communicator_is_not_taken_for_the_jobs(in_ring):
    waiters = [in_ring(place, 4, rank=8 + place, job_size=16) for place in (0, 2, 3)]
    assert suspects_of(*waiters, captured(None, 9, 16)) == [(9, "not-entered", "possible")]


def test_the_chain_may_end_at_a_kernels_own_hang(in_ring):
    [suspect] = document_of(in_ring(0, 3), captured("tensorrt"), in_ring(2, 3))["ranks"]["suspects"]
    assert (suspect["rank"], suspect["cause"], suspect["capture"]) == (1, "gpu-stopped", 1)


@pytest.mark.parametrize(("sent_at", "named"), [(99, [(0, "link", "likely"), (1, "link", "likely")]), (101, [])])
def test_a_step_that_was_posted_first_and_is_not_seen_blames_the_link(in_ring, sent_at, named):
    ranks = in_ring(0, 3, posted=42, at=sent_at), in_ring(1, 3), in_ring(2, 3)
    assert suspects_of(*ranks) == named
    assert headline(*ranks).startswith("The link between ranks 0..1" if named else "No captured process stands out")


def test_the_rank_in_another_collective_is_named(in_ring):
    ranks = [in_ring(place, 4, collective="AllGather" if place == 2 else "AllReduce") for place in range(4)]
    assert suspects_of(*ranks) == [(2, "mismatch", "likely")]
