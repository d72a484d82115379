"""attach --all"""

import json
import sys
import threading

import pytest
from many.sandbox import Sandbox
from toolchain import HANGSCOPE, ROOT, cuda_gdb, hangscope_json
from watch.jobs import ARMED, JOB, causes, cores

from hangscope._live.many import capture_each, snapshot_name
from hangscope._live.processes import find_process
from hangscope._read.files import open_snapshot

ALL = (*HANGSCOPE, "attach", "--all", "--json", "-o", "ranks")
RANK = ROOT / "tests/evidence/rank.py"


@pytest.fixture
def sandbox(bench):
    return Sandbox(bench)


def start_ranks(sandbox, *cases, **variables):
    ranks = [
        sandbox.start(*JOB, RANK=str(rank), WORLD_SIZE=str(len(cases)), STAGED_CORES=cores(case), **variables)
        for rank, case in enumerate(cases)
    ]
    return {rank.ready(): rank for rank in ranks}


def test_every_rank_is_listed_and_captured_and_the_odd_one_leads(sandbox):
    ranks = start_ranks(sandbox, "silent-peer", "tensorrt", "silent-peer")
    sandbox.start("cat")
    output, command = sandbox.run(*ALL, "--parallel", "2")
    assert command.returncode == 0, command.said
    assert command.said.count("Found") == 3 and "rank 2)" in command.said.partition("Saved")[0]
    folder = sandbox.bench.folder / "ranks"
    assert {path.name for path in folder.iterdir()} == {f"localhost-{pid}.hangscope" for pid in ranks}
    for document in (json.loads(output), hangscope_json("analyze", folder)):
        first = document["findings"][0]
        assert (first["cause"], document["captures"][first["capture"]]["rank"]) == ("lost-increment", 1)
    assert [rank.ask("ping") for rank in ranks.values()] == ["alive"] * 3
    assert "not an empty folder" in sandbox.run(*ALL)[1].said


def test_real_attaches_that_find_no_gpu_leave_every_process_running(sandbox):
    ranks = start_ranks(sandbox, "tensorrt", "tensorrt", ATTACH_ERROR="0xa")
    output, command = sandbox.run(*ALL, "--cuda-gdb", cuda_gdb())
    assert command.returncode == 1
    assert [capture["gpu_state"] for capture in json.loads(output)["captures"]] == ["unknown"] * 2
    assert [rank.ask("ping") for rank in ranks.values()] == ["alive"] * 2


def test_by_pipe_a_rank_that_would_die_is_named_and_stops_no_other(sandbox):
    [armed] = start_ranks(sandbox, "tensorrt", **ARMED).values()
    [(pid, fragile)] = start_ranks(sandbox, "tensorrt", CUDA_ENABLE_USER_TRIGGERED_COREDUMP="1").items()
    document = json.loads(sandbox.run(*ALL, "--via", "pipe")[0])
    assert causes(document)[0] == "lost-increment"
    [unreadable] = document["ranks"]["unreadable"]
    assert unreadable["source"] == f"process {pid}" and "would kill" in unreadable["reason"]
    assert (armed.ask("sync"), fragile.ask("sync")) == ("unspecified launch failure", "no error")


def test_no_pause_runs_no_debugger_and_one_rank_is_asked_for_the_ras_report(sandbox):
    serve = "ctypes.CDLL(os.environ['STAND_IN_DRIVER']); serve_ras(listen(28028)); del os.environ['NCCL_RAS_ADDR']"
    ranks = [sandbox.start(sys.executable, RANK, serve, RANK=str(rank)) for rank in range(3)]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 3
    output, command = sandbox.run(*ALL, "--no-pause")
    assert command.returncode == 0, command.said
    captures = json.loads(output)["captures"]
    assert [(each["gpu_state"], each["paused_seconds"]) for each in captures] == [("unknown", None)] * 3
    stored = [open_snapshot(path).evidence for path in sorted((sandbox.bench.folder / "ranks").iterdir())]
    assert sum("communicators" in each.get("nccl_ras", {}).get("value", "") for each in stored) == 1
    assert not any("cuda-gdb" in each["tools"] for each in captures)


def test_with_no_gpu_process_it_says_so_and_leaves_nothing(sandbox):
    output, command = sandbox.run(*ALL)
    assert (output, command.returncode) == ("", 1) and "no process here" in command.said
    assert not list(sandbox.bench.folder.iterdir())


def test_captures_are_parallel_and_bounded_and_one_fault_stops_no_other(bench):
    processes = [find_process(bench.start("cat").pid) for _ in range(6)]
    pairs, places = threading.Barrier(2), threading.BoundedSemaphore(2)

    def capture(pid, path):
        assert places.acquire(blocking=False)
        pairs.wait(60)
        places.release()
        if pid == processes[0].pid:
            raise KeyError("a fault")
        return pid

    targets = [(process, bench.folder) for process in processes]
    results = capture_each(targets, capture, at_once=2, cancelled=threading.Event())
    assert [each.snapshot for each in results] == [None, *(process.pid for process in processes[1:])]
    assert "a fault" in results[0].failure


def test_a_name_from_a_node_stays_one_file_name():
    assert snapshot_name("../a b\x1b/", 7) == "_._a_b__-7.hangscope"
