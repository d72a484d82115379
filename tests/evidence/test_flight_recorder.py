import os
import shutil
from types import SimpleNamespace

import pytest

from hangscope._errors import HangscopeError
from hangscope._live.evidence import gather
from hangscope._live.evidence.flight_recorder import collect_dump
from hangscope._live.evidence.live_environment import job_environment
from hangscope._live.evidence.recorder_pipe import find_recorder_pipe

PIPE = {"TORCH_NCCL_DEBUG_INFO_PIPE_FILE": "requests_"}
NAMED = PIPE | {"TORCH_FR_DUMP_TEMP_FILE": "trace_"}
REAL_RECORDER = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(8))
serve_pipe(0, "trace_0", lambda: torch._C._distributed_c10d._dump_fr_trace(True, False, False))
"""


def pipe_of(pid):
    return find_recorder_pipe(pid, job_environment(pid))


def collect(pid, seconds=60):
    return collect_dump(pid, pipe_of(pid), job_environment(pid), seconds)


def names(dump):
    return [entry["profiling_name"] for entry in dump["entries"]]


def test_the_real_recorders_dump_becomes_evidence(start_rank):
    pid = start_rank(REAL_RECORDER, GLOO_SOCKET_IFNAME="lo", **NAMED)
    assert names(gather(pid, deadline=60)["flight_recorder"]["value"]) == ["gloo:all_reduce"]


@pytest.mark.parametrize(
    ("variables", "path"),
    [
        ({}, ".cache/torch/comm_lib_trace_rank_31337"),
        ({"XDG_CACHE_HOME": "xdg"}, "xdg/torch/comm_lib_trace_rank_31337"),
        ({"TORCH_NCCL_DEBUG_INFO_TEMP_FILE": "old"}, "old31337"),
        ({"TORCH_FR_DUMP_TEMP_FILE": "exact", "TORCH_FR_DUMP_DYNAMIC_FILE_NAME": "1"}, "exact"),
    ],
)
def test_the_dump_is_found_and_an_earlier_one_is_left_as_it_was(start_rank, tmp_path, variables, path):
    earlier = tmp_path / path
    earlier.parent.mkdir(parents=True, exist_ok=True)
    earlier.write_bytes(b"earlier")
    pid = start_rank(f"os.environ.update({variables}); serve_pipe(31337, {path!r})", **PIPE)
    assert names(collect(pid)) == ["nccl:all_reduce"]
    assert earlier.read_bytes() == b"earlier" and not list(tmp_path.rglob("earlier-*"))


def test_a_request_that_the_job_does_not_read_is_taken_back(start_rank, tmp_path):
    (tmp_path / "trace_3").write_bytes(b"earlier")
    pid = start_rank("open_pipe(3)", **NAMED)
    with pytest.raises(HangscopeError, match="does not read") as raised:
        collect(pid, 0.2)
    assert "trace_3" in raised.value.remedy and (tmp_path / "trace_3").read_bytes() == b"earlier"
    assert not pipe_of(pid).has_request()


def test_an_earlier_dump_stays_aside_while_the_job_may_still_write(start_rank, tmp_path):
    (tmp_path / "trace_3").write_bytes(b"earlier")
    pid = start_rank("serve_pipe(3, 'trace_3', lambda: time.sleep(999))", **NAMED)
    with pytest.raises(HangscopeError, match="took the request") as raised:
        collect(pid, 3)
    [aside] = tmp_path.glob("*trace_3")
    assert aside.read_bytes() == b"earlier" and aside.name in raised.value.remedy


def refusal(pid):
    with pytest.raises(HangscopeError, match="no dump was asked for") as raised:
        collect(pid)
    assert not pipe_of(pid).has_request()
    return str(raised.value)


def test_no_dump_is_asked_for_where_the_job_would_block_on_the_file(start_rank, tmp_path):
    os.mkfifo(tmp_path / "trace_3")
    assert "not a regular file" in refusal(start_rank("open_pipe(3)", **NAMED))


def test_no_dump_is_asked_for_on_a_full_disk(start_rank, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    assert "only 1 MiB free" in refusal(start_rank("open_pipe(3)", **NAMED))


def test_no_dump_is_asked_for_while_a_thread_keeps_the_gil(start_rank):
    keep = "libc = ctypes.PyDLL(None); libc.write(1, b'ready\\n', 6); libc.pause()"
    assert "GIL" in refusal(start_rank(f"open_pipe(3); {keep}", **NAMED))


def test_a_pipe_of_the_programs_own_is_not_written_to(start_rank):
    own = "os.mkfifo('data_3.pipe'); os.open('data_3.pipe', os.O_RDONLY | os.O_NONBLOCK)"
    assert pipe_of(start_rank(own, **NAMED)) is None
