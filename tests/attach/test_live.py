"""Real cuda-gdb on a real process. The stand-in driver has no back end here, so every CUDA attach fails."""

import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from attach.targets import wait_for
from toolchain import CUDA_GDB_VERSIONS, cuda_gdb

from hangscope._errors import HangscopeError
from hangscope._live.debugger import attach_failure, capture_process, find_cuda_gdb
from hangscope._live.thread_states import read_threads
from hangscope._read.files import open_snapshot


def capture(target, path, version="12.9", analyse=lambda snapshot: None, **options):
    return capture_process(target.pid, path, analyse=analyse, cuda_gdb=cuda_gdb(version), **options)


def functions(snapshot):
    return [frame.function for frame in snapshot.host_threads[0].frames]


@pytest.mark.parametrize("version", CUDA_GDB_VERSIONS)
def test_a_process_without_cuda_gets_its_host_stacks(version, start, path):
    target, steps = start("caller", "unused"), []
    capture(target, path, version, progress=steps.append)
    saved = open_snapshot(path)
    assert (saved.gpu_state, saved.pid, saved.warnings) == ("no-cuda", target.pid, [])
    assert saved.tools["cuda-gdb"] == version and saved.paused_seconds > 0 and saved.captured_at
    assert functions(saved)[-3:] == ["wait_for_a_line", "call_back", "main"]
    thread = saved.host_threads[0]
    assert thread.id == target.pid
    start_address, code = max(item for item in target.code().items() if item[0] <= thread.frames[0].pc)
    offset = thread.frames[0].pc - start_address
    assert thread.code_before_pc + thread.code_at_pc == code[offset - 32 : offset + 32].hex()
    assert saved.evidence["process"]["value"]["pid"] == target.pid
    assert re.findall(r'> .*sharedlibrary (.*)"', saved.mi_log) == ["/lib.c....caller....x.so$"]
    assert path.stat().st_mode & 0o777 == 0o600
    assert steps[0] == "Gathering evidence" and steps[-1] == "Detaching"
    assert target.is_free()


FAILURES = [
    ("12.4", "driver", {"ATTACH_ERROR": "10"}, "internal error"),
    ("12.9", "driver", {"ATTACH_ERROR": "10"}, "internal error"),
    ("13.2", "driver", {"ATTACH_ERROR": "10"}, "internal error"),  # after which it never answers again
    ("12.9", "driver", {"ATTACH_ERROR": "0x28"}, "MPS client"),
    ("13.2", "driver", {"ATTACH_ERROR": "0x28"}, "MPS client"),
    ("12.9", "driver", {"ATTACH_ERROR": "0x17"}, "watchdog"),
    ("12.4", "driver", {}, "back end did not start"),
    ("13.2", "new driver", {"DRIVER_UNINITIALISED": "1"}, "has not initialised"),
    ("12.9", "mute driver", {}, "found no GPU"),
    ("13.2", "mute driver", {}, "found no GPU"),
]


def test_a_failed_attach_is_never_an_idle_gpu(start, tmp_path):
    """All at once, because most of the time is cuda-gdb's own waiting."""

    def check(number, version, library, variables, cause):
        target, path = start(library, **variables), tmp_path / f"{number}.hangscope"
        code = target.code()
        failure = attach_failure(capture(target, path, version))
        assert cause in str(failure) and failure.remedy, (version, variables)
        saved = open_snapshot(path)
        assert saved.gpu_state == "unknown" and any(cause in warning for warning in saved.warnings)
        assert "wait_for_a_line" in functions(saved), (version, variables)
        assert saved.mi_log.count('phase="seizing"') == (3 if library == "mute driver" else 2)
        assert target.is_free() and target.code() == code

    with ThreadPoolExecutor(len(FAILURES)) as pool:
        for future in [pool.submit(check, number, *case) for number, case in enumerate(FAILURES)]:
            future.result()


def test_a_stopped_process_stays_stopped(start, path):
    target = start()
    target.process.send_signal(signal.SIGSTOP)
    os.waitpid(target.pid, os.WUNTRACED)
    assert "main" in functions(capture(target, path))
    assert wait_for(lambda: {thread.state for thread in read_threads(target.pid)} == {"T"})
    target.process.send_signal(signal.SIGCONT)
    assert target.is_free()


def test_a_second_tracer_is_named_and_the_first_is_left_alone(start, path, tmp_path):
    target, inner = start(), []
    outer = capture(target, path, analyse=lambda _: inner.append(capture(target, tmp_path / "inner.hangscope")))
    assert "(cuda-gdb) is already tracing" in str(attach_failure(inner[0]))
    assert outer.warnings == [] and target.is_free()


def test_the_snapshot_is_on_disk_before_the_analysis_and_outlives_its_failure(start, path):
    target, seen = start(), []

    def analyse(snapshot):
        seen.append((target.tracer() > 0, open_snapshot(path)))
        raise ZeroDivisionError("a fault in the matcher")

    capture(target, path, analyse=analyse)
    [(was_attached, early)] = seen
    assert was_attached and "main" in functions(early) and "did not finish" in early.warnings[0]
    [warning] = open_snapshot(path).warnings
    assert "a fault in the matcher" in warning and target.is_free()


def test_an_analysis_that_never_ends_is_left_behind(start, path):
    target, cancel, let_go = start(), threading.Event(), threading.Event()
    capture(target, path, analyse=lambda _: (cancel.set(), let_go.wait()), cancel=cancel)
    assert target.is_free()
    let_go.set()
    saved = open_snapshot(path)
    assert "main" in functions(saved) and "analysis did not finish" in saved.warnings[0]


def test_a_folder_that_goes_away_does_not_lose_the_capture(start, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder = tmp_path / "out"
    folder.mkdir()
    snapshot = capture(start(), folder / "a.hangscope", analyse=lambda _: folder.rename(tmp_path / "gone"))
    [copy] = tmp_path.glob("hangscope-*/a.hangscope")
    assert str(copy) in snapshot.warnings[-1] and "main" in functions(open_snapshot(copy))


def test_a_target_that_dies_while_paused_is_reported(start, path):
    target = start()

    def kill(_):
        target.process.kill()

    assert f"Process {target.pid} ended during the capture." in capture(target, path, analyse=kill).warnings


def test_a_cuda_gdb_that_dies_while_attached_is_reported(start, path):
    target = start()
    capture(target, path, analyse=lambda _: os.kill(target.tracer(), signal.SIGKILL))
    saved = open_snapshot(path)
    assert "ended without detaching" in saved.warnings[-1] and "main" in functions(saved) and target.is_free()


def test_cuda_gdb_may_be_the_child_of_a_script_and_leaves_nothing_in_the_targets_tmpdir(start, path, tmp_path):
    target, wrapper = start(TMPDIR=str(tmp_path)), tmp_path / "cuda-gdb"
    wrapper.write_text(f'#!/bin/sh\n"{cuda_gdb()}" "$@"\nexit\n')
    wrapper.chmod(0o700)
    snapshot = capture_process(target.pid, path, analyse=print, cuda_gdb=wrapper)
    assert "main" in functions(snapshot) and snapshot.warnings == [] and target.is_free()
    assert list((tmp_path / "cuda-dbg").iterdir()) == []


def test_cuda_gdb_is_found_in_a_cuda_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_HOME", str(cuda_gdb("13.2").parent.parent))
    assert find_cuda_gdb() == cuda_gdb("13.2")
    with pytest.raises(HangscopeError, match="not a program"):
        find_cuda_gdb(__file__)
