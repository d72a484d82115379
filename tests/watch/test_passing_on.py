"""Under `run`, a job has the streams, signals and exit status that it would have alone."""

import hashlib
import os
import pty
import signal
import subprocess
import sys

import pytest
from toolchain import HANGSCOPE, hangscope
from watch.jobs import JOB, is_running, until

# Prints each signal that it gets.
COUNTER = """
import os, signal, sys
numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
signal.alarm(100)
print("ready", os.getpid(), flush=True)
while True:
    print(signal.sigwait(numbers).name, flush=True)
"""


def test_binary_streams_and_the_exit_status_pass(bench):
    data = os.urandom(3_000_000)
    command = [*HANGSCOPE, "run", "--", "sh", "-c", "cat; echo -n oops >&2; exit 42"]
    result = subprocess.run(command, input=data, capture_output=True, env=bench.variables, cwd=bench.folder)
    assert hashlib.sha256(result.stdout).digest() == hashlib.sha256(data).digest()
    assert (result.returncode, result.stderr) == (42, b"oops")
    assert not list(bench.folder.iterdir())


def test_joined_streams_keep_their_order(bench):
    script = "for i in $(seq 300); do echo out $i; echo err $i >&2; done"
    run = bench.hangscope("run", "sh", "-c", script, streams={"stderr": subprocess.STDOUT})
    assert run.stdout.read() == "".join(f"out {i}\nerr {i}\n" for i in range(1, 301))


def test_a_terminal_stays_a_terminal_and_other_descriptors_stay_open(bench):
    ours, theirs = pty.openpty()
    script = f"import os; os.write({theirs}, str(os.isatty(1)).encode())"
    run = bench.hangscope("run", sys.executable, "-c", script, streams={"stdout": theirs, "pass_fds": [theirs]})
    assert run.wait() == 0
    assert os.read(ours, 100) == b"True"
    os.close(ours), os.close(theirs)


def test_each_signal_arrives_once_whether_sent_to_hangscope_or_to_the_group(bench):
    run = bench.hangscope("run", "--", sys.executable, "-c", COUNTER)
    run.ready()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1):
        for send in (os.kill, os.killpg):
            send(run.pid, number)
            assert run.stdout.readline().strip() == number.name
            # Signals are passed on in order, so a second copy would come before this one.
            os.kill(run.pid, signal.SIGUSR2)
            assert run.stdout.readline().strip() == "SIGUSR2"


def test_it_dies_of_the_signal_that_ended_the_job(bench):
    run = bench.hangscope("run", "--", *JOB)
    pid = run.ready()
    run.terminate()
    assert run.wait() == -signal.SIGTERM
    assert not is_running(pid)


def test_the_job_and_its_output_outlive_a_killed_hangscope(bench):
    run = bench.hangscope("run", "--", *JOB)
    run.ready()
    run.kill()
    run.wait()
    assert [run.ask("ping"), run.ask("ping")] == ["alive", "alive"]


def test_a_child_left_in_the_background_does_not_hold_it_up(bench):
    run = bench.hangscope("run", "--", "sh", "-c", 'exec 3<&0; "$@" <&3 & exit 0', "sh", *JOB)
    run.ready()
    assert run.wait() == 0
    assert run.ask("ping") == "alive"


def test_a_closed_reader_reaches_the_job_as_a_broken_pipe(bench):
    run = bench.hangscope("run", "--", "yes")
    assert run.stdout.readline() == "y\n"
    run.stdout.close()
    assert until(run.poll) == -signal.SIGPIPE


def test_a_missing_cuda_gdb_is_said_at_once_and_stops_no_job(bench):
    run = bench.hangscope("run", "--cuda-gdb", "/no/such/gdb", "--", *JOB)
    run.ready()
    assert "/no/such/gdb" in run.expect("Only the host side")
    assert run.ask("ping") == "alive"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["run"], 2, "name the job"),
        (["run", "--timeout", "nan", "--", "true"], 2, "positive number"),
        (["run", "--keep-core", "--", "true"], 2, "needs --via pipe"),
        (["run", "--", "/no/such\x1b[2J"], 1, "cannot run /no/such\\x1b[2J"),
        (["watch", "99999999"], 1, "no process 99999999"),
        (["watch", "99999999", "--json", "--max-captures", "2"], 2, "one document"),
    ],
)
def test_a_wrong_call_gets_a_plain_message(words, status, message):
    result = hangscope(*words)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def same_as_alone(bench, setup, *job, **variables):
    """What the job prints and its status, after the shell commands `setup`."""
    script = f'{setup}; "$@"; echo "status $?" >&2'
    alone, watched = (
        subprocess.run(["bash", "-c", script, "bash", *words], capture_output=True, env=variables or None)
        for words in (job, [*HANGSCOPE, "run", "--cuda-gdb", "/bin/true", "--", *job])
    )
    assert (watched.stdout, watched.stderr) == (alone.stdout, alone.stderr)
    return alone.stdout + alone.stderr


@pytest.mark.parametrize("setup", ["true", "trap '' PIPE", "trap '' HUP ALRM XFSZ"])
def test_ignored_signals_stay_ignored_and_no_others(bench, setup):
    assert b"SigIgn" in same_as_alone(bench, setup, "grep", "^Sig[IB]", "/proc/self/status")


def test_the_status_passes_though_sigchld_is_ignored():
    def run(*job):
        return hangscope("run", "--", *job, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))

    assert run("sh", "-c", "exit 7").returncode == 7
    assert int(run("grep", "SigIgn", "/proc/self/status").stdout.split()[1], 16) >> signal.SIGCHLD - 1 & 1


@pytest.mark.parametrize("closed", ["<&-", ">&-"])
def test_a_closed_stream_stays_closed(bench, closed):
    look = "for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && echo $n >&2; done; exit 3"
    assert same_as_alone(bench, f"exec {closed}", "sh", "-c", look).count(b"\n") == 3


def test_the_locale_is_the_jobs_own(bench):
    assert b"LC_CTYPE" not in same_as_alone(bench, "true", "sh", "-c", "env | grep ^L", LANG="C")


def test_a_script_with_no_first_line_runs_in_a_shell(bench):
    script = bench.folder / "plain"
    script.write_text('echo "got $1"; exit 4\n')
    script.chmod(0o755)
    assert same_as_alone(bench, "true", script, "a b") == b"got a b\nstatus 4\n"


def test_the_jobs_own_modules_do_not_shadow_hangscopes(bench):
    bench.nvml(0, 0)
    for name in ("random", "json", "numpy", "typing"):
        (bench.folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    run = bench.hangscope("run", "--timeout", "0.3", "--", "cat", PYTHONPATH=str(bench.folder), NVML_MIG="1")
    run.expect("silence alone")
    run.expect("shows what was captured")


@pytest.mark.parametrize("number", [signal.SIGXCPU, signal.SIGALRM, signal.SIGRTMIN + 1])
def test_any_signal_that_would_end_hangscope_goes_to_the_job(bench, number):
    script = f"trap 'echo caught' {int(number)}; echo ready $$; while :; do sleep 0.05; done"
    run = bench.hangscope("run", "--", "sh", "-c", script)
    run.ready()
    run.send_signal(number)
    assert run.stdout.readline() == "caught\n" and run.poll() is None


def test_as_pid_1_it_reaps_orphans(bench):
    script = "orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.05; done; exit 6"
    as_init = "unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"
    assert bench.start(*as_init, *HANGSCOPE, "run", "--", "sh", "-c", script).wait() == 6
