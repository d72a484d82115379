"""Stalls that no kernel explains, and what the watch writes for programs."""

import json
import os
import signal
import socket
import sys

from toolchain import HANGSCOPE, ROOT, hangscope_json
from watch.jobs import JOB, cores, is_running, until

SOON = ("--timeout", "0.3")
HOOK = ("--on-stall", 'echo "$HANGSCOPE_OUTCOME $HANGSCOPE_SUSPECTS" >> called')
TRAIN = ROOT / "tests/many/train.py"
DEADLOCK = "import threading\nlock = threading.Lock()\nlock.acquire()\nopen('beat', 'w')\nlock.acquire()\n"


def events(bench):
    return [json.loads(line) for line in (bench.folder / "events").read_text().splitlines()]


def metrics(bench):
    rows = (line.split() for line in (bench.folder / "job.prom").read_text().splitlines() if line[0] != "#")
    return {name: float(value) for name, value in rows}


def test_a_pytorch_job_that_deadlocks_pages_with_the_rank_and_the_line(bench):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    group = {"WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    # A rank that is still importing torch is silent too, so the shell keeps the heartbeat until all are in place.
    script = 'for rank in 0 1 2; do RANK=$rank "$@" & done; while [ ! -e go ]; do touch beat; sleep 0.1; done; wait'
    options = "--timeout", "2", "--heartbeat", "beat", "--kill-any-stall", *HOOK
    run = bench.hangscope("run", *options, "--", "sh", "-c", script, "sh", sys.executable, TRAIN, **group)
    assert [run.stdout.readline() for _ in range(3)] == ["ready\n"] * 3
    (bench.folder / "go").touch()
    run.expect("Ending the job")
    assert (bench.folder / "called").read_text() == "stalled 2\n"
    [stall] = bench.stalls()
    line = 1 + next(number for number, text in enumerate(TRAIN.read_text().split("\n")) if "# the deadlock" in text)
    report = (stall / "report.txt").read_text()
    assert "Rank 2" in report and f"train.py:{line}" in report
    assert [suspect["rank"] for suspect in hangscope_json("analyze", stall)["ranks"]["suspects"]] == [2]


def test_one_process_without_cuda_that_deadlocks_is_reported_and_left_alone(bench):
    (bench.folder / "stuck.py").write_text(DEADLOCK)
    options = "--timeout", "1", "--kill", "--events", "events", "--metrics", "job.prom", *HOOK
    run = bench.hangscope("run", *options, "--", sys.executable, "stuck.py")
    run.expect("not killed")
    assert (bench.folder / "called").read_text().endswith("stalled \n") and "stuck.py:5" in run.said
    first, *_, last = events(bench)
    assert (first["event"], last["event"]) == ("started", "stalled") and is_running(last["pid"])
    assert "stuck.py:5" in (bench.folder / last["folder"] / "report.txt").read_text()
    pid = f'pid="{last["pid"]}"'
    expected = {f"hangscope_stalled{{{pid}}}": 1, f'hangscope_alarms_total{{{pid},outcome="stalled"}}': 1}
    assert expected.items() <= metrics(bench).items()
    run.terminate()
    run.wait()
    assert events(bench)[-1]["event"] == "ended" and metrics(bench)[f"hangscope_watching{{{pid}}}"] == 0


def test_a_silence_that_cannot_be_explained_pages_once_and_kills_nothing(bench):
    run = bench.hangscope("run", *SOON, "--kill-any-stall", *HOOK, "--", "cat")
    run.expect("Not confirmed")
    run.expect("no progress through two alarms")
    run.expect("Not confirmed"), run.expect("left running")
    assert (bench.folder / "called").read_text() == "unconfirmed \n" and run.ask("ping") == "ping"
    assert len(list(bench.folder.glob("hangscope-captures/*/report.txt"))) == 1


def test_a_full_folder_does_not_keep_the_page_from_going_out(bench):
    earlier = bench.folder / "hangscope-captures" / "stall-earlier"
    earlier.mkdir(parents=True)
    (earlier / "1-first.hangscope").write_bytes(bytes(2**20))
    run = bench.hangscope("run", *SOON, "--max-size", "1", *HOOK, "--", "cat")
    run.expect("no progress through two alarms"), run.expect("left running")
    assert (bench.folder / "called").read_text() == "unconfirmed \n"


def test_a_quiet_job_whose_python_moves_on_is_cleared(bench):
    steps = "import time\n" + "time.sleep(0.1)\n" * 1500
    run = bench.hangscope("run", *SOON, *HOOK, "--", sys.executable, "-c", steps)
    run.expect("Cleared: the job moved on the host")


def test_a_main_thread_that_waits_for_a_working_one_is_no_stall(bench):
    work = "lambda: [threading.Event().wait(0.05) for _ in range(3000)]"
    script = f"import threading; worker = threading.Thread(target={work}); worker.start(); worker.join()"
    run = bench.hangscope("run", "--timeout", "1", "--kill-any-stall", "--", sys.executable, "-c", script)
    run.expect("left running"), run.expect("left running")
    assert "Stalled" not in run.said


def test_a_pipe_for_events_that_nobody_reads_and_a_removed_folder_hold_up_no_job(bench):
    os.mkfifo(bench.folder / "events")
    words = *HANGSCOPE, "run", "--events", bench.folder / "events", "--", "sh", "-c", "read line; exit 7"
    run = bench.start("sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "sh", *words)
    run.expect("without that file")
    run.tell("go")
    assert run.wait() == 7


def test_any_stall_may_be_killed_on_request(bench):
    job = bench.job(STAGED_CORES=cores("silent-peer"))
    watch = bench.hangscope("watch", job.pid, *SOON, "--kill-any-stall")
    assert job.wait() == -signal.SIGTERM and watch.wait() == 0


def test_a_job_whose_context_the_dump_has_destroyed_is_killed(bench):
    run = bench.hangscope("run", "--via", "pipe", *SOON, "--kill", "--", *JOB, STAGED_CORES=cores("silent-peer"))
    assert "CUDA context" in run.expect("Ending the job") and run.wait() == -signal.SIGTERM


def test_a_driver_too_old_for_skip_abort_gets_no_dump_unasked(bench):
    bench.nvml(100, 0)
    old = {"NVML_DRIVER": "535.183.01"}
    run = bench.hangscope("run", "--via", "pipe", *SOON, "--kill", "--", *JOB, **old)
    pid = run.ready()
    run.expect("none is taken without --allow-abort")
    run.expect("too old for skip_abort")
    run.expect("left running")
    assert run.ask("sync") == "no error"
    allowed = bench.hangscope("attach", pid, "--via", "pipe", "--allow-abort", "--json", **old)
    assert json.loads(allowed.finish())["findings"]


def test_on_mig_it_says_at_the_start_that_silence_alone_decides(bench):
    bench.nvml(0, 0)
    run = bench.hangscope("run", "--", "cat", NVML_MIG="1")
    assert "MIG" in run.expect("silence alone will decide")


def test_a_health_checks_lines_are_no_sign_of_life(bench):
    script = "while :; do printf 'GET /hea'; sleep 0.02; echo 'lth 200'; done"
    with open(bench.folder / "log", "w") as log:
        run = bench.hangscope(
            "run", *SOON, "--ignore-lines", "GET /health", "sh", "-c", script, streams={"stdout": log}
        )
    run.expect("Alarm: no sign of life")
    assert until((bench.folder / "log").read_text).startswith("GET /health 200\n")
