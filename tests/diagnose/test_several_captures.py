"""Two captures of one process, and the ranks of one job."""

import shutil

import stage
from diagnosis import document_of, staged, text_of
from toolchain import hangscope, hangscope_json

from hangscope._snapshot.model import GLOBAL, Snapshot

PEER_FLAG = 0x7F9C7CD3A614


def captured(case, pid, at, rank=None, world_size=None):
    snapshot = staged(case, 90) if case else Snapshot("attach")
    snapshot.pid, snapshot.captured_at = pid, at
    snapshot.evidence["process"] = {"value": {"host_name": "node", "rank": rank, "world_size": world_size}}
    return snapshot


def test_a_wait_that_stays_becomes_likely():
    captures = captured("silent-peer", 7, 100), captured("silent-peer", 7, 105)
    document = document_of(*captures)
    assert [(step["moved"], step["seconds"]) for step in document["progress"]] == [(False, 5)]
    assert [(finding["cause"], finding["certainty"]) for finding in document["findings"]] == [
        ("external-wait", "likely")
    ]
    assert text_of(*captures).startswith("Nothing moved between the captures in 5.0 s")


def test_a_wait_that_changed_is_no_finding():
    earlier, later = captured("silent-peer", 7, 100), captured("silent-peer", 7, 105)
    earlier.record(GLOBAL, PEER_FLAG, (39).to_bytes(4, "little"))
    assert document_of(later, earlier)["findings"] == []
    assert "waits changed: 1" in text_of(earlier, later)


def test_a_long_loop_is_seen_to_move_by_its_registers():
    earlier, later = captured("long-loop", 7, 100), captured("long-loop", 7, 105)
    assert document_of(earlier, later)["progress"][0]["moved"] is False
    for registers in later.lane_registers.values():
        registers["R0"] += 1
    assert document_of(earlier, later)["progress"][0]["kernels"][0]["ctas_moved"] == 8


def test_the_rank_with_a_cause_of_its_own_leads():
    ranks = [captured("tensorrt" if rank == 2 else "silent-peer", 10 + rank, 100, rank, 6) for rank in range(4)]
    findings = document_of(*ranks)["findings"]
    assert [(finding["source"], finding["victim"]) for finding in findings[:2]] == [
        ("capture2", False),
        ("capture0", True),
    ]
    text = text_of(*ranks)
    assert text.startswith("The odd one out is rank 2: lost-increment")
    assert "ranks 0..1, 3" in text
    assert "Missing: ranks 4..5" in text


def test_a_rank_that_runs_no_kernel_is_the_odd_one():
    ranks = [captured(None if rank == 1 else "silent-peer", 10 + rank, 100, rank, 3) for rank in range(3)]
    assert text_of(*ranks).startswith("The odd one out is rank 1: runs no kernel")
    assert [finding["victim"] for finding in document_of(*ranks)["findings"]] == [True, True]


def test_a_rank_in_another_grid_is_the_odd_one():
    ranks = [captured("silent-peer", 10 + rank, 100, rank, 3) for rank in range(3)]
    ranks[2].grids[0].size = (7, 1, 1)
    assert [(f["source"], f["victim"]) for f in document_of(*ranks)["findings"][:2]] == [
        ("capture2", False),
        ("capture0", True),
    ]


def test_ranks_that_all_wait_alike_blame_nobody():
    ranks = [captured("silent-peer", 10 + rank, 100, rank, 2) for rank in range(2)]
    assert text_of(*ranks).startswith("No captured process stands out")
    assert not any(finding["victim"] for finding in document_of(*ranks)["findings"])


def test_an_unreadable_file_in_a_folder_is_named_and_stops_nothing(tmp_path):
    for rank, case in enumerate(["silent-peer", "silent-peer", "tensorrt"]):
        shutil.copy(stage.core(case, 90), tmp_path / f"rank{rank}.nvcudmp")
    (tmp_path / "rank3.nvcudmp").touch()
    document = hangscope_json("analyze", tmp_path)
    assert [finding["source"][-13:-8] for finding in document["findings"]] == ["rank2", "rank0", "rank1"]
    assert "rank3.nvcudmp: it is empty" in hangscope("analyze", tmp_path).stdout
