import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hangscope._live.evidence import gather, sockets
from hangscope._live.evidence.spawned_rank import place_from


def test_workers_of_torch_multiprocessing_have_their_own_ranks_and_not_their_slurm_tasks(tmp_path):
    command = sys.executable, Path(__file__).with_name("spawned.py"), tmp_path / "store"
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables) as job:
        pids = dict(map(int, job.stdout.readline().split()) for _ in range(2))
        items = gather(pids[1], deadline=60)
    process = items["process"]["value"]
    assert (process["rank"], process["rank_source"], process["world_size"]) == (1, "stack", None)
    assert "hunter2" not in json.dumps(items)


@pytest.mark.parametrize(
    ("numbers", "is_on_one_host", "rank"),
    [
        ({"rank": 3}, True, 3),
        ({"index": 1, "rank": 2}, True, 2),
        ({"index": 1, "rank": 1}, False, None),
        ({"index": 1, "rank": 1, "global_rank": 9}, False, 9),
    ],
)
def test_a_number_on_one_host_of_several_is_not_taken_for_the_rank(numbers, is_on_one_host, rank):
    assert place_from(numbers, is_on_one_host=is_on_one_host).rank == rank


@pytest.mark.parametrize(
    ("peer", "inode", "is_remote"),
    [("0200000A", 7, True), ("0100000A", 7, False), ("0100007F", 7, False), ("0200000A", 8, False)],
    ids=["other host", "own address", "loopback", "another process's"],
)
def test_only_its_own_connection_to_another_address_shows_a_second_host(monkeypatch, peer, inode, is_remote):
    row = f"   0: 0100000A:9C40 {peer}:7340 01 00000000:00000000 00:00000000 00000000  1000        0 {inode} 1 0\n"
    monkeypatch.setattr(sockets, "read_text", lambda path: row if path.endswith("tcp") else "")
    monkeypatch.setattr(sockets, "socket_inodes", lambda pids: {7})
    assert sockets.talks_to_other_hosts(1) == is_remote
