"""The target outlives whatever happens to hangscope, even in the middle of the CUDA attach."""

import os
import signal
import subprocess
import threading
import time

import pytest
from attach.targets import wait_for
from toolchain import HANGSCOPE, cuda_gdb

from hangscope._live.debugger import attach_failure, capture_process, wait_until_released
from hangscope._live.debugger.session import Session, SessionError
from hangscope._read.files import open_snapshot


@pytest.fixture
def hold(tmp_path):
    """The stand-in driver stays inside cuda-gdb's call for as long as this file exists."""
    file = tmp_path / "hold"
    file.touch()
    return file


@pytest.mark.parametrize(
    ("version", "library", "number"),
    [
        ("12.4", "driver", signal.SIGKILL),
        ("12.9", "driver", signal.SIGKILL),
        ("13.2", "new driver", signal.SIGKILL),
        ("12.4", "driver", signal.SIGINT),
        ("12.9", "driver", signal.SIGTERM),
        ("12.9", "driver", signal.SIGHUP),
        ("13.2", "driver", signal.SIGINT),
        ("13.2", "new driver", signal.SIGINT),
    ],
)
def test_a_signal_in_mid_attach(version, library, number, start, path, hold):
    target = start(library, HOLD_ATTACH=str(hold), ATTACH_ERROR="10")
    code = target.code()
    command = [*HANGSCOPE, "attach", str(target.pid), "-o", path, "--cuda-gdb", cuda_gdb(version)]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True) as tool:
        assert target.next_line() == "attaching"
        os.killpg(tool.pid, number)  # to the whole group, as a terminal does
        if number == signal.SIGKILL:
            tool.wait()
        hold.unlink()
        said = tool.stderr.read()
    wait_for(lambda: not target.tracer())
    assert target.is_free() and target.code() == code
    assert open_snapshot(path).gpu_state == "unknown"
    if number != signal.SIGKILL:
        assert tool.returncode == 1 and "interrupted" in said and str(path) in said


@pytest.mark.parametrize(("version", "library"), [("12.9", "driver"), ("13.2", "new driver")])
def test_a_deadline_in_mid_attach(version, library, start, path, hold):
    target = start(library, HOLD_ATTACH=str(hold), ATTACH_ERROR="10")
    code = target.code()
    snapshot = capture_process(
        target.pid,
        path,
        analyse=print,
        cuda_gdb=cuda_gdb(version),
        deadline=2,
        progress=lambda step: step == "Detaching" and hold.unlink(),
    )
    assert "time ran out" in str(attach_failure(snapshot)) and open_snapshot(path).gpu_state == "unknown"
    assert target.ask() in ("attaching", "alive")
    assert target.tracer() == 0 and target.code() == code


def test_a_cuda_gdb_that_stays_busy_is_never_killed(start, path, hold, monkeypatch):
    monkeypatch.setattr("hangscope._live.debugger.attachment._DETACH_SECONDS", 0)
    target = start("driver", HOLD_ATTACH=str(hold), ATTACH_ERROR="10")

    def interrupt_in_mid_attach():
        assert target.next_line() == "attaching"
        cancel.set()

    cancel = threading.Event()
    threading.Thread(target=interrupt_in_mid_attach).start()
    snapshot = capture_process(target.pid, path, analyse=print, cuda_gdb=cuda_gdb(), cancel=cancel)
    assert f"cuda-gdb (process {target.tracer()}) is busy and still attached" in snapshot.warnings[0]
    hold.unlink()
    wait_until_released()
    assert target.is_free()


def test_a_driver_that_never_finishes_its_attach_is_left(start, path, hold):
    target = start("new driver", HOLD_ATTACH=str(hold))
    code = target.code()
    snapshot = capture_process(target.pid, path, analyse=print, cuda_gdb=cuda_gdb("13.2"), deadline=2)
    assert "time ran out" in str(attach_failure(snapshot)) and target.tracer() == 0 and target.code() == code


@pytest.mark.parametrize(("notice", "blames_signals"), [('drains="1"', True), ('debugger="1"', False)])
def test_a_timeout_blames_signals_only_if_the_warden_held_some_back(notice, blames_signals):
    warden = f"echo '=warden,{notice}'; read command; echo 1^done; read command"
    session = Session(["sh", "-c", warden], ends_at=time.monotonic() + 60)
    with session.process:
        session.ask("-gdb-version")
        session.ends_at = 0
        with pytest.raises(SessionError, match="the time ran out") as raised:
            session.check()
    assert ("stop whatever sends them" in raised.value.remedy) == blames_signals
