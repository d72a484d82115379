import ctypes
import json
import os
import pty
import select
import struct
import subprocess
from contextlib import suppress

import pytest
from attach.targets import Target
from toolchain import HANGSCOPE, cuda_gdb, hangscope

from hangscope._read.files import open_snapshot

LIBC = ctypes.CDLL(None)
PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS, CAP_SYS_PTRACE = 22, 24, 38, 19


def attach(*words, **options):
    return hangscope("attach", "--cuda-gdb", cuda_gdb(), *words, **options)


def test_the_report_has_the_stacks_the_path_and_the_pause(start, tmp_path):
    result = attach(start().pid, cwd=tmp_path)
    [saved] = tmp_path.iterdir()
    assert (result.returncode, result.stderr) == (0, "")
    assert "wait_for_a_line" in result.stdout and saved.name in result.stdout and "paused" in result.stdout


def test_samples_are_saved_apart(start, path, tmp_path):
    log = tmp_path / "dmesg"
    log.write_text("[5.0] NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\n")
    result = attach(start().pid, "-o", path, "--samples", 2, "--interval", 0.01, "--json", "--kernel-log", log)
    assert json.loads(result.stdout)["findings"] == []
    first, second = (open_snapshot(path.with_stem(f"capture-{number}")) for number in (1, 2))
    assert first.captured_at < second.captured_at and "fallen off" in second.evidence["kernel_log"]["value"]


def test_a_failed_attach_exits_1_with_cause_remedy_and_host_stacks(start, path):
    result = attach(start("driver", ATTACH_ERROR="10").pid, "-o", path)
    assert result.returncode == 1 and "internal error" in result.stderr and "hangscope xid" in result.stderr
    assert "wait_for_a_line" in result.stdout and open_snapshot(path).gpu_state == "unknown"


def test_denied_tracing_is_explained(start, path):
    target = start(UNDUMPABLE="1")
    result = attach(target.pid, "-o", path, preexec_fn=lambda: LIBC.prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE, 0, 0, 0))
    assert result.returncode == 1 and "does not allow tracing" in result.stderr
    assert "CAP_SYS_PTRACE" in result.stderr or "sudo" in result.stderr
    assert "--via pipe" not in result.stderr
    assert open_snapshot(path).gpu_state == "unknown" and target.is_free()


def forbid_ptrace():
    """As a container's seccomp profile can: load the call's number, and refuse number 101 with EPERM."""
    rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 101), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    LIBC.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    LIBC.prctl(PR_SET_SECCOMP, 2, struct.pack("HP", len(rules), ctypes.addressof(program)), 0, 0)


def test_with_tracing_denied_a_pipe_is_suggested_and_not_fired(built, path, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    variables = {"CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1", "CUDA_COREDUMP_PIPE": str(pipe)}
    with Target("sh", "-c", 'exec "$0" 5<>"$1"', built["program"], pipe, **variables) as target:
        result = attach(target.pid, "-o", path, preexec_fn=forbid_ptrace)
        with open(pipe, "rb") as reader:
            assert not select.select([reader], [], [], 0)[0]
    assert result.returncode == 1 and f"hangscope attach {target.pid} --via pipe" in result.stderr


def test_a_core_that_was_asked_for_and_not_written_is_an_error(start, path, tmp_path):
    result = attach(start().pid, "-o", path, "--core", tmp_path / "gpu.nvcudmp")
    assert result.returncode == 1 and "no GPU core" in result.stderr and "attached to no GPU" in result.stdout


def test_progress_shows_on_a_terminal(start, path):
    ours, theirs = pty.openpty()
    command = [*HANGSCOPE, "attach", str(start().pid), "-o", path, "--json", "--cuda-gdb", cuda_gdb()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as tool:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
        os.close(ours)
        assert json.loads(tool.stdout.read())["schema"] == 1
    assert b"Detaching" in shown


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "PID"),
        ("0", 2, "positive"),
        ("99999999", 1, "there is no process 99999999"),
        ("PID --all", 2, "not allowed"),
        ("PID --timeout nan", 2, "positive"),
        ("PID --samples 2 --via pipe", 2, "--samples"),
        ("PID -o same --core same", 2, "of its own"),
        ("PID -o nowhere/x", 1, "no folder"),
        ("PID -o earlier", 1, "earlier capture"),
        ("PID --kernel-log absent", 1, "cannot read"),
        ("PID --cuda-gdb earlier", 1, "not a program"),
        ("PID --cuda-gdb false", 1, "does not start as cuda-gdb"),
    ],
)
def test_a_wrong_call_gets_one_clear_message(words, status, message, start, tmp_path):
    target, earlier = start(), tmp_path / "earlier"
    earlier.write_text("precious")
    result = attach(*words.replace("PID", str(target.pid)).split(), cwd=tmp_path)
    assert result.returncode == status and message in result.stderr and "Traceback" not in result.stderr
    assert earlier.read_text() == "precious" and target.is_free()
