"""Pipes, archives and files that are cut, foreign or too large."""

import gzip
import json
import os
import pickle
import shutil
import subprocess
import tarfile
from contextlib import suppress

import pytest
import stage
from hypothesis import given, settings
from hypothesis import strategies as st
from toolchain import HANGSCOPE, hangscope, hangscope_json

from hangscope import HangscopeError, diagnose, open_dump
from hangscope._read.job.flight_recorder import MAX_BYTES, load_dump
from hangscope._read.job.plain_pickle import load_plain
from jobs import model, test_ras
from jobs.reports import Analysis, analyse_files
from jobs.test_logs import nccl_log, stuck_job


def test_standard_input_and_pipes_mix_with_files(gloo):
    read_end, write_end = os.pipe()
    os.write(write_end, gzip.compress(model.watchdog_log(stuck_job()[:4]).encode()))
    os.close(write_end)
    command = [*HANGSCOPE, "analyze", "-", f"/dev/fd/{read_end}", gloo / "stuck-5/py-spy/rank5.txt", "--json"]
    log = model.watchdog_log(stuck_job()[4:]).encode()
    result = subprocess.run(command, input=log, pass_fds=[read_end], capture_output=True, check=True)
    os.close(read_end)
    ranks = json.loads(result.stdout)["ranks"]
    assert ranks["count"] == 8
    assert [(each["rank"], each["where"]["function"]) for each in ranks["suspects"]] == [(5, "load_batch")]


def test_a_core_can_come_down_a_pipe():
    core = stage.core("tensorrt", 89).read_bytes()
    result = subprocess.run([*HANGSCOPE, "analyze", "-"], input=core, capture_output=True, check=True)
    assert result.stdout.startswith(b"Lost increment")


def test_a_kernel_log_with_no_capture_to_relate_it_to_is_not_ignored_in_silence(gloo, tmp_path):
    (tmp_path / "kern.log").write_text("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    assert "hangscope xid" in hangscope("analyze", gloo / "stuck-5", "--kernel-log", tmp_path / "kern.log").stderr


def test_the_api_takes_what_the_command_does(gloo):
    assert Analysis(gloo / "order-3").document == hangscope_json("analyze", gloo / "order-3")


def test_logs_opened_one_by_one_are_read_together(tmp_path):
    for rank in stuck_job():
        (tmp_path / f"{rank.number}.log").write_text("".join(nccl_log(rank)))
    dumps = [open_dump(path) for path in tmp_path.iterdir()]
    for _ in range(2):
        assert [each["rank"] for each in diagnose(*dumps).to_dict()["ranks"]["suspects"]] == [5]


def test_a_tar_of_a_jobs_files_opens_like_its_folder(gloo, tmp_path):
    with tarfile.open(tmp_path / "job.tar.gz", "w:gz") as archive:
        archive.add(gloo / "stuck-2-7", "job")
    assert Analysis(tmp_path / "job.tar.gz").named == [2, 7]


def test_a_bad_file_is_named_in_one_line_and_stops_no_other(gloo, tmp_path):
    shutil.copytree(gloo / "stuck-5/pickle", folder := tmp_path / "dumps")
    bad = {
        "trace_0": ((folder / "trace_0").read_bytes()[:900], "cut short"),
        "cut.json": ((gloo / "stuck-5/json/trace_0.json").read_bytes()[:900], "cut short"),
        "empty": (b"", "it is empty"),
        "model.pkl": (pickle.dumps(ValueError()), "more than plain data"),
        "list.pkl": (pickle.dumps([1]), "no Flight Recorder dump"),
        "odd.pkl": (pickle.dumps({"version": "2.10", "entries": [3]}), "malformed"),
        "config.json": (b'{"lr": 1}', "it is JSON, but no"),
        "notes.txt": (b"hello\n", "nor a Python stack"),
        "image.png": (b"\x89PNG" + bytes(600), "binary data"),
        "huge": (b"\x80\x02", "past the limit"),
    }
    for name, (content, _) in bad.items():
        (folder / name).write_bytes(content)
    os.truncate(folder / "huge", MAX_BYTES + 1)
    analysis = Analysis(folder)
    assert analysis.named == [5]
    for name, (_, words) in bad.items():
        [line] = [line for line in analysis.raw_text.split("\n") if f"{folder / name}:" in line]
        assert line.startswith("Unreadable: ") and words in line


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_plain_data_loads_and_nothing_else_does(tmp_path, protocol):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    value = {"é" * 300: [1, -1, 300, 70_000, 2**63, 0.5, None, True, ("a", ("b",), ())], "many": [[]] * 5000}
    assert load_plain(pickle.dumps(value, protocol)) == json.loads(json.dumps(value))
    with pytest.raises(HangscopeError, match="more than plain data"):
        load_dump(pickle.dumps({"version": "2.10", "entries": [Intruder()]}, protocol))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "body",
    [b"})" + b"\x85" * 300_000 + b"Ns", b"Nr\xff\xff\xff\x7f", b"X\xff\xff\xff\xff", b"\x82\x01"],
    ids=["deep-key", "huge-memo", "huge-string", "extension"],
)
def test_a_pickle_that_would_exhaust_the_unpickler_is_refused(body):
    with pytest.raises(HangscopeError):
        load_plain(b"\x80\x02" + body + b".")


def _places(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from _places(value[key], (*path, key))


def _reads_or_refuses(folder, files):
    with suppress(HangscopeError):
        assert analyse_files(folder, files).text


@settings(max_examples=150)
@given(st.data())
def test_any_value_in_a_dump_gives_a_report_or_an_error(tmp_path_factory, data):
    dumps = [json.loads(json.dumps(model.dump(rank, buffer=3))) for rank in stuck_job(1, (2, 2, 1), -3)]
    ras = json.loads(test_ras.as_json({"0x1": test_ras.counts(range(4), 9, rank1={"AllReduce": 8})}))
    target = data.draw(st.sampled_from([dumps[0], dumps[1], ras]))
    *path, last = data.draw(st.sampled_from(list(_places(target))[1:]))
    for key in path:
        target = target[key]
    target[last] = data.draw(st.sampled_from([None, -1, 2**70, 1e999, "", "\x1b[2J", "[9]", "nccl:send 0->9", [], {}]))
    files = {f"trace_{rank}": json.dumps(dump) for rank, dump in enumerate(dumps)}
    _reads_or_refuses(tmp_path_factory.mktemp("any"), files | {"ras": json.dumps(ras)})


@settings(max_examples=100)
@given(st.data())
def test_any_piece_of_a_log_gives_a_report_or_an_error(tmp_path_factory, data):
    ranks = stuck_job(1, (2, 2, 1), -3)
    text = model.watchdog_log(ranks) + "".join(nccl_log(ranks[0])) + test_ras.HEAD + test_ras.mismatch(0, 7, (5, 5, 6))
    for _ in range(3):
        start = data.draw(st.integers(0, len(text)))
        text = (
            text[:start]
            + data.draw(st.sampled_from(["", "0", "99999", "\n"]))
            + text[start + data.draw(st.integers(0, 300)) :]
        )
    _reads_or_refuses(tmp_path_factory.mktemp("any"), {"job.log": text})
