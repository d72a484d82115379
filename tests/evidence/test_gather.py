import gzip
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from kernel_logs import xid

from hangscope._diagnose.host import describe_thread
from hangscope._errors import HangscopeError
from hangscope._live.evidence import gather, read_environment
from hangscope._live.evidence.environment import allowed_environment
from hangscope._live.evidence.libraries import loaded_libraries
from hangscope._live.evidence.process import describe_process
from hangscope._live.evidence.python_stacks import python_stacks
from hangscope._live.evidence.threads import sample_threads


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return install


def test_every_item_is_plain_json_with_a_value_or_a_reason(nvml, start, tmp_path):
    (tmp_path / "log").write_text(f"sshd: login\n{xid(79)}\n")
    evidence = gather(start(), kernel_log=tmp_path / "log", deadline=60)
    assert json.loads(json.dumps(evidence)) == evidence
    assert list(evidence) == ["process", "gpus", "threads", "python_stacks", "libraries", "environment", "kernel_log"]
    assert [name for name, item in evidence.items() if "value" not in item] == ["python_stacks"]
    assert evidence["kernel_log"] == {"value": f"{xid(79)}\n"}


def test_a_process_that_is_gone(nvml, tmp_path):
    pid = int(Path("/proc/sys/kernel/pid_max").read_text())
    evidence = gather(pid, kernel_log=tmp_path / "missing")
    for name in ("process", "threads", "libraries", "environment"):
        assert evidence[name] == {"absent": f"there is no process {pid}"}
    assert "missing: No such file" in evidence["kernel_log"]["absent"]
    assert read_environment(pid) is None


def test_a_read_that_blocks_is_given_up(nvml, start, tmp_path):
    os.mkfifo(tmp_path / "log")
    evidence = gather(start(), kernel_log=tmp_path / "log", deadline=1)
    (tmp_path / "log").write_text("")
    assert evidence["kernel_log"] == {"absent": "no answer within 1 s"}


def test_a_container_is_told_where_the_kernel_log_is(nvml, start, install):
    install("dmesg", "echo 'dmesg: Operation not permitted' >&2; exit 1")
    reason = gather(start(), deadline=60)["kernel_log"]["absent"]
    assert "Operation not permitted" in reason
    assert "On the host" in reason


def test_the_process_and_its_start_time(start, built):
    before = time.time()
    process = describe_process(start("an argument"))
    assert process["command_line"] == [str(built / "target"), "an argument"]
    assert process["boot_time"] < before - 1 <= process["started_at"] <= time.time() + 1
    assert (process["host_name"], process["rank"]) == (os.uname().nodename, None)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, ("torchrun", 5, 8)),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}, ("Open MPI", 0, 2)),
        ({"RANK": "high", "SLURM_PROCID": "3"}, ("Slurm", 3, None)),
    ],
)
def test_the_rank_comes_from_the_innermost_launcher(start, variables, expected):
    process = describe_process(start(**variables))
    assert (process["launcher"], process["rank"], process["world_size"]) == expected


def test_only_allowed_variables_are_kept_and_their_secrets_are_not(start):
    kept = {"CUDA_VISIBLE_DEVICES": "1", "PYTORCH_CUDA_ALLOC_CONF": "a=b", "VLLM_MAX_TOKENS": "9", "NCCL_IB_PKEY": "1"}
    secret = {"VLLM_API_KEY": "hunter2", "TRITON_TOKEN": "hunter2", "TORCH_STORE": "redis://me:hunter2@db"}
    pid = start(HOME="/home/me", TF_VAR_db="hunter2", **kept, **secret)
    assert allowed_environment(pid) == kept | dict.fromkeys(secret, "<withheld>")
    assert read_environment(pid)["HOME"] == "/home/me"


def test_an_overwritten_environment_is_unknown_and_an_empty_one_is_not(start):
    pid = start(CUDA_LAUNCH_BLOCKING="1", RETITLE="1")
    assert read_environment(pid) is None
    with pytest.raises(HangscopeError, match="setproctitle"):
        allowed_environment(pid)
    assert read_environment(start()) == {}


def test_a_spinning_and_a_sleeping_thread(start):
    sleeper, spinner = sample_threads(start(SPIN="1"), 5)
    assert (sleeper["state"], sleeper["system_call"], sleeper["cpu_percent"]) == ("S", "read", 0)
    assert (spinner["name"], spinner["running_share"], spinner["system_call"]) == ("spin) R (er", 1, None)
    states = [describe_thread(["cuStreamSynchronize"], None, None, "x86_64", row).state for row in (sleeper, spinner)]
    assert states == ["sleeping", "spinning"]


def test_library_versions_come_from_file_names_and_wheels(start, built, tmp_path):
    site = tmp_path / "my env" / "site-packages"
    record = site / "nvidia_nccl_cu12-2.25.1.dist-info" / "RECORD"
    names = ("libcuda.so.570.86.15", "libcudart-0a1b2c3d.so.12", "libcurl.so.4")
    paths = [site / "nvidia/nccl/lib/libnccl.so.2", *(tmp_path / name for name in names)]
    for path in [record, *paths]:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built / "libnvidia-ml.so.1", path)
    record.write_text("nvidia/nccl/lib/libnccl.so.2,sha256=x,1\n")
    pid = start(*paths)
    paths[1].unlink()
    assert [(each["name"], each["version"], each["package"], each["deleted"]) for each in loaded_libraries(pid)] == [
        ("cuda", "570.86.15", None, True),
        ("cudart", "12", None, False),
        ("nccl", "2.25.1", "nvidia-nccl-cu12", False),
    ]


def test_py_spy_is_told_not_to_trace(install, tmp_path):
    frame = {"name": "step", "filename": "train.py", "line": 7, "locals": None}
    dump = [{"os_thread_id": 12, "thread_name": "MainThread", "owns_gil": False, "frames": [frame]}]
    install("py-spy", f"echo \"$@\" >{tmp_path}/words; echo '{json.dumps(dump)}'")
    (thread,) = python_stacks(12, 60)
    assert (thread["tid"], thread["frames"]) == (12, [{"function": "step", "file": "train.py", "line": 7}])
    assert "--nonblocking" in (tmp_path / "words").read_text().split()


@pytest.mark.parametrize(
    ("body", "seconds", "reason"),
    [("exec /bin/sleep 600", 0.2, "no answer"), ("echo 'Error: no python here' >&2; exit 1", 60, "no python here")],
)
def test_py_spy_failures_give_their_reason(install, body, seconds, reason):
    install("py-spy", body)
    with pytest.raises(HangscopeError, match=reason):
        python_stacks(12, seconds)


def test_the_messages_before_a_cut_in_the_kernel_log_are_kept(nvml, start, tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(f"{xid(79)}\n".encode() + b"eth0: up\n" * 50, 0)[:-20])
    evidence = gather(start(), kernel_log=tmp_path / "log", deadline=60)
    assert evidence["kernel_log"] == {"value": f"{xid(79)}\n"}
    assert "cut short" in evidence["rest_of_kernel_log"]["absent"]
