"""attach --kubernetes, with the real kubectl and a stand-in for the API server."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from many.sandbox import Sandbox
from toolchain import HANGSCOPE, TOOLCHAIN
from watch.jobs import JOB, cores, until

ATTACH = (*HANGSCOPE, "attach", "--json", "-o", "ranks", "--kubernetes")
RUNNING = {"phase": "Running"}
# Longer than a host's name may be, and alike up to the end.
NAMES = [f"{'pretraining-' * 8}worker-{number}" for number in range(2)]


def pod(name, sandbox=None, status=RUNNING, job="train", namespace="research"):
    containers = [{"name": "proxy"}, {"name": "trainer", "resources": {"limits": {"nvidia.com/gpu": "8"}}}]
    return {
        "kind": "Pod",
        "apiVersion": "v1",
        "metadata": {"name": name, "namespace": namespace, "labels": {"job": job}},
        "spec": {"containers": containers},
        "status": status,
        "enter": {"trainer": sandbox and sandbox.entering(), "proxy": ["env", "PATH=/nowhere"]},
    }


def serve(bench, *pods):
    """Gives kubectl a configuration that knows this server alone."""
    (bench.folder / "pods.json").write_text(json.dumps(pods))
    (bench.folder / "tmp").mkdir()
    server = bench.start(
        sys.executable, Path(__file__).with_name("api_server.py"), "pods.json", TMPDIR=str(bench.folder / "tmp")
    )
    configuration = {
        "kind": "Config",
        "apiVersion": "v1",
        "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{int(server.stdout.readline())}"}}],
        "contexts": [{"name": name, "context": {"cluster": "test", "namespace": name}} for name in ("research", "web")],
        "current-context": "research",
    }
    (bench.folder / "kubeconfig").write_text(json.dumps(configuration))
    bench.variables |= {
        "KUBECONFIG": str(bench.folder / "kubeconfig"),
        "KUBECACHEDIR": str(bench.folder / "cache"),
        "KUBERC": "off",
        "PATH": f"{TOOLCHAIN / 'kubectl' / 'bin'}:{bench.variables['PATH']}",
    }
    assert (TOOLCHAIN / "kubectl/bin/kubectl").exists(), "run scripts/install_toolchain.py"


def start_rank(sandbox, rank, case, **variables):
    process = sandbox.start(*JOB, RANK=str(rank), WORLD_SIZE="3", STAGED_CORES=cores(case), **variables)
    process.ready()
    return process


def test_the_selected_pods_are_captured_and_those_that_do_not_run_are_named(bench):
    sandboxes = [Sandbox(bench), Sandbox(bench)]
    ranks = [start_rank(sandboxes[0], 0, "silent-peer"), start_rank(sandboxes[1], 1, "tensorrt")]
    killed = {"name": "trainer", "state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
    serve(
        bench,
        *map(pod, NAMES, sandboxes),
        pod("dead", status=RUNNING | {"containerStatuses": [killed]}),
        pod("late", status={"phase": "Pending"}),
        pod("another-job", job="serve"),
        pod("another-namespace", namespace="web"),
    )
    command = bench.start(*ATTACH, "job=train")
    output = command.finish()
    assert command.returncode == 0, command.said
    document = json.loads(output)
    first = document["findings"][0]
    assert (first["cause"], document["captures"][first["capture"]]["rank"]) == ("lost-increment", 1)
    assert sorted(path.stem.rpartition("-")[0] for path in (bench.folder / "ranks").iterdir()) == NAMES
    assert {entry["source"]: entry["reason"] for entry in document["ranks"]["unreadable"]} == {
        "dead": "its container trainer has ended: OOMKilled, status 137",
        "late": "the pod is not running: Pending",
    }
    assert not list(bench.folder.glob("tmp/hangscope-node-*"))
    assert [rank.ask("ping") for rank in ranks] == ["alive"] * 2


def test_an_interrupt_closes_stdin_through_kubectl_and_what_was_read_still_arrives(bench):
    sandbox, hold = Sandbox(bench), bench.folder / "hold"
    rank = start_rank(sandbox, 0, "tensorrt", STAGED_HOLD=f"1:{hold}")
    serve(bench, pod("worker", sandbox))
    command = bench.start(*ATTACH, "job=train")
    until(hold.exists)
    os.killpg(command.pid, signal.SIGINT)
    command.expect("Cancelling")
    assert sandbox.pids_named("cuda-gdb")
    hold.unlink()
    command.finish()
    [arrived], [kept] = (bench.folder / "ranks").iterdir(), bench.folder.glob("tmp/hangscope-node-*/*")
    assert arrived.read_bytes() == kept.read_bytes() and rank.ask("ping") == "alive"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["job=train", "--context", "web"], 1, "no pod matches job=train"),
        (["job=train", "--namespace", "web"], 1, "no pod matches job=train"),
        (["job=train", "--context", "unknown"], 1, "kubectl failed"),
        (["job=train", "--container", "proxy"], 1, "exit code 127"),
        ([" "], 2, "takes a label selector"),
    ],
)
def test_what_leads_to_no_job_gets_a_plain_message(bench, words, status, message):
    serve(bench, pod("worker"))
    command = bench.start(*ATTACH, *words)
    assert (command.finish(), command.returncode) == ("", status) and message in command.said
