"""The pipe route and the watch, against the real driver."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest
from toolchain import HANGSCOPE, hangscope, hangscope_json
from watch.jobs import ARMED, causes

from hangscope._live.pipe import find_pipe

pytestmark = pytest.mark.gpu


@contextmanager
def started(command, folder, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        (folder / "stderr.txt").open("w") as errors,
        subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, text=True, stderr=errors, start_new_session=True, **pipes
        ) as process,
    ):
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_attach_via_pipe(hangs, kept):
    """With the driver's own names for the pipe and the dump."""
    with started([hangs, "lost-increment"], kept, **ARMED) as job:
        assert find_pipe(job.pid), os.listdir(kept)
        document = hangscope_json("attach", job.pid, "--via", "pipe", "-o", kept / "pipe.hangscope")
        assert causes(document)[0] == "lost-increment"
        assert not find_pipe(job.pid) and job.poll() != -signal.SIGABRT
    assert sorted(os.listdir(kept)) == ["pipe.hangscope", "stderr.txt"]
    assert causes(hangscope_json("analyze", kept / "pipe.hangscope")) == causes(document)


def test_a_dump_that_would_abort_is_refused(hangs, kept):
    with started([hangs, "host-flag"], kept, CUDA_ENABLE_USER_TRIGGERED_COREDUMP="1") as job:
        result = hangscope("attach", job.pid, "--via", "pipe", "-o", kept / "pipe.hangscope")
        assert result.returncode == 1 and "would kill" in result.stderr
        assert job.communicate("release\n")[0] == "finished\n"


@pytest.mark.parametrize("via", ["pipe", "cuda-gdb"], ids=["run-via-pipe", "run-via-cuda-gdb"])
def test_run_captures_a_stall(hangs, kept, via):
    command = [*HANGSCOPE, "run", "--via", via, "--timeout", "3", "--kill", "-o", kept, "--", hangs, "lost-increment"]
    with started(command, kept) as run:
        run.wait(120)
    reports = list(kept.glob("stall-*/report.json"))
    assert len(reports) == 1, (kept / "stderr.txt").read_text()
    assert causes(json.loads(reports[0].read_text()))[0] == "lost-increment"
    assert not list(kept.rglob("*.nvcudmp"))


def test_doctor_finds_nothing_wrong(hangs, kept):
    with started([hangs, "host-flag"], kept) as job:
        document = hangscope_json("doctor", job.pid)
        (kept / "doctor.json").write_text(json.dumps(document))
        assert document["ready"], document
        assert job.communicate("release\n")[0] == "finished\n"
