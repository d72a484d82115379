"""attach --slurm, against a real Slurm."""

import json
import os
import shlex
import signal
import sys
from contextlib import closing

import pytest
from many.cluster import start_cluster
from many.sandbox import Sandbox
from toolchain import HANGSCOPE, hangscope_json
from watch.jobs import JOB, Bench, cores, until

# It runs `-m MODULE ...`, and does not wait the usual half minute for a detach.
IMPATIENT_PYTHON = f"""#!{sys.executable}
import runpy, sys
from hangscope._live.debugger import attachment
attachment._DETACH_SECONDS = 0
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def cluster(stand_ins, tmp_path_factory):
    # A short path, since the daemons' sockets go there.
    with closing(Bench(stand_ins, tmp_path_factory.mktemp("s"))) as bench:
        (bench.folder / "tmp").mkdir()
        bench.variables["TMPDIR"] = str(bench.folder / "tmp")
        sandbox = Sandbox(bench)
        start_cluster(sandbox)
        yield sandbox


def submit(cluster, *cases, **variables):
    """One rank for each case, over both nodes; None is a rank without CUDA. Returns srun, the job and its GPU pids."""
    tasks = "".join(
        f"{rank}) STAGED_CORES={cores(case)} exec {shlex.join(JOB)};; " for rank, case in enumerate(cases) if case
    )
    script = f"echo job $SLURM_JOB_ID; case $SLURM_PROCID in {tasks} *) exec sleep 100;; esac"
    srun = cluster.start("srun", "--nodes=2", f"--ntasks={len(cases)}", "sh", "-c", script, **variables)
    said = [srun.stdout.readline().split() for _ in range(len(cases) + sum(map(bool, cases)))]
    return srun, said[0][1], {int(number) for word, number in said if word == "ready"}


def attach(job, folder):
    return (*HANGSCOPE, "attach", "--slurm", job, "--json", "-o", folder)


def left_on_nodes(cluster, job):
    return list((cluster.bench.folder / "tmp").glob(f"hangscope-{job}-*/*.hangscope"))


def test_the_jobs_ranks_and_no_others_are_gathered_from_both_nodes(cluster, tmp_path):
    submit(cluster, "early-exit", "early-exit")
    srun, job, pids = submit(cluster, "silent-peer", "silent-peer", "tensorrt", "silent-peer")
    output, command = cluster.run(*attach(job, tmp_path), SLURM_NTASKS="64", SLURM_JOB_ID="999")
    assert command.returncode == 0, command.said
    names = [path.stem.split("-") for path in tmp_path.iterdir()]
    assert {node for node, _ in names} == {"north", "south"}
    assert {int(pid) for _, pid in names} == pids
    document = json.loads(output)
    first = document["findings"][0]
    assert (first["cause"], document["captures"][first["capture"]]["rank"]) == ("lost-increment", 2)
    assert not document["ranks"]["unreadable"] and not left_on_nodes(cluster, job)
    assert [srun.ask("ping"), *(srun.stdout.readline().strip() for _ in range(3))] == ["alive"] * 4


def test_a_node_with_nothing_to_capture_is_named_and_stops_nothing(cluster, tmp_path):
    _, job, _ = submit(cluster, "tensorrt", None)
    document = json.loads(cluster.run(*attach(job, tmp_path))[0])
    assert document["findings"][0]["cause"] == "lost-increment" and document["ranks"]["missing"] == [1]
    assert [entry["source"] for entry in document["ranks"]["unreadable"]] == ["south"]


def test_an_interrupt_reaches_no_debugger_and_what_was_read_still_arrives(cluster, tmp_path):
    hold = tmp_path / "hold"
    srun, job, _ = submit(cluster, "tensorrt", None, STAGED_HOLD=f"1:{hold}")
    command = cluster.start("env", "--default-signal=INT", *attach(job, tmp_path / "ranks"))
    until(hold.exists)
    os.killpg(command.pid, signal.SIGINT)
    command.expect("Cancelling")
    assert cluster.pids_named("cuda-gdb")
    hold.unlink()
    command.finish()
    [arrived], [kept] = (tmp_path / "ranks").iterdir(), left_on_nodes(cluster, job)
    assert arrived.read_bytes() == kept.read_bytes() and str(kept.parent) in command.said
    assert srun.ask("ping") == "alive"


def test_a_task_outlives_hangscope_while_its_debugger_is_busy(cluster, tmp_path):
    """Slurm would kill the cuda-gdb that a task leaves behind, in the middle of a call in the target."""
    hold, python = tmp_path / "hold", tmp_path / "python"
    hold.touch()
    python.write_text(IMPATIENT_PYTHON)
    python.chmod(0o755)
    srun, job, _ = submit(cluster, "tensorrt", None, HOLD_ATTACH=str(hold), ATTACH_ERROR="10")
    command = cluster.start("env", "--default-signal=INT", *attach(job, tmp_path / "ranks"), "--node-python", python)
    assert srun.stdout.readline() == "attaching\n"
    os.killpg(command.pid, signal.SIGINT)
    assert "is busy and still attached" in command.finish() and "left to end by itself" in command.said
    steps = ("squeue", "--noheader", "--steps", f"--jobs={job}", "--format=%j")
    assert "hangscope" in cluster.run(*steps)[0] and cluster.pids_named("cuda-gdb")
    hold.unlink()
    until(lambda: "hangscope" not in cluster.run(*steps)[0])
    assert srun.ask("ping") == "alive"


def test_nodes_without_hangscope_are_named(cluster, tmp_path):
    _, job, _ = submit(cluster, None, None)
    output, command = cluster.run(*attach(job, tmp_path), "--node-python", "/no/python")
    assert (output, command.returncode) == ("", 1)
    assert all(text in command.said for text in ("/no/python", "north: the node", "south: the node"))


@pytest.mark.parametrize(("job", "status", "message"), [("4242", 1, "Invalid job id"), ("1;id", 2, "a job's number")])
def test_a_wrong_job_gets_a_plain_message(cluster, tmp_path, job, status, message):
    _, command = cluster.run(*attach(job, tmp_path))
    assert command.returncode == status and message in command.said


def test_the_recipe_in_which_each_rank_watches_itself(cluster, tmp_path):
    script = f'[ $SLURM_PROCID = 1 ] || export STAGED_CORES={cores("silent-peer")}; exec "$@"'
    run = (*HANGSCOPE, "run", "--timeout", "0.3", "-o", tmp_path, "--", *JOB)
    srun = cluster.start("srun", "--nodes=2", "--ntasks=2", "sh", "-c", script, "sh", *run)
    srun.expect("left as it is"), srun.expect("left as it is")
    document = hangscope_json("analyze", *tmp_path.glob("*/*.hangscope"))
    first = document["findings"][0]
    assert (first["cause"], document["captures"][first["capture"]]["rank"]) == ("lost-increment", 1)
