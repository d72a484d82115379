"""A report holds launches and lines of code, and must not be read as cuda-gdb's output."""

import json

import pytest
from toolchain import ROOT

import hangscope
from hangscope._cli.main import main
from hangscope._report.html import write_html

DEMO = ROOT / "sample_dumps/staged/tensorrt.sm_89.nvcudmp.xz"


@pytest.fixture(scope="module")
def report():
    return hangscope.diagnose(hangscope.open_dump(DEMO))


@pytest.mark.parametrize("command", ["analyze", "inspect"])
def test_each_form_of_a_report_is_named_for_what_it_is(report, tmp_path, capsys, command):
    write_html(report.to_dict(), tmp_path / "page")
    (tmp_path / "text").write_text(str(report))
    (tmp_path / "JSON").write_text(json.dumps(report.to_dict()))
    for path in tmp_path.iterdir():
        assert main([command, str(path)]) == 1
        said = capsys.readouterr().err.removeprefix(f"hangscope: {path}: ")
        assert said.startswith("it is hangscope's own report") and path.name in said


def test_a_jobs_log_is_still_read_after_run_has_written_a_report_into_it(report, tmp_path):
    stack = 'Timeout (0:05:00)!\nThread 0x00007f0000000001 (most recent call first):\n  File "a.py", line 7 in load\n'
    (tmp_path / "rank3.log").write_text(f"{stack}\n{report}")
    document = hangscope.diagnose(hangscope.open_dump(tmp_path / "rank3.log")).to_dict()
    assert not document["captures"] and document["ranks"]["stacks"][0]["frames"][0]["function"] == "load"


def test_a_session_pasted_beside_a_report_is_still_read(report, tmp_path):
    session = (
        "(cuda-gdb) info cuda threads\n"
        "  BlockIdx ThreadIdx To BlockIdx To ThreadIdx Count PC Filename Line\n"
        "Kernel 0\n"
        "*  (0,0,0) (0,0,0) (0,0,0) (5,0,0) 6 0x00007fff10001a20 smooth.cu 21\n"
    )
    (tmp_path / "paste").write_text(f"{report}\n{session}")
    assert "smooth.cu:21" in str(hangscope.diagnose(hangscope.open_dump(tmp_path / "paste")))
