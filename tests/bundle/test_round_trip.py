import hashlib
import json
import re
import shutil
from dataclasses import replace

import pytest
from bundle.captures import attached, comparable, members, staged
from stage import answer, core, mismatch
from toolchain import hangscope, hangscope_json

from hangscope._errors import HangscopeError
from hangscope._read.files import open_snapshot, open_snapshots
from hangscope._report.bundle import write_bundle
from hangscope._report.document import build_document
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import save_snapshot


def test_the_tensorrt_bundle_is_small_and_gives_the_cores_findings(tmp_path):
    source, path = core("tensorrt", 89), tmp_path / "hang.tar.gz"
    result = hangscope("bundle", source, "-o", path)
    assert (result.returncode, result.stdout) == (0, "")
    assert "1 module image" in result.stderr and "still holds the kernel's name and code" in result.stderr
    assert path.stat().st_size < 200_000
    findings = hangscope_json("analyze", path)["findings"]
    assert mismatch(findings, answer("tensorrt", 89)) is None
    assert [found | {"source": str(source)} for found in findings] == hangscope_json("analyze", source)["findings"]


@pytest.mark.parametrize(
    "case",
    [
        ("grid-sync-short", 90, "-G"),
        ("tensorrt-no-memory", 90),
        ("oversubscribed", 90),
        ("named-barriers", 90),
        ("abandoned-lock", 90),
        ("silent-peer", 90),
        ("idle-producer", 90),
        ("victim-kernel", 90),
        ("wild-store", 90),
        ("grid-sync-short", 90),
        ("slow-peer", 90),
    ],
    ids=lambda case: "-".join(map(str, case)),
)
def test_cutting_down_changes_nothing_but_source_lines(tmp_path, case):
    write_bundle([("core", staged(*case))], path := tmp_path / "hang.tar.gz")
    before, after = build_document([("core", staged(*case))]), build_document(open_snapshots(path))
    assert comparable(after) == comparable(before)
    assert bool(after["findings"]) == (answer(*(*case, "-O3")[:3])["cause"] is not None)


def test_registers_tried_in_vain_for_a_threads_caller_are_left_out(tmp_path):
    snapshot = staged("grid-sync-short", 90, "-G")
    snapshot.source.return_addresses = lambda thread: None
    before = build_document([("core", snapshot)])
    write_bundle([("core", snapshot)], path := tmp_path / "hang.tar.gz")
    kept = {(thread, name) for thread, values in open_snapshot(path).lane_registers.items() for name in values}
    assert kept < snapshot.used_registers
    assert comparable(build_document(open_snapshots(path))["findings"]) == comparable(before["findings"])


def test_a_cut_that_changes_the_findings_is_owned_up_to(tmp_path, monkeypatch):
    monkeypatch.setattr("hangscope._report.bundle_trim._functions_of", lambda launch: set())
    write_bundle([("core", staged("tensorrt"))], path := tmp_path / "hang.tar.gz")
    assert b"cutting down changed the findings of 1 capture" in members(path)["report.md"]
    assert "does not give the findings" in open_snapshot(path).warnings[0]


def test_the_members_hold_what_a_vendor_asks_for(tmp_path):
    write_bundle([("capture", attached("tensorrt", 89))], path := tmp_path / "hang.tar.gz")
    found = members(path)
    listed = {entry["name"]: entry["sha256"] for entry in json.loads(found.pop("manifest.json"))["members"]}
    assert listed == {name: hashlib.sha256(data).hexdigest() for name, data in found.items()}
    for name, text in {
        "kernel.sass": "RED.E.ADD.STRONG.GPU",
        "warps.txt": "0xfffffffe",
        "counters.txt": "14..47",
        "parameters.txt": "c[0x0][0x3fc] = 0x00000001",
        "host-stacks.txt": "cuStreamSynchronize",
        "gpu-state.json": "570.86.15",
        "kernel-log.txt": "MMU Fault",
        "report.html": "Lost increment",
        "report.json": '"lost-increment"',
    }.items():
        assert text in found[name].decode(), name
    assert found["kernel.sass"].count(b".text.") == 1  # its module has other kernels
    facts, _, rest = found["report.md"].decode().partition("## Analysis and hypotheses")
    for fact in (
        "Driver: 570.86.15",
        "TensorRT 10.6.0.26",
        "CUDA_DEVICE_MAX_CONNECTIONS=1",
        "100% busy",
        "inside cuStreamSynchronize",
        "Xid 31",
        "c[0x0][0x5b8] = 0x7f9c7cd3a600",
        "| 14..47 | 0 | 1 |",
    ):
        assert fact in facts
    assert "Likely writer" in rest and "Likely writer" not in facts and "**TODO:**" in rest


def test_the_vendors_report_says_what_to_do_before_the_evidence_and_its_offsets_are_in_the_listing(tmp_path):
    write_bundle([("capture", attached("tensorrt", 89))], path := tmp_path / "hang.tar.gz")
    report, listing = (members(path)[name].decode() for name in ("report.md", "kernel.sass"))
    order = ["# Lost increment", "34 of 48", "Related: Xid 13", "Reset the counters", "## Observed", "STG.E"]
    assert sorted(order, key=report.index) == order
    assert "+288 /*0120*/  STG.E" in report and re.search(r"/\*0120\*/ STG\.E.* // \+288\n", listing)


@pytest.mark.parametrize(
    ("state", "verdict"), [("captured", "No kernel of this process"), ("unknown", "state was not captured")]
)
def test_a_capture_with_no_kernel_is_packed_and_claims_no_cause(tmp_path, state, verdict):
    write_bundle([("idle", Snapshot("attach", gpu_state=state))], path := tmp_path / "hang.tar.gz")
    report = members(path)["report.md"].decode()
    assert verdict in report and "Xids are not ruled out" in report and "It holds no kernel." in report
    assert open_snapshot(path).gpu_state == state


@pytest.mark.parametrize("moves", [False, True])
def test_two_captures_still_tell_slow_from_hung(tmp_path, moves):
    first, second = attached("long-loop"), attached("long-loop")
    second.captured_at += 5
    for registers in second.lane_registers.values():
        registers["R5"] += moves
    write_bundle([("first", first), ("second", second)], path := tmp_path / "hang.tar.gz")
    assert [step["moved"] for step in build_document(open_snapshots(path))["progress"]] == [moves]


def test_a_folder_of_ranks_is_led_by_the_odd_one(tmp_path):
    (folder := tmp_path / "job").mkdir()
    victim = attached("silent-peer")
    for rank in range(12):
        snapshot = attached("tensorrt") if rank == 7 else victim
        snapshot.evidence["process"]["value"] |= {"rank": rank, "host_name": f"trainer{rank // 4}"}
        save_snapshot(snapshot, folder / f"trainer{rank // 4}-{rank}.hangscope")
    (folder / "trainer9-lost.hangscope").write_bytes(b"PK cut short")
    result = hangscope("bundle", folder, "-o", path := tmp_path / "job.tar.gz")
    assert "Packed 12 captures" in result.stderr and "trainer9-lost" in result.stderr
    found = members(path)
    assert b"The odd one out is rank 7" in found["report.md"]
    assert sum(name.endswith("kernel.sass") for name in found) == 2  # one for each group
    assert not any(b"trainer9" in data or b"trainer1" in data for data in found.values())
    packed, original = hangscope_json("analyze", path), hangscope_json("analyze", folder)
    assert comparable(packed["findings"]) == comparable(original["findings"])
    assert len({capture["host"] for capture in packed["captures"]}) == 3
    assert "could not be read when it was packed" in packed["ranks"]["unreadable"][0]["reason"]


def test_code_that_cannot_be_disassembled_costs_only_the_code(tmp_path):
    snapshot = attached("tensorrt")
    snapshot.modules = [replace(module, image=b"no image") for module in snapshot.modules]
    contents = write_bundle([("capture", snapshot)], path := tmp_path / "hang.tar.gz")
    assert not contents["has_code"]
    assert len(open_snapshot(path).grids[0].ctas) == 34


@pytest.mark.parametrize("role", ["path", "folder", "--include", "--kernel-log"])
def test_an_input_is_never_overwritten(tmp_path, role):
    source = core("tensorrt", 89)
    shutil.copy(source, precious := tmp_path / "precious")
    words = {"path": [precious], "folder": [tmp_path]}.get(role, [source, role, precious])
    result = hangscope("bundle", *words, "-o", precious)
    assert result.returncode == 1 and "is an input" in result.stderr
    assert precious.read_bytes() == source.read_bytes()


def test_an_earlier_file_is_moved_aside_and_named(tmp_path):
    source = core("tensorrt", 89)
    outputs = {"--bundle": "a.tar.gz", "--html": "a.html", "--save": "a.hangscope"}
    for name in outputs.values():
        (tmp_path / name).write_text(name)
    result = hangscope("analyze", source, *(word for pair in outputs.items() for word in pair), cwd=tmp_path)
    assert result.returncode == 0
    for name in outputs.values():
        aside = name.replace("a.", "a.earlier-1.", 1)
        assert aside in result.stderr and (tmp_path / aside).read_text() == name
    first = (tmp_path / "a.tar.gz").read_bytes()
    assert "a.earlier-2.tar.gz" in hangscope("bundle", source, "-o", "a.tar.gz", cwd=tmp_path).stderr
    assert (tmp_path / "a.earlier-2.tar.gz").read_bytes() == first


def test_a_command_that_writes_nothing_moves_nothing(tmp_path):
    (path := tmp_path / "hang.tar.gz").write_bytes(b"earlier")
    result = hangscope("bundle", tmp_path / "absent", "-o", path)
    assert result.returncode == 1 and "earlier file" not in result.stderr
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"earlier")


def test_a_failure_leaves_the_earlier_bundle(tmp_path):
    (path := tmp_path / "hang.tar.gz").write_bytes(b"earlier")
    with pytest.raises(HangscopeError, match=r"cannot include .*no such file"):
        write_bundle([("core", staged("tensorrt"))], path, include=[tmp_path / "absent"])
    snapshot = attached("tensorrt")
    snapshot.evidence["libraries"] = {"value": [1, 2]}
    with pytest.raises(HangscopeError, match="evidence is malformed"):
        write_bundle([("capture", snapshot)], path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_the_vendor_is_told_what_ends_a_wait_on_an_mbarrier(tmp_path):
    write_bundle([("core", staged("idle-producer", 90))], path := tmp_path / "hang.tar.gz")
    assert b"polls  [0x408]\n    until  the mbarrier there completes its phase\n" in members(path)["report.md"]
