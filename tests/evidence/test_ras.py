import json
import os
import signal
import socket
import threading
from contextlib import suppress

import pytest
from toolchain import hangscope

from hangscope._errors import HangscopeError
from hangscope._live.evidence import ras
from hangscope._live.evidence.ras import find_ras_socket, ras_report
from hangscope._read.files import open_snapshot


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(ras, "_SECONDS_BETWEEN_REPORTS", 0)


@pytest.fixture
def other_job():
    """A port that this process listens on, and all that is said to it there."""
    heard = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    heard.append(connection.recv(100))

    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], heard
        listener.shutdown(socket.SHUT_RDWR)


def test_attach_stores_two_reports_in_json(start_rank, tmp_path):
    pid = start_rank("serve_ras(listen())")
    result = hangscope("attach", pid, "--no-pause", "-o", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    reports = open_snapshot(tmp_path / "out").evidence["nccl_ras"]["value"].splitlines()
    assert [json.loads(report)["asked"] for report in reports] == [pid, pid]


def test_an_older_nccl_answers_in_text(start_rank):
    pid = start_rank("serve_ras(listen(), has_json=False)")
    assert ras_report(find_ras_socket([pid]), 60) == f"Job summary\nasked {pid}\n" * 2


def test_a_socket_that_the_target_does_not_hold_is_left_alone(start_rank, other_job):
    port, heard = other_job
    pid = start_rank("unrelated = socket.create_server(('127.0.0.1', 0))", NCCL_RAS_ADDR=f"localhost:{port}")
    assert find_ras_socket([pid]) is None and not heard


def test_another_job_on_the_same_port_is_told_nothing(start_rank, other_job):
    port, heard = other_job
    pid = start_rank(f"serve_ras(listen({port}), has_json=False)")
    while len(heard) < 3:
        assert ras_report(find_ras_socket([pid]), 60) == f"Job summary\nasked {pid}\n" * 2
    assert set(heard) == {b""}


def test_a_stopped_rank_gives_a_reason_in_time(start_rank):
    pid = start_rank("serve_ras(listen())")
    os.kill(pid, signal.SIGSTOP)
    with pytest.raises(HangscopeError, match="gave no report: timed out"):
        ras_report(find_ras_socket([pid]), 0.2)


def test_another_service_of_the_target_is_not_asked_for_a_report(start_rank):
    pid = start_rank("serve_ras(listen(), greeting='HTTP/1.1 400 Bad Request')")
    with pytest.raises(HangscopeError, match="is not NCCL's RAS"):
        ras_report(find_ras_socket([pid]), 60)
