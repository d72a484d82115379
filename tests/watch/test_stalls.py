"""`run` and `watch` on real processes, with a real cuda-gdb on the model of the driver."""

import json
import shlex
import signal
import stat
from pathlib import Path

from toolchain import cuda_gdb, hangscope_json
from watch.jobs import JOB, causes, cores, is_running, until

SOON = ("--timeout", "0.3")


def test_run_captures_a_stall_and_leaves_the_job_alone(bench):
    run = bench.hangscope("run", *SOON, "--on-stall", 'echo "$HANGSCOPE_PID $HANGSCOPE_CAPTURE" > called', "--", *JOB)
    pid = run.ready()
    run.expect("left as it is")
    [stall] = bench.stalls()
    assert causes((stall / "report.json").read_text())[0] == "lost-increment"
    assert (stall / "report.txt").read_text() in run.said
    assert causes(hangscope_json("analyze", stall / f"{pid}-second.hangscope"))[0] == "lost-increment"
    assert stat.S_IMODE(stall.stat().st_mode) == 0o700
    assert (bench.folder / "called").read_text() == f"{pid} {stall}\n"
    run.tell("exit 7")
    assert (run.finish(), run.returncode) == ("", 7)


def test_a_quiet_job_that_moves_is_cleared_and_the_alarm_backs_off(bench):
    staged = {"STAGED_CORES": cores("slow-peer", "long-loop"), "STAGED_HOLD": f"3:{bench.folder / 'hold'}"}
    run = bench.hangscope("run", *SOON, "--kill", "--", *JOB, **staged)
    run.ready()
    run.expect("Cleared: the GPU moved")
    assert not list(bench.folder.rglob("*-second.hangscope"))
    assert float(run.expect("The next alarm takes").split()[-2]) > 0.3
    assert run.ask("ping") == "alive"


def test_a_job_that_exits_in_mid_capture_keeps_its_status_and_the_first_capture(bench):
    hold = bench.folder / "hold"
    run = bench.hangscope("run", *SOON, "--", *JOB, STAGED_HOLD=f"2:{hold}")
    pid = run.ready()
    until(hold.exists)
    run.tell("exit 5")
    until(lambda: not is_running(pid))
    hold.unlink()
    run.finish()
    assert run.returncode == 5 and "Not confirmed" in run.said
    assert causes(hangscope_json("analyze", bench.stalls()[0] / f"{pid}-first.hangscope"))[0] == "lost-increment"


def test_a_watched_job_that_exits_in_mid_capture_does_not_pass_for_progress(bench):
    hold = bench.folder / "hold"
    job = bench.job(STAGED_HOLD=f"2:{hold}", STAGED_CORES=cores("silent-peer"))
    watch = bench.hangscope("watch", job.pid, *SOON)
    until(hold.exists)
    job.tell("exit 0")
    until(lambda: not is_running(job.pid))
    hold.unlink()
    watch.expect("Not confirmed: a process exited")
    assert watch.wait() == 0 and (bench.stalls()[0] / f"{job.pid}-first.hangscope").exists()


def test_children_that_use_a_gpu_are_captured_and_killed_on_request(bench):
    job = shlex.join(JOB)
    script = f"RANK=0 STAGED_CORES={cores('silent-peer')} {job} & RANK=1 {job} & sleep 100 & wait"
    launcher = bench.start("sh", "-c", script)
    pids = [launcher.ready(), launcher.ready()]
    watch = bench.hangscope("watch", launcher.pid, *SOON, "--kill", "--json", "--exit-code")
    document = json.loads(watch.finish())
    assert watch.returncode == 3, watch.said
    assert causes(document)[0] == "lost-increment" and "external-wait" in causes(document)
    assert {int(path.name.split("-")[0]) for path in bench.stalls()[0].glob("*.hangscope")} == set(pids)
    assert launcher.wait() == -signal.SIGTERM and not any(map(is_running, pids))


def test_an_external_wait_alone_never_kills(bench):
    job = bench.job(STAGED_CORES=cores("silent-peer"))
    watch = bench.hangscope("watch", job.pid, *SOON, "--kill", "--json")
    assert causes(watch.finish()) == ["external-wait"]
    assert "not killed" in watch.said and job.ask("ping") == "alive"


def test_a_signal_waits_for_the_end_of_a_capture(bench):
    hold = bench.folder / "hold"
    run = bench.hangscope("run", *SOON, "--", *JOB, STAGED_HOLD=f"1:{hold}")
    run.ready()
    until(hold.exists)
    run.send_signal(signal.SIGUSR1)
    assert {run.ask("ping") for _ in range(5000)} == {"alive"}
    hold.unlink()
    assert run.stdout.readline() == "got SIGUSR1\n"


def test_a_spin_rings_though_the_job_prints(bench):
    bench.nvml(100, 0)
    job = bench.start("sh", "-c", f"{shlex.join(JOB)} & while :; do echo >> log; sleep 0.01; done")
    job.ready()
    watch = bench.hangscope("watch", job.pid, "--timeout", "1", "--json")
    assert causes(watch.finish())[0] == "lost-increment"
    assert "no memory traffic" in watch.said


def test_a_stale_heartbeat_rings_though_the_job_prints(bench):
    script = f"{shlex.join(JOB)} & while :; do echo; sleep 0.01; done"
    run = bench.hangscope("run", *SOON, "--heartbeat", "beat", "--max-captures", "1", "--", "sh", "-c", script)
    run.expect("no longer watched")
    assert len(bench.stalls()) == 1 and run.poll() is None


def test_a_failed_attach_by_real_cuda_gdb_confirms_nothing_and_harms_nothing(bench):
    job = bench.job(ATTACH_ERROR="0xa")
    watch = bench.hangscope("watch", job.pid, *SOON, "--kill", "--json", "--cuda-gdb", cuda_gdb())
    watch.expect("Could not capture the GPU state")
    older, paged, newest = (Path(watch.expect("Not confirmed").split("`")[1].split()[-1]) for _ in range(3))
    watch.send_signal(signal.SIGINT)
    assert (causes(watch.finish()), watch.returncode) == ([], 0)
    assert set(bench.stalls()) == {paged, newest} and not older.exists()
    assert job.ask("ping") == "alive"


def test_a_full_folder_gets_no_further_capture(bench):
    earlier = bench.folder / "hangscope-captures" / "stall-earlier"
    earlier.mkdir(parents=True)
    (earlier / "1-first.hangscope").write_bytes(bytes(2**20))
    run = bench.hangscope("run", *SOON, "--max-size", "1", "--", *JOB)
    run.ready()
    assert "--max-size" in run.expect("No capture")
    assert bench.stalls() == [earlier] and run.ask("ping") == "alive"


def test_watch_ends_with_a_job_that_never_used_a_gpu(bench):
    job = bench.start("cat")
    watch = bench.hangscope("watch", job.pid, *SOON)
    watch.expect("Not confirmed")
    job.stdin.close()
    assert (watch.finish(), watch.returncode) == ("", 0)
    assert "The job has ended" in watch.said
