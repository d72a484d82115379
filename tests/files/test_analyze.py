"""`hangscope analyze` and `demo` as a user runs them, and the Python API."""

import gzip
import lzma
import os
import resource
import stat
import sys
import zipfile

import pytest
import stage
import zstandard
from toolchain import ROOT, cubin, hangscope, hangscope_json

import hangscope as api


@pytest.fixture(scope="module")
def core():
    return stage.core("partly-lost", 89)


def is_one_clear_line(result, words):
    """A remedy may stand indented below it."""
    lines = result.stderr.splitlines()
    is_one = len(lines) == 1 or (len(lines) == 2 and lines[1].startswith("  "))
    return result.returncode == 1 and not result.stdout and is_one and words in lines[0]


def test_the_readme_shows_what_the_demo_prints():
    printed = hangscope("demo").stdout
    shown = (ROOT / "README.md").read_text().split("```text\n")[1].split("```")[0]
    assert printed.startswith(shown)
    assert "staged" in printed


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zstandard.compress])
def test_a_compressed_core_reads_as_the_plain_one(core, compress, tmp_path):
    (tmp_path / "core").write_bytes(compress(core.read_bytes()))
    plain, packed = (api.diagnose(api.open_dump(path)).findings[0] for path in (core, tmp_path / "core"))
    assert plain | {"source": None} == packed | {"source": None}


def test_a_saved_snapshot_is_private_and_gives_the_same_waits(core, tmp_path):
    saved = tmp_path / "small.hangscope"
    first = hangscope_json("analyze", core, "--save", saved)["findings"]
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert saved.stat().st_size < core.stat().st_size / 4
    assert hangscope_json("analyze", saved)["findings"][0]["waits"] == first[0]["waits"]


def test_exit_code_marks_a_finding_only_when_asked(core):
    assert hangscope("analyze", core).returncode == 0
    assert hangscope("analyze", core, "--exit-code").returncode == 3
    assert hangscope("analyze", stage.core("slow-peer", 89), "--exit-code").returncode == 0


@pytest.mark.parametrize("option", ["--save", "--html", "--bundle"])
def test_an_input_is_never_overwritten(core, tmp_path, option):
    copy = tmp_path / "core"
    copy.write_bytes(core.read_bytes())
    assert is_one_clear_line(hangscope("analyze", copy, option, copy), "is an input")
    assert copy.read_bytes() == core.read_bytes()


def test_a_full_disk_leaves_the_earlier_snapshot_whole(core, tmp_path):
    saved = tmp_path / "kept.hangscope"
    hangscope("analyze", core, "--save", saved)
    before = saved.read_bytes()
    result = hangscope(
        "analyze", core, "--save", saved, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    )
    assert result.returncode == 1
    assert "cannot write" in result.stderr
    assert "Lost increment" in result.stdout
    assert (saved.read_bytes(), os.listdir(tmp_path)) == (before, [saved.name])


@pytest.mark.parametrize(
    "script", [None, "kill -SEGV $$", "while :; do :; done"], ids=["missing", "crashing", "hanging"]
)
def test_without_a_working_nvdisasm_the_threads_are_shown_and_the_snapshot_saved(core, tmp_path, script):
    nvdisasm, saved = tmp_path / "nvdisasm", tmp_path / "saved.hangscope"
    if script:
        nvdisasm.write_text(f"#!/bin/sh\n{script}\n")
        nvdisasm.chmod(0o755)
    broken = os.environ | {"HANGSCOPE_NVDISASM": str(nvdisasm), "XDG_CACHE_HOME": str(tmp_path)}
    report = hangscope("analyze", core, "--save", saved, env=broken).stdout
    assert "a hang is not ruled out" in report
    assert "24 CTAs resident" in report
    assert "lane 0 of warp 0 stands at +" in report
    assert hangscope_json("analyze", saved)["findings"][0]["cause"] == "lost-increment"


def test_files_of_other_kinds_get_one_clear_line(core, tmp_path):
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("notes.txt", "hello")
    files = {
        "empty": (b"", "it is empty"),
        "header": (core.read_bytes()[:30], "cut short"),
        "half": (core.read_bytes()[:50_000], "cut short"),
        "half.xz": (lzma.compress(core.read_bytes())[:3000], "cut short"),
        "cubin": (cubin(stage.CASES["tensorrt"].source_path, 89).read_bytes(), "hangscope scan"),
        "zip": ((tmp_path / "zip").read_bytes(), "no hangscope snapshot"),
    }
    for name, (content, words) in files.items():
        (tmp_path / name).write_bytes(content)
        assert is_one_clear_line(hangscope("analyze", tmp_path / name), words), name
    assert is_one_clear_line(hangscope("analyze", tmp_path / "nowhere"), "No such file")
    assert is_one_clear_line(hangscope("analyze", sys.executable), "compiled code")


def test_a_kernel_log_is_related_to_the_hang(core, tmp_path):
    log = tmp_path / "dmesg.txt"
    log.write_text("[ 12.5] NVRM: Xid (PCI:0000:ee:00): 79, pid=4, name=x, GPU has fallen off the bus.\n")
    (xid,) = hangscope_json("analyze", core, "--kernel-log", log)["captures"][0]["xids"]
    assert (xid["code"], xid["relation"]) == (79, "unrelated")
    assert "Xid 79" in hangscope("analyze", core, "--kernel-log", log).stdout


def test_the_api_gives_the_command_lines_report(core):
    report = api.diagnose(api.open_dump(core))
    assert report.to_dict() == hangscope_json("analyze", core)
    assert str(report) == hangscope("analyze", core).stdout
    with pytest.raises(api.HangscopeError, match="No such file"):
        api.open_dump("nowhere")
