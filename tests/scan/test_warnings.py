"""What a scan warns of and what it does not, and the baseline of accepted warnings."""

import json
from functools import cache

import pytest
import toolchain
from toolchain import hangscope

from hangscope._errors import HangscopeError
from hangscope._scan.baseline import baseline_of, mark_accepted, read_baseline, warnings_in, write_baseline
from hangscope._scan.images import images_in_file
from hangscope._scan.model import Filters, Image, Job
from hangscope._scan.worker import do_job

SOURCE = toolchain.ROOT / "tests/scan/faults.cu"
PROGRAM = toolchain.ROOT / "tests/scan/program.cu"
BUILDS = [(75, "-O3"), (90, "-O3"), (120, "-O3"), (80, "-G")]


def scanned(path):
    [image] = images_in_file(path, path.name, may_be_text=True)
    assert isinstance(image, Image)
    outcome = do_job(Job(image), Filters())
    assert not outcome.skipped
    return {function.name: function for function in outcome.functions}


@cache
def faults(sm, optimisation):
    return scanned(toolchain.cubin(SOURCE, sm, optimisation))


def document_of(functions):
    return {
        key: [dict(record) for function in functions.values() for record in getattr(function, key)]
        for key in ("spin_loops", "races")
    }


@pytest.mark.parametrize(("sm", "optimisation"), BUILDS)
def test_only_the_racy_and_the_hoisted_are_warned_of(sm, optimisation):
    functions = faults(sm, optimisation)
    expected = {name: "flag" for name in functions if name.startswith("racy_")}
    # Without optimisation, a load stays in its loop.
    expected |= {name: "hoisted" for name in functions if name.startswith("hoisted_") and optimisation != "-G"}
    warnings = warnings_in(document_of(functions))
    assert sorted((warning["kernel"], warning["kind"]) for warning in warnings) == sorted(expected.items())
    assert all(function.spin_loops for name, function in functions.items() if name.startswith(("flag_", "unlock_")))


@pytest.mark.parametrize(("sm", "optimisation"), BUILDS)
def test_an_abort_flag_and_the_pointer_to_it_are_not_awaited(sm, optimisation):
    [loop] = faults(sm, optimisation)["abort_through_pointer"].spin_loops
    assert loop["address"].endswith("4*threadIdx.x")
    assert [flag[-4:] for flag in loop["abort_checks"]] == ["+ 8]"]


@pytest.mark.parametrize("sm", [90, 120])
def test_a_tile_scheduler_waits_only_on_its_mbarrier(sm):
    assert [loop["kind"] for loop in faults(sm, "-O3")["tile_scheduler"].spin_loops] == ["mbarrier"]


def test_a_hoisted_poll_names_its_word_and_value():
    [loop] = faults(90, "-O3")["hoisted_with_sleep"].spin_loops
    assert (loop["address"], loop["until"]) == ("c[0x0][0x210] + 4*blockIdx.y", "value >= c[0x0][0x218]")


def test_an_empty_loop_on_a_plain_load_is_a_branch_to_itself(tmp_path):
    source = tmp_path / "plain.cu"
    source.write_text('extern "C" __global__ void plain(int* flag, int* out) { while (*flag == 0) {} *out = 1; }')
    result = hangscope("scan", toolchain.cubin(source, 80), "--exit-code")
    assert result.returncode == 3
    assert "It reads global [c[0x0][0x160]] once. Unless value != 0, the loop" in result.stdout


def test_copies_of_a_kernel_are_each_listed_under_their_own_name(tmp_path):
    source = tmp_path / "copies.cu"
    body = "(int* c) { *c = 0; atomicAdd(c, 1); while (*(volatile int*)c < gridDim.x) {} }"
    source.write_text("".join(f'extern "C" __global__ void {name}{body}\n' for name in ("one", "two")))
    functions = scanned(toolchain.cubin(source, 80))
    assert set(functions) == {"one", "two"}
    for name, function in functions.items():
        [loop], [race] = function.spin_loops, function.races
        assert {loop["kernel"], loop["function"], race["demangled"], race["poll"]["function"]} == {name}


def test_a_baseline_accepts_old_warnings_through_an_edit_and_no_new_one(tmp_path):
    baseline, source = tmp_path / "accepted.json", tmp_path / "edited.cu"
    written = hangscope("scan", toolchain.cubin(PROGRAM, 80), "--write-baseline", baseline, "--exit-code")
    assert written.returncode == 0
    edited = PROGRAM.read_text().replace("if (blockIdx.x == 0)", "__nanosleep(parties); if (blockIdx.x == 0)")
    source.write_text(edited)
    moved = hangscope("scan", toolchain.cubin(source, 80), "--baseline", baseline, "--exit-code")
    assert moved.returncode == 0
    assert "accepts 1 warning, not shown; 0 are new" in moved.stdout
    assert "Possible race in" not in moved.stdout
    source.write_text(edited.replace("int parties) { meet(", "int parties) { *counters = 0; meet("))
    worse = hangscope("scan", toolchain.cubin(source, 80), "--baseline", baseline, "--exit-code", "--json")
    assert worse.returncode == 3
    races = json.loads(worse.stdout)["races"]
    assert {race["demangled"]: race["accepted"] for race in races} == {
        "racy(int*, int)": True,
        "safe(int*, int)": False,
    }


def test_a_baseline_counts_warnings_and_names_those_that_are_gone(tmp_path):
    document = document_of(faults(90, "-O3"))
    write_baseline(tmp_path / "baseline", baseline_of(document))
    as_saved_on_windows = b"\xef\xbb\xbf" + (tmp_path / "baseline").read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "baseline").write_bytes(as_saved_on_windows)
    gone = document["races"].pop()
    document["races"].append(dict(document["races"][0]))
    mark_accepted(document, read_baseline(tmp_path / "baseline"))
    assert [warning for warning in warnings_in(document) if not warning["accepted"]] == [document["races"][-1]]
    assert [entry["kernel"] for entry in document["unmatched_baseline"]] == [gone["demangled"]]


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff\xfe\xfd", b"[]", b"[" * 100_000, b'{"hangscope_scan_baseline": 1, "accepted": [{"kernel": 3}]}'],
    ids=["empty", "binary", "other JSON", "deep", "bad entry"],
)
def test_a_file_that_is_no_baseline_is_refused(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(HangscopeError, match="is no baseline"):
        read_baseline(tmp_path / "file")


def test_only_a_baseline_is_written_over(tmp_path):
    cubin = tmp_path / "kernel.cubin"
    cubin.write_bytes(data := toolchain.cubin(PROGRAM, 80).read_bytes())
    result = hangscope("scan", cubin, "--write-baseline", cubin)
    assert (result.returncode, cubin.read_bytes()) == (1, data)
    assert "not written over" in result.stderr
