"""Captures without ptrace, against a stand-in for the driver's core dump."""

import os
import pty
import shlex
import signal
import stat

import pytest
import stage
from toolchain import hangscope_json
from watch.jobs import ARMED, JOB, causes, until

from hangscope._live.pipe import find_pipe

FLAGS = "CUDA_COREDUMP_GENERATION_FLAGS"
LOST = "unspecified launch failure"


def attach(bench, job, *words, **variables):
    return bench.hangscope("attach", job.pid, "--via", "pipe", "--json", "-o", "out.hangscope", *words, **variables)


def dumps(bench):
    return [path for path in bench.folder.rglob("core*") if path.is_file()]


def test_attach_says_the_price_waits_for_the_whole_file_and_keeps_only_the_snapshot(bench):
    hold = bench.folder / "hold"
    hold.touch()
    job = bench.job("--hold", hold, **ARMED)
    command = attach(bench, job)
    command.expect("costs the process its CUDA context")
    assert job.stdout.readline() == "half\n"
    command.expect("The driver is writing")
    assert stat.S_IMODE(dumps(bench)[0].stat().st_mode) == 0o600
    hold.unlink()
    assert causes(command.finish())[0] == "lost-increment"
    assert not dumps(bench)
    saved = hangscope_json("analyze", bench.folder / "out.hangscope")
    assert stage.mismatch(saved["findings"], stage.answer("tensorrt", 90)) is None
    assert job.ask("sync") == LOST
    again = attach(bench, job, "-o", "again.hangscope")
    again.finish()
    assert again.returncode == 1 and "goes after one dump" in again.said


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ([], {FLAGS: ""}, "would kill"),
        (["--wipe"], {}, "may kill"),
        ([], {FLAGS: "skip_abort,log_only"}, "would hold nothing"),
        ([], {"CUDA_COREDUMP_FILE": "| gzip > dump"}, "to a command"),
        ([], {"CUDA_COREDUMP_FILE": "earlier"}, "which exists"),
        ([], {"CUDA_COREDUMP_FILE": "no/folder/core"}, "does not exist"),
        (["--own-pipe", "requests"], {"CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "0"}, "no core dump pipe"),
    ],
)
def test_a_dump_that_would_harm_or_be_lost_is_refused(bench, options, variables, message):
    (bench.folder / "earlier").write_text("an earlier core")
    job = bench.job(*options, **ARMED | variables)
    command = attach(bench, job)
    assert (command.finish(), command.returncode) == ("", 1)
    assert message in command.said
    assert job.ask("sync") == "no error"


def test_a_dump_that_does_not_fit_or_cannot_be_saved_is_refused(bench):
    job = bench.job(**ARMED)
    bench.nvml(100, 0, used_bytes=2**60)
    attach(bench, job).expect("the dump needs about")
    attach(bench, job, "--no-disk-check", "-o", "no/folder/out").expect("cannot write")
    assert job.ask("sync") == "no error"


def test_on_a_terminal_it_asks_first(bench):
    job = bench.job(**ARMED)
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    assert attach(bench, job, streams={"stdin": theirs, "stderr": theirs}).wait() == 1
    shown = b""
    while b"not fired" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b"CUDA context" in shown and job.ask("sync") == "no error"


def test_a_process_that_may_die_is_captured_as_it_aborts_and_its_core_kept(bench):
    job = bench.job(**ARMED | {FLAGS: "gzip_compress", "CUDA_COREDUMP_FILE": "core.%h.%p"})
    command = attach(bench, job, "--allow-abort", "--core", "kept.gz")
    assert causes(command.finish())[0] == "lost-increment"
    assert job.wait() == -signal.SIGABRT
    assert causes(hangscope_json("analyze", bench.folder / "kept.gz"))[0] == "lost-increment"


def test_a_process_in_another_mount_namespace(bench):
    (bench.folder / "inner").mkdir()
    script = f"mount -t tmpfs none inner && cd inner && exec {shlex.join(JOB)}"
    job = bench.start("unshare", *(["-r"] if os.getuid() else []), "--mount", "sh", "-c", script, **ARMED)
    job.ready()
    assert causes(attach(bench, job).finish())[0] == "lost-increment"
    assert os.listdir(f"/proc/{job.pid}/cwd") == []


def test_a_wiped_worker_has_its_pipe_found_through_its_parent(bench):
    launcher = bench.start("sh", "-c", f"{shlex.join(JOB)} --wipe; true", CUDA_COREDUMP_PIPE="trigger_%p", **ARMED)
    pid = launcher.ready()
    assert find_pipe(pid) == bench.folder / f"trigger_{pid}"


def test_a_driver_that_needs_a_long_write_and_a_name_set_at_run_time(bench):
    hold = bench.folder / "hold"
    hold.touch()
    job = bench.job("--bytes-to-fire", 4096, "--core-name", "unforeseen", "--hold", hold, **ARMED)
    command = attach(bench, job)
    assert "unforeseen" in command.expect("The driver is writing")
    hold.unlink()
    assert causes(command.finish())[0] == "lost-increment"


def test_a_dump_that_is_cut_short_stays(bench):
    command = attach(bench, bench.job("--die-at-half", **ARMED))
    command.finish()
    [core] = dumps(bench)
    assert f"stays at {core}" in command.said


def test_run_arms_the_dump_keeps_the_users_flags_and_tidies_up(bench):
    run = bench.hangscope("run", "--via", "pipe", "--", "env", **{FLAGS: "skip_local_memory"})
    variables = dict(line.partition("=")[::2] for line in run.finish().splitlines())
    assert variables[FLAGS] == "skip_local_memory,skip_abort"
    assert variables["CUDA_ENABLE_USER_TRIGGERED_COREDUMP"] == "1"
    assert "CUDA context" in run.said
    assert not list((bench.folder / "hangscope-captures").iterdir())


def test_run_dumps_every_rank_after_a_long_silence(bench):
    job = shlex.join(JOB)
    script = f"exec 3<&0; {job} & {job} --wipe <&3 & wait"
    bench.nvml(50, 50)
    run = bench.hangscope("run", "--via", "pipe", "--timeout", "0.3", "--", "sh", "-c", script)
    run.ready(), run.ready()
    run.expect("Cleared: the GPU is at work")
    assert run.ask("sync") == "no error"
    bench.nvml(100, 0)
    run.expect("left as it is")
    [stall] = bench.stalls()
    assert len(list(stall.glob("*.hangscope"))) == 2 and not dumps(bench)
    assert causes((stall / "report.json").read_text())[0] == "lost-increment"
    assert run.ask("sync") == LOST


def test_run_does_not_fire_on_a_first_alarm(bench):
    run = bench.hangscope("run", "--via", "pipe", "--timeout", "2", "--", *JOB)
    pid = run.ready()
    run.expect("The pipe will be fired if")
    assert run.ask("sync") == "no error"
    run.expect("Cleared: the job showed a sign of life")
    assert until(lambda: find_pipe(pid)) and not bench.stalls()
