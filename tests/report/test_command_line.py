"""What every command shares: -v, unexpected errors, exit statuses, and a stdout that fails."""

import json
import logging
import os
import subprocess
import tarfile
import threading

import pytest
from bundle.captures import attached
from toolchain import HANGSCOPE

from hangscope._cli import script
from hangscope._cli.main import COMMANDS, main
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import save_snapshot


@pytest.fixture(autouse=True)
def _undo_main(monkeypatch):
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    yield
    logger = logging.getLogger("hangscope")
    logger.handlers = []
    logger.setLevel(logging.NOTSET)


def break_down(*_):
    raise KeyError("two\nlines\x1b[2J")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_v(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert "-v, --verbose" in capsys.readouterr().out


def test_an_unexpected_error_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(script, "run", break_down)
    assert main(["script"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("hangscope: internal error (KeyError: ") and line.endswith("with -v for the traceback")


def test_an_unexpected_error_in_a_thread_is_one_line(monkeypatch, capsys):
    def run(_):
        thread = threading.Thread(target=break_down)
        thread.start()
        thread.join()
        return 0

    monkeypatch.setattr(script, "run", run)
    assert main(["script"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert "internal error (KeyError" in line


@pytest.mark.parametrize("words", [["script", "-v"], ["-v", "script"], ["script", "--verbose"]])
def test_v_shows_the_traceback(words, monkeypatch, capsys):
    monkeypatch.setattr(script, "run", break_down)
    assert main(words) == 1
    said = capsys.readouterr().err
    assert "Traceback (most recent call last)" in said and "in break_down" in said and "\x1b" not in said


def test_v_logs_to_stderr_and_leaves_the_report_alone(capsys):
    assert main(["demo", "--json"]) == 0
    quiet = capsys.readouterr()
    assert main(["demo", "--json", "-v"]) == 0
    verbose = capsys.readouterr()
    assert (quiet.err, quiet.out) == ("", verbose.out)
    assert "read tensorrt.sm_89.nvcudmp.xz: core" in verbose.err and "findings: 1" in verbose.err


def failed(pid, at):
    return Snapshot("attach", at, pid, "unknown", evidence={"attach": {"absent": "ptrace was denied", "remedy": None}})


def idle(pid, at):
    return Snapshot("attach", at, pid)


@pytest.mark.parametrize(
    ("captures", "status"),
    [
        (lambda: [failed(1, 10.0)], 4),
        (lambda: [idle(1, 10.0)], 0),
        (lambda: [Snapshot("attach", gpu_state="no-cuda")], 0),
        (lambda: [idle(1, 10.0), failed(1, 20.0)], 4),
        (lambda: [failed(1, 10.0), idle(1, 20.0)], 0),
        (lambda: [idle(1, 10.0), failed(2, 10.0)], 4),
        (lambda: [attached("tensorrt"), failed(2, 10.0)], 3),
    ],
    ids=["failed", "idle", "no-cuda", "last-failed", "first-failed", "one-rank-failed", "finding"],
)
def test_a_failed_capture_has_a_status_of_its_own(captures, status, tmp_path):
    paths = []
    for number, snapshot in enumerate(captures()):
        paths.append(str(tmp_path / f"{number}.hangscope"))
        save_snapshot(snapshot, tmp_path / paths[-1])
    assert main(["analyze", *paths, "--exit-code"]) == status
    assert main(["analyze", *paths]) == 0


def rank_in(function, file, rank):
    frames = [{"function": function, "file": file, "line": 9}, {"function": "main", "file": "train.py", "line": 3}]
    values = {"process": {"rank": rank, "world_size": 4}, "python_stacks": [{"name": "MainThread", "frames": frames}]}
    return Snapshot("attach", 10.0, 100 + rank, "no-cuda", evidence={name: {"value": values[name]} for name in values})


@pytest.mark.parametrize(("waiting", "certainty", "status"), [([0, 1], "possible", 0), ([0, 1, 2], "likely", 3)])
def test_a_suspect_rank_counts_once_it_is_more_than_a_guess(waiting, certainty, status, tmp_path, capsys):
    save_snapshot(rank_in("load_batch", "data.py", 3), tmp_path / "3.hangscope")
    for rank in waiting:
        save_snapshot(
            rank_in("all_reduce", "torch/distributed/distributed_c10d.py", rank), tmp_path / f"{rank}.hangscope"
        )
    assert main(["analyze", str(tmp_path), "--exit-code", "--json"]) == status
    assert json.loads(capsys.readouterr().out)["ranks"]["suspects"][0]["certainty"] == certainty


@pytest.mark.parametrize("redirection", ["", "2>&1", ">&-", ">/dev/full"])
def test_the_page_and_the_bundle_are_written_whatever_becomes_of_stdout(redirection, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [
        "sh",
        "-c",
        f'exec "$@" {redirection}',
        "sh",
        *HANGSCOPE,
        "demo",
        "--html",
        "a.html",
        "--bundle",
        "b.tgz",
    ]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True, cwd=tmp_path, timeout=120)
    os.close(writing)
    assert "Lost increment" in (tmp_path / "a.html").read_text()
    with tarfile.open(tmp_path / "b.tgz") as bundle:
        assert any(name.endswith("/report.md") for name in bundle.getnames())
    assert result.returncode == 1 and "Error" not in result.stderr
    assert redirection == "2>&1" or "it is whole in a.html and b.tgz" in result.stderr


def test_a_page_that_cannot_be_written_does_not_cost_the_bundle(tmp_path, capsys):
    assert main(["demo", "--html", str(tmp_path / "absent" / "a.html"), "--bundle", str(tmp_path / "b.tgz")]) == 1
    printed = capsys.readouterr()
    assert printed.out.startswith("Lost increment") and "cannot write" in printed.err
    assert tarfile.is_tarfile(tmp_path / "b.tgz")


def test_an_earlier_page_is_moved_aside(tmp_path, capsys):
    (tmp_path / "a.html").write_text("earlier")
    assert main(["demo", "--html", str(tmp_path / "a.html")]) == 0
    assert (tmp_path / "a.earlier-1.html").read_text() == "earlier" and "a.earlier-1.html" in capsys.readouterr().err


def test_a_page_and_a_bundle_of_one_name_are_both_kept(tmp_path, capsys):
    assert main(["demo", "--html", str(tmp_path / "same"), "--bundle", str(tmp_path / "same")]) == 0
    assert tarfile.is_tarfile(tmp_path / "same") and "Lost increment" in (tmp_path / "same.earlier-1").read_text()
    said = capsys.readouterr().err
    assert "the page will be moved aside" in said and "same.earlier-1" in said


def test_the_summaries_say_that_more_than_captures_and_xids_is_read(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    said = " ".join(capsys.readouterr().out.split())
    assert "a job's dumps, stacks and logs" in said and "other causes of a hang in kernel logs" in said
