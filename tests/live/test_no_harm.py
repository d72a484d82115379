"""Whatever happens during an attach, the target is left alive, untraced, and with its GPU running."""

import os
import signal
import time

import pytest
import stage
from attach.targets import wait_for
from live.stress import interrupt_at_random
from toolchain import HANGSCOPE

from hangscope._live.evidence.procfs import parent_of
from hangscope._live.thread_states import is_frozen
from hangscope._read.files import open_snapshot

MOMENTS = ["traced", "starting", "collecting", "attached", "cleaning", "refused"]


def captures(trial, *words, **options):
    assert trial.attach(*words, **options) == 0, trial.text("errors")
    assert trial.causes()[0] == "lost-increment"


def attach_until(trial, moment):
    hangscope = trial.start_attach()
    wait_for(lambda: trial.has_reached(moment))
    return hangscope


def test_an_uninitialised_pointer_in_cuda_gdb_is_never_reached(trial):
    trial.variables["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"
    trial.start_target()
    captures(trial)
    assert open_snapshot(trial.snapshot).warnings == [] and not list(trial.folder.glob("tmp/cuda-dbg/*"))


def test_a_driver_that_refuses_once_and_a_server_that_acts_on_sigwinch(trial):
    trial.start_target("server", STAND_IN_REFUSALS="1")
    captures(trial)


def test_a_driver_that_always_refuses(trial):
    trial.start_target(STAND_IN_REFUSALS="1000000")
    assert trial.attach() == 1 and "refused the attach" in trial.text("errors")


def test_a_driver_that_answers_after_cuda_gdb_has_said_that_it_failed(trial_on):
    trial = trial_on("13.2", "new")
    hold = trial.folder / "hold"
    hold.touch()
    trial.start_target(HOLD_ATTACH=str(hold))
    hangscope = trial.start_attach()
    assert trial.read_line(60) == "attaching"
    time.sleep(9)
    hold.unlink()
    assert hangscope.wait() == 0 and trial.causes()[0] == "lost-increment"
    trial.require_unharmed()


def test_an_unknown_error_is_quoted_without_waiting_for_the_timeout(trial):
    trial.variables["STAND_IN_ERROR"] = "1"
    trial.start_target()
    assert trial.attach("--timeout", 1000) == 1 and "CUDBG_ERROR_INTERNAL" in trial.text("errors")
    assert open_snapshot(trial.snapshot).host_threads[0].frames


def test_nothing_is_called_in_a_stopped_process(trial):
    trial.start_target()
    trial.stop_target()
    assert trial.attach(stays_stopped=True) == 1 and f"kill -CONT {trial.pid}" in trial.text("errors")
    saved = open_snapshot(trial.snapshot)
    assert "[infcall]" not in saved.mi_log and saved.host_threads[0].frames


@pytest.mark.parametrize("moment", ["starting", "attached"])
def test_a_process_that_is_stopped_in_mid_attach(trial, moment):
    trial.start_target()
    hangscope = attach_until(trial, moment)
    os.kill(trial.pid, signal.SIGSTOP)
    hangscope.wait()
    trial.require_unharmed(stays_stopped="A signal to suspend" not in trial.text("output"))


@pytest.mark.parametrize(("moment", "number"), [("starting", signal.SIGTERM), ("attached", signal.SIGUSR1)])
def test_a_scheduler_signals_every_process_of_a_job_that_handles_it(trial, moment, number):
    trial.start_target("handlers")
    hangscope = attach_until(trial, moment)
    [debugger] = trial.debuggers()
    for pid in (debugger, parent_of(debugger), hangscope.pid, trial.pid):
        os.kill(pid, number)
    hangscope.wait()
    trial.require_unharmed()


def test_a_terminal_that_is_resized_throughout(trial):
    trial.start_target()
    hangscope = attach_until(trial, "starting")
    while hangscope.poll() is None:
        os.kill(trial.pid, signal.SIGWINCH)
        time.sleep(0.02)
    assert hangscope.returncode == 0 and open_snapshot(trial.snapshot).warnings == []
    trial.require_unharmed()


@pytest.mark.parametrize(
    ("trait", "variables", "cause"),
    [("masked", {}, "blocks SIGURG"), ("", {"TMPDIR": "/no/such"}, "/no/such, is missing")],
)
def test_an_attach_that_the_driver_could_not_finish_is_not_begun(trial_on, trait, variables, cause):
    trial = trial_on()
    trial.start_target(trait, **variables)
    assert trial.attach() == 1 and cause in trial.text("errors")
    saved = open_snapshot(trial.snapshot)
    assert "[infcall]" not in saved.mi_log and saved.host_threads


def test_a_process_that_replaces_itself_in_mid_attach(trial_on):
    trial = trial_on()
    trial.start_target("exec")
    hangscope = attach_until(trial, "collecting")
    os.kill(trial.pid, signal.SIGUSR1)
    hangscope.wait()
    trial.job.stdin.write(b"\n")
    assert trial.read_line(60) == "alive" and trial.thread_values("TracerPid") == {"0"}
    assert "time ran out" not in trial.text("errors")


def test_a_sigcont_that_discards_cuda_gdbs_own_stop(trial_on):
    trial = trial_on()
    trial.start_target()
    hangscope = attach_until(trial, "starting")
    for _ in range(1000):
        os.kill(trial.pid, signal.SIGCONT)
        time.sleep(0.0002)
    assert hangscope.wait() == 0
    trial.require_unharmed()


def test_a_process_whose_kernel_has_faulted_is_not_killed(trial):
    trial.start_target(STAGED_CORES=str(stage.core("wild-store", 90)))
    assert trial.start_attach().wait() == 0 and trial.causes()[0] == "fault"
    assert "only the host side was let go" in trial.text("output") and trial.thread_values("TracerPid") == {"0"}
    trial.job.stdin.write(b"\n")
    assert trial.read_line(60) == "alive"


def test_timer_signals(trial):
    trial.start_target("timer")
    captures(trial)


def test_signals_that_come_faster_than_cuda_gdb_handles_them(trial):
    trial.start_target("handlers")
    hangscope = attach_until(trial, "attached")
    while hangscope.poll() is None:
        os.kill(trial.pid, signal.SIGUSR1)
        time.sleep(0.001)
    assert hangscope.returncode == 0 and open_snapshot(trial.snapshot).warnings == []
    trial.require_unharmed()


def test_a_thread_in_state_d_is_reported_and_nothing_is_paused(trial_on):
    trial = trial_on()
    trial.start_target("blocked")
    wait_for(lambda: "D" in trial.thread_values("State"))
    assert trial.attach() == 1 and "in state D, at " in trial.text("errors")
    assert not trial.started_debuggers()


def test_a_thread_that_enters_state_d_after_the_check(trial):
    hold = trial.folder / "hold"
    trial.start_target("blocked-on-signal", STAGED_HOLD=f"1:{hold}")
    hangscope = trial.start_attach()
    wait_for(hold.exists)
    os.kill(trial.pid, signal.SIGUSR1)
    wait_for(lambda: "D" in trial.thread_values("State"))
    hold.unlink()
    assert hangscope.wait() == 1 and "in state D" in trial.text("errors")
    trial.require_unharmed()
    time.sleep(0.3)  # the thread has now woken, and would act on a SIGSTOP that was left pending
    trial.require_unharmed()


@pytest.mark.parametrize("moment", MOMENTS)
def test_hangscope_is_killed(trial, moment):
    trial.start_target(STAND_IN_REFUSALS="1" if moment == "refused" else "0")
    attach_until(trial, moment).kill()
    trial.require_unharmed()


@pytest.mark.parametrize("protocol", ["old", "new"])
def test_hangscope_is_killed_during_a_failing_attach(trial_on, protocol):
    trial = trial_on("13.2", protocol, STAND_IN_ERROR="1")
    trial.start_target()
    attach_until(trial, "starting").kill()
    trial.require_unharmed()


def test_a_hangscope_that_is_itself_stopped_keeps_nobody_paused(trial_on):
    trial = trial_on()
    trial.start_target()
    hangscope = trial.start_attach("--timeout", 4)
    wait_for(lambda: trial.has_reached("traced"))
    hangscope.send_signal(signal.SIGSTOP)
    trial.require_unharmed()


def test_the_warden_is_killed_too(trial_on):
    trial = trial_on()
    trial.start_target()
    hangscope = attach_until(trial, "attached")
    os.kill(parent_of(trial.debuggers()[0]), signal.SIGKILL)
    hangscope.kill()
    trial.require_unharmed()


def test_breakpoints_are_taken_out_after_a_cuda_gdb_that_died(trial_on):
    trial = trial_on("13.2", "new")
    hold = trial.folder / "hold"
    hold.touch()
    trial.start_target(HOLD_ATTACH=str(hold), ATTACH_ERROR="10")
    hangscope = trial.start_attach()
    assert trial.read_line(60) == "attaching"
    os.kill(trial.debuggers()[0], signal.SIGKILL)
    assert hangscope.wait() == 1
    hold.unlink()  # the driver now goes to where the breakpoint was
    trial.require_unharmed()


@pytest.mark.parametrize("seed", range(4))
def test_a_random_interruption(models, seed):
    interrupt_at_random(models, seed)


def test_a_suspended_job_is_not_a_stalled_one(trial_on):
    trial = trial_on()
    options = "--timeout", 1, "--cuda-gdb", trial.built / "cuda-gdb", "-o", "captures", "--kill"
    trial.start_target("working", launcher=[*HANGSCOPE, "run", *options, "--"])
    trial.stop_target()
    wait_for(lambda: "suspended" in trial.text("target-errors"))
    time.sleep(2)
    trial.require_unharmed(stays_stopped=True)
    trial.job.stdin.close()
    assert trial.job.wait() == 0 and not trial.started_debuggers()


def test_a_frozen_cgroup_counts_as_suspended(tmp_path):
    with open("/proc/self/cgroup") as groups:
        for _, controllers, group in (line.strip().split(":", 2) for line in groups):
            name = {"": f".{group}/cgroup.events", "freezer": f"freezer{group}/freezer.state"}.get(controllers)
            if name:
                state = tmp_path / name
    state.parent.mkdir(parents=True, exist_ok=True)
    state.write_text("frozen 0\nTHAWED\n")
    assert not is_frozen(os.getpid(), tmp_path)
    state.write_text("frozen 1\nFROZEN\n")
    assert is_frozen(os.getpid(), tmp_path)
