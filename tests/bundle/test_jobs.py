"""A bundle of a job names the same suspects as its files, and none of its hosts, users or secrets."""

import json
import pickle

import pytest
from bundle.captures import attached, members, unpacked_members
from toolchain import hangscope, hangscope_json

from hangscope._read.bundle_job import decode_facts, encode_facts
from hangscope._read.inputs import Inputs
from hangscope._read.job.facts import RankFacts, Record, Standing
from hangscope._report.bundle import write_bundle
from hangscope._report.document import build_document
from hangscope._snapshot.store import save_snapshot

HOME = "/home/gwendolyn/project-kestrel"
C10D = f"{HOME}/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"
PRIVATE = ("gwendolyn", "kestrel", "quokka", "192.0.2.", "swordfish")
GUILTY = 2


def stack(rank):
    inner = [("load", f"{HOME}/data.py", 7)] if rank == GUILTY else [("all_reduce", C10D, 2810)]
    return [*inner, ("<module>", f"{HOME}/train.py", 30 if rank == GUILTY else 31)]


def faulthandler(rank):
    frames = "".join(f'  File "{file}", line {line} in {name}\n' for name, file, line in stack(rank))
    return f"Thread 0x00007f00aa000740 (most recent call first):\n{frames}"


def recorder(rank):
    frames = [{"name": name, "filename": file, "line": line} for name, file, line in stack(0)]
    entry = {"pg_id": 0, "process_group": ["0", "default_pg"], "profiling_name": "nccl:all_reduce", "frames": frames}
    entries = [
        entry | {"collective_seq_id": n, "state": "completed" if n == 1 else "scheduled", "retired": n == 1}
        for n in ([1] if rank == GUILTY else [1, 2])
    ]
    return {"version": "2.10", "pg_config": {"0": {"name": "0", "ranks": "[0, 1, 2, 3]"}}, "entries": entries}


def ras_report():
    ranks = [
        {"rank": rank, "host": f"192.0.2.{rank}", "pid": 70 + rank, "cuda_dev": 0, "nvml_dev": 0, "status": {}}
        | {"collective_counts": {"AllReduce": 1 if rank == GUILTY else 2}}
        for rank in range(4)
    ]
    return json.dumps({"nccl_version": "2.30.7", "communicators": [{"hash": "0x12", "size": 4, "ranks": ranks}]})


def write_stacks(folder):
    for rank in range(4):
        (folder / f"quokka{rank}-rank{rank}.txt").write_text(faulthandler(rank))


def write_dumps(folder):
    for rank in range(4):
        (folder / f"trace_{rank}").write_bytes(pickle.dumps(recorder(rank)))


def write_crash(folder):
    write_dumps(folder)
    lines = ["Traceback (most recent call last):", f'  File "{HOME}/data.py", line 7, in load']
    lines.append("OSError: [quokka2]:29500 refused password=swordfish from 192.0.2.9")
    (folder / "job.log").write_text("".join(f"[rank2]: {line}\n" for line in lines))


def write_snapshots(folder):
    snapshot = attached("silent-peer")
    snapshot.grids = []
    for rank in range(4):
        snapshot.pid = 70 + rank
        snapshot.evidence["process"]["value"] |= {"rank": rank, "host_name": f"quokka{rank}"}
        snapshot.evidence |= {"flight_recorder": {"value": recorder(rank)}, "nccl_ras": {"value": ras_report()}}
        snapshot.evidence["kernel_log"] = {"value": ""}
        save_snapshot(snapshot, folder / f"{rank}.hangscope")


def suspects(document):
    return [
        (each["rank"], each["cause"], each["certainty"], each["where"] and each["where"]["line"])
        for each in document["ranks"]["suspects"]
    ]


def analysed(path):
    inputs = Inputs([path])
    return build_document(inputs, inputs.unreadable, are_ranks=inputs.are_ranks, facts=inputs.facts)


@pytest.mark.parametrize("write", [write_stacks, write_dumps, write_crash, write_snapshots])
def test_the_suspect_is_named_and_nothing_leaks(tmp_path, write):
    (folder := tmp_path / "job").mkdir()
    write(folder)
    result = hangscope("bundle", folder, "-o", path := tmp_path / "job.tar.gz")
    assert result.returncode == 0, result.stderr
    expected = suspects(analysed(folder))
    assert [rank for rank, *_ in expected] == [GUILTY]
    assert suspects(json.loads(members(path)["report.json"])) == suspects(analysed(path)) == expected
    assert "rank 2" in members(path)["report.md"].decode().partition("\n")[0]
    everything = b"".join(unpacked_members(path).values())
    assert [word for word in PRIVATE if word.encode() in everything] == []


def test_analyze_packs_the_jobs_files_too(tmp_path):
    (folder := tmp_path / "job").mkdir()
    write_dumps(folder)
    expected = suspects(hangscope_json("analyze", folder, "--bundle", path := tmp_path / "job.tar.gz"))
    assert suspects(hangscope_json("analyze", path)) == expected != []


@pytest.mark.parametrize("words", [("bundle", "-o"), ("analyze", "--bundle")])
def test_a_kernel_log_is_packed_without_a_capture(tmp_path, words):
    (folder := tmp_path / "job").mkdir()
    write_dumps(folder)
    fault = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus."
    (log := tmp_path / "kern.log").write_text(f"Mar 14 09:26:53 quokka2 kernel: {fault}\n")
    result = hangscope(*words, path := tmp_path / "job.tar.gz", folder, "--kernel-log", log)
    assert "included/1-kernel-log.txt" in result.stderr
    assert members(path)["included/1-kernel-log.txt"].decode() == f"Mar 14 09:26:53 host-1 kernel: {fault}\n"


def test_a_peer_that_only_an_error_names_does_not_leak(tmp_path):
    (folder := tmp_path / "job").mkdir()
    write_dumps(folder)
    warning = "NCCL WARN NET/IB : Got completion from peer quokka.kestrel.com<4567> with error 12, opcode 0"
    (folder / "job.log").write_text(f"[rank0]: node9:501:501 [0] net_ib.cc:100 {warning}\n")
    hangscope("bundle", folder, "-o", path := tmp_path / "job.tar.gz")
    assert b"Got completion from peer host-" in members(path)["job.json"]
    everything = b"".join(unpacked_members(path).values())
    assert [word for word in PRIVATE if word.encode() in everything] == []


def test_a_rank_that_only_a_files_name_gives_is_kept(tmp_path):
    captures = [(f"rank{rank}.nvcudmp", attached("tensorrt" if rank == 9 else "silent-peer")) for rank in (4, 9)]
    captures[0][1].pid += 1
    write_bundle(captures, path := tmp_path / "job.tar.gz", are_ranks=True)
    assert [rank for rank, *_ in suspects(analysed(path))] == [9]


def test_a_groups_members_are_stored_once():
    record = Record({"0": Standing("0", "flight-recorder", members=range(5000))})
    stored = encode_facts([RankFacts(["dump"], rank, records={"torch": record}) for rank in range(100)])
    assert len(stored) < 100_000
    assert list(decode_facts(stored)[99].records["torch"].standings["0"].members) == list(range(5000))


@pytest.mark.parametrize(
    "change", [(b'"rank":1', b'"rank":10000000000'), (b'"rank":1', b'"rank":"a"'), (b'"members":[0]', b'"members":[7]')]
)
def test_stored_facts_that_lie_are_refused(change):
    record = Record({"0": Standing("0", "flight-recorder", members=range(2))})
    with pytest.raises(ValueError, match=r"rank|members"):
        decode_facts(encode_facts([RankFacts(["dump"], 1, records={"torch": record})]).replace(*change))
