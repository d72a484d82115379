"""attach --hosts, against a real sshd."""

import json
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest
from many.hosts import start_hosts
from toolchain import HANGSCOPE, ROOT
from watch.jobs import JOB, Bench, cores, until

from hangscope._read.files import open_snapshot

RANK = ROOT / "tests/evidence/rank.py"
TRAIN = Path(__file__).with_name("train.py")
ATTACH = (*HANGSCOPE, "attach", "--json", "-o", "ranks", "--hosts")


@pytest.fixture
def machines(stand_ins, tmp_path_factory):
    # A short path, since ssh's sockets go there.
    with closing(Bench(stand_ins, tmp_path_factory.mktemp("h"))) as bench:
        yield start_hosts(bench, stand_ins)


def start_rank(host, rank, case, **variables):
    process = host.start(*JOB, RANK=str(rank), WORLD_SIZE="2", STAGED_CORES=cores(case), **variables)
    process.ready()
    return process


def left_on_hosts(login):
    return list(login.bench.folder.glob("tmp/hangscope-node-*/*.hangscope"))


def test_a_real_pytorch_job_gives_the_rank_and_the_line(machines):
    login, hosts = machines
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2")
    launchers = [
        host.start(*torchrun, f"--node-rank={number}", "--master-addr=127.0.0.1", TRAIN, GLOO_SOCKET_IFNAME="lo")
        for number, host in enumerate(hosts.values())
    ]
    assert [launcher.stdout.readline() for launcher in launchers * 2] == ["ready\n"] * 4
    output, command = login.run(*ATTACH, "north,south", "--no-pause")
    assert command.returncode == 0, command.said
    document = json.loads(output)
    places = sorted((capture["rank"], capture["host"]) for capture in document["captures"])
    assert places == [(0, "north"), (1, "north"), (2, "south"), (3, "south")]
    line = 1 + next(number for number, text in enumerate(TRAIN.read_text().split("\n")) if "# the deadlock" in text)
    [suspect] = document["ranks"]["suspects"]
    assert (suspect["rank"], suspect["host"], suspect["cause"]) == (2, "south", "not-entered")
    assert suspect["where"] == {"function": "save_checkpoint", "file": str(TRAIN), "line": line}
    assert [launcher.poll() for launcher in launchers] == [None, None] and not left_on_hosts(login)


def test_gpu_state_is_gathered_once_from_each_host_and_a_lost_one_stops_nothing(machines):
    login, hosts = machines
    ranks = [start_rank(hosts["north"], 0, "silent-peer"), start_rank(hosts["south"], 1, "tensorrt")]
    (login.bench.folder / "hostfile").write_text("lost slots=8\nnorth slots=8\nsouth slots=8\ntwin\n")
    output, command = login.run(*ATTACH, "hostfile", "--fanout", "2")
    assert command.returncode == 0, command.said
    document = json.loads(output)
    first = document["findings"][0]
    assert (first["cause"], document["captures"][first["capture"]]["host"]) == ("lost-increment", "south")
    assert len(document["captures"]) == 2 and "captured once" in command.said
    [lost] = document["ranks"]["unreadable"]
    assert lost["source"] == "lost" and "Connection refused" in lost["reason"]
    assert "Authorised" not in command.said and not left_on_hosts(login)
    assert [rank.ask("ping") for rank in ranks] == ["alive"] * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_hangscope_reaches_no_debugger_and_the_snapshot_stays_on_its_host(machines, number):
    login, hosts = machines
    hold = login.bench.folder / "hold"
    rank = start_rank(hosts["north"], 0, "tensorrt", STAGED_HOLD=f"1:{hold}")
    command = login.start("env", "--default-signal=INT", *ATTACH, "north")
    until(hold.exists)
    os.killpg(command.pid, number)
    command.expect("Cancelling") if number == signal.SIGINT else command.wait()
    assert hosts["north"].pids_named("cuda-gdb")
    hold.unlink()
    command.finish()
    until(lambda: not hosts["north"].pids_named("cuda-gdb"))
    assert len(left_on_hosts(login)) == 1 and rank.ask("ping") == "alive"


def test_one_host_asks_ras_for_the_whole_job(machines):
    login, hosts = machines
    serve = "ctypes.CDLL(os.environ['STAND_IN_DRIVER']); serve_ras(listen())"
    ranks = [host.start(sys.executable, RANK, serve) for host in hosts.values()]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 2
    assert login.run(*ATTACH, "north,south", "--no-pause")[1].returncode == 0
    stored = [open_snapshot(path).evidence for path in (login.bench.folder / "ranks").iterdir()]
    assert sorted("value" in each.get("nccl_ras", {}) for each in stored) == [False, True]


def test_a_host_without_cuda_gdb_still_gives_its_evidence(machines):
    login, hosts = machines
    start_rank(hosts["north"], 0, "tensorrt")
    output, command = login.run(*ATTACH, "north", "--cuda-gdb", "/no/cuda-gdb")
    [capture] = json.loads(output)["captures"]
    assert command.returncode == 1 and "/no/cuda-gdb" in capture["evidence"]["debugger"]["absent"]
    assert capture["evidence"]["python_stacks"]["value"][0]["frames"][0]["function"] == "main"
