import json
import os

import pytest
from bundle.captures import attached
from toolchain import ROOT, hangscope

from hangscope._cli.main import main
from hangscope._report.bundle import write_bundle
from hangscope._snapshot.model import GLOBAL, Snapshot
from hangscope._snapshot.store import save_snapshot

DEMO = ROOT / "sample_dumps" / "staged" / "tensorrt.sm_89.nvcudmp.xz"
VIEWS = "kernels|blocks|warps|registers|stack|global R2.64|shared|local|parameter|constant --bank 3|code|mbarrier 8"


@pytest.fixture
def inspect(capsys):
    def inspect(path, words, status=0):
        assert main(["inspect", str(path), *words.split()]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out, parse_constant=pytest.fail) if "--json" in words else printed.out + printed.err

    return inspect


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    snapshot = attached("tensorrt", 89)
    snapshot.record(GLOBAL, 0x1000, b"\xff" * 4)
    save_snapshot(snapshot, folder / "snapshot")
    save_snapshot(Snapshot("attach", gpu_state="unknown"), folder / "failed")
    write_bundle([("a", snapshot)], folder / "bundle")
    write_bundle([("a", attached("tensorrt", rank=0)), ("b", attached("silent-peer", rank=1))], folder / "ranks")
    return folder


@pytest.mark.parametrize("name", ["snapshot", "bundle", DEMO], ids=["snapshot", "bundle", "core"])
def test_every_kind_of_file_shows_the_same_hang(inspect, files, name):
    path = files / name
    assert "gemm_fused<<<(1,48,1),(256,1,1)>>> on device 0, sm_89: 34 of 48 blocks resident" in inspect(path, "")
    assert [block["index"] for block in inspect(path, "blocks --json")["blocks"]] == [[0, y, 0] for y in range(14, 48)]
    assert "0  1-31       +800  WARPSYNC" in inspect(path, "warps --block (0,20,0)")
    assert inspect(path, "--json global 0x7f9c7cd3a638")["values"][0]["value"] == 0
    assert "c[0x0][0x3fc]  0x00000001  1" in inspect(path, "parameter 0x3fc")
    assert "=>   +288 /*0120*/  STG.E [R2.64], RZ" in inspect(path, "code +288") == inspect(path, "code +0x120")
    assert "; to +736" in inspect(path, "code +784 --around 0")
    for view in VIEWS.split("|"):
        assert inspect(path, view) and inspect(path, f"{view} --json")["view"] == view.split()[0]


def test_a_register_can_give_the_address(inspect):
    (read,) = inspect(DEMO, "global r2.64 --block 0,20 --thread 0 --json")["values"]
    assert read == {"address": "0x7f9c7cd3a650", "value": 0, "bits": "0x00000000"}


def test_what_is_absent_is_called_not_captured(inspect, files):
    assert "0x1004  not captured" in inspect(files / "snapshot", "global 0x1000 --count 2")
    values = inspect(files / "snapshot", "global 0x1000 --count 2 --type float32 --json")["values"]
    assert [each["value"] for each in values] == ["nan", None]
    assert "R200    not captured" in inspect(DEMO, "registers R200")
    assert "not captured: block (0, 3, 0) had exited" in inspect(DEMO, "stack --block 0,3")
    assert "DIGEST" not in inspect(files / "bundle", "registers")
    for view in VIEWS.split("|"):
        assert inspect(files / "failed", view).startswith("not captured: the dump does not hold the GPU's state")


@pytest.mark.parametrize(
    ("words", "in_full"),
    [
        ("--kernel 0", "blocks"),
        ("--block 0,20", "warps --block 0,20"),
        ("--block 0,20 --thread 40", "registers --block 0,20 --thread 40"),
        ("parameter c[0x0][0x3fc]", "parameter 0x3fc"),
    ],
)
def test_other_ways_to_ask_give_the_same_answer(inspect, files, words, in_full):
    assert inspect(files / "snapshot", words) == inspect(files / "snapshot", in_full)


def test_a_slip_is_not_blamed_on_the_capture(inspect, files):
    assert "write +288" in inspect(files / "snapshot", "code 0x120", status=1)
    assert "not captured" in inspect(files / "snapshot", "code 0x7f0000000000")
    for name in ("R999", "P9"):
        assert "is not a register" in inspect(files / "snapshot", f"registers {name}", status=1)
    assert inspect(files / "snapshot", "registers rz PT --json")["registers"] == {"RZ": 0, "PT": 1}


def test_a_bundle_of_ranks_numbers_all_their_kernels(inspect, files):
    first, second = inspect(files / "ranks", "--json")["kernels"]
    assert first["source"] != second["source"]
    assert inspect(files / "ranks", "blocks --kernel 1") == inspect(files / "ranks", "blocks --kernel all_reduce")
    assert "there is no kernel '2'" in inspect(files / "ranks", "blocks --kernel 2", status=1)
    assert "2 kernels match 'e'" in inspect(files / "ranks", "blocks --kernel e", status=1)


@pytest.mark.parametrize(
    "words", ["global", "global 0xZZ", "warps --block 1,2,3,4", "code --function f", "shared --type x"]
)
def test_a_wrong_call_is_refused(inspect, words):
    with pytest.raises(SystemExit, match="2"):
        inspect(DEMO, words)


def test_without_nvdisasm_the_warps_still_have_their_places(tmp_path):
    broken = os.environ | {"HANGSCOPE_NVDISASM": "/bin/false", "XDG_CACHE_HOME": str(tmp_path)}
    warps, code = (hangscope("inspect", DEMO, view, env=broken) for view in ("warps", "code"))
    assert warps.returncode == 0 and "1-31       +800\n" in warps.stdout
    assert code.returncode == 1 and "nvdisasm" in code.stderr


@pytest.mark.parametrize(("address", "offset"), [("R2", 0), ("[R2.64]", 0), ("[R2.64+0x8]", 8)])
def test_an_address_may_be_copied_from_the_code(inspect, address, offset):
    [value] = inspect(DEMO, f"global {address} --block 0,14 --json")["values"]
    assert (value["address"], value["value"]) == (hex(0x7F9C7CD3A638 + offset), 0)


def test_an_offset_may_be_copied_from_the_listing(inspect):
    assert "STG.E [R2.64], RZ" in inspect(DEMO, "code /*0120*/ --around 0")


def test_a_folder_of_captures_is_opened_as_analyze_opens_it(inspect, files):
    assert str(files / "snapshot") in [kernel["source"] for kernel in inspect(files, "--json")["kernels"]]
