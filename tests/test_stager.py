"""The stager is the analyser's examiner, so it is checked against arithmetic, its own simulation and real cuda-gdb."""

import copy
import json
import os
import subprocess
import sys

import pytest
import toolchain
from hypothesis import given
from hypothesis import strategies as st
from stage import CASES, COLLECTIONS, answer, core, instants, mismatch, run_instruction, simulate, variants
from stage.answers import expectation, standing_polls
from stage.case import SYNC

CAUSES = {
    "lost-increment", "overshoot", "missing-arrival", "not-resident", "abandoned-lock", "missing-signal",
    "external-wait", "barrier-mismatch", "mbarrier-stall", "warp-divergence", "fault", "endless-loop",
    "unexplained-wait",
}  # fmt: skip
WORDS = st.sampled_from([0, 1, 2**31 - 1, 2**31, 2**32 - 1]) | st.integers(0, 2**32 - 1)
PAIRS = st.builds(lambda low, high: low | high << 32, WORDS, WORDS)
SMALL = [case for case in CASES.values() if not case.on_request]


def signed(value, bits):
    return value - (value >> bits - 1 << bits)


def run(*lines, **values):
    for line in lines:
        values |= run_instruction(line, **values)
    return values


def pair(number, value):
    return {f"R{number}": value % 2**32, f"R{number + 1}": value >> 32}


def result(values):
    return values["R0"] | values["R1"] << 32


@given(PAIRS, PAIRS, PAIRS)
def test_carries_make_64_bit_sums(a, b, c):
    inputs = pair(2, a) | pair(4, b) | pair(6, c)
    three_terms = run("IADD3 R0, P0, P1, R2, R4, R6", "IADD3.X R1, R3, R5, R7, P0, P1", **inputs)
    assert result(three_terms) == (a + b + c) % 2**64
    for high in ("IADD3.X R1, R3, ~R5, RZ, P0, !PT", "IMAD.X R1, R3, 0x1, ~R5, P0"):
        assert result(run("IADD3 R0, P0, R2, -R4, RZ", high, **inputs)) == (a - b) % 2**64
    assert result(run("IADD.64 R0, R2, -R4", **inputs)) == (a - b) % 2**64


@given(WORDS, WORDS, PAIRS)
def test_wide_products(a, b, c):
    inputs = {"R2": a, "R3": b} | pair(4, c)
    assert result(run("IMAD.WIDE R0, R2, R3, R4", **inputs)) == (signed(a, 32) * signed(b, 32) + c) % 2**64
    unsigned = run("IMAD.WIDE.U32 R0, P0, R2, R3, R4", **inputs)
    assert result(unsigned) | unsigned["P0"] << 64 == a * b + c
    assert run("IMAD.HI.U32 R0, R2, R3, R4", **inputs)["R0"] == (a * b + c >> 32) % 2**32


@given(PAIRS, PAIRS, st.integers(0, 31))
def test_scaled_addresses(index, base, shift):
    inputs, low = pair(2, index) | pair(4, base), f"LEA R0, P0, R2, R4, {shift:#x}"
    assert result(run(low, f"LEA.HI.X R1, R2, R5, R3, {shift:#x}, P0", **inputs)) == (base + (index << shift)) % 2**64
    extended = run(low, f"LEA.HI.X.SX32 R1, R2, R5, {shift:#x}, P0", **inputs)
    assert result(extended) == (base + (signed(index % 2**32, 32) << shift)) % 2**64


@given(PAIRS, st.integers(0, 63))
def test_shifts(value, count):
    inputs = pair(2, value) | {"R4": count}
    assert result(run("SHF.L.U32 R0, R2, R4, RZ", "SHF.L.U64.HI R1, R2, R4, R3", **inputs)) == (value << count) % 2**64
    assert result(run("SHF.R.U64 R0, R2, R4, R3", "SHF.R.U32.HI R1, RZ, R4, R3", **inputs)) == value >> count
    arithmetic = run("SHF.R.S64 R0, R2, R4, R3", "SHF.R.S32.HI R1, RZ, R4, R3", **inputs)
    assert signed(result(arithmetic), 64) == signed(value, 64) >> count


@given(PAIRS, PAIRS, st.sampled_from(["EQ", "NE", "LT", "LE", "GT", "GE"]), st.booleans())
def test_64_bit_comparisons(a, b, name, is_signed):
    inputs = pair(2, a) | pair(4, b)
    truth = getattr(signed(a, 64) if is_signed else a, f"__{name.lower()}__")(signed(b, 64) if is_signed else b)
    high = f"ISETP.{name}{'' if is_signed else '.U32'}.AND.EX P0, PT, R3, R5, PT, P0"
    assert run(f"ISETP.{name}.U32.AND P0, PT, R2, R4, PT", high, **inputs)["P0"] == truth
    assert run(f"ISETP.{name}.{'S64' if is_signed else 'U64'}.AND P0, PT, R2, R4, PT", **inputs)["P0"] == truth


@pytest.mark.parametrize(
    ("line", "values", "written"),
    [
        ("PRMT R0, R1, 0x654, R2", {"R1": 0x01, "R2": 0xAABBCCDD}, {"R0": 0x01BBCCDD}),
        ("PRMT R0, R1, 0x8880, RZ", {"R1": 0x1280}, {"R0": 0xFFFFFF80}),
        ("LOP3.LUT P0, RZ, R1, 0x80000000, R2, 0x48, !PT", {"R1": 2**31, "R2": 5}, {"P0": 1}),
        ("PLOP3.LUT P0, PT, P1, PT, PT, 0x8, 0x0", {"P1": 0}, {"P0": 1}),
        ("IMNMX R0, R1, 0x1, PT", {"R1": -1}, {"R0": 0xFFFFFFFF}),
        ("VIMNMX.U32 R0, R1, 0x1, PT", {"R1": -1}, {"R0": 1}),
        ("FLO.U32 R0, R1", {"R1": 0}, {"R0": 0xFFFFFFFF}),
        ("SGXT R0, R1, 0x4", {"R1": 0x1F}, {"R0": 0xFFFFFFFF}),
        ("HFMA2.MMA R0, -RZ, RZ, 0, 2.384185791015625e-07", {}, {"R0": 4}),
        ("ULDC.64 UR4, c[0x0][0x10]", {"constants": {0x10: 1, 0x14: 2}}, {"UR4": 1, "UR5": 2}),
        ("@!P0 MOV R0, 0x1", {"P0": 1}, {}),
    ],
)
def test_single_instructions(line, values, written):
    assert run_instruction(line, **values) == written


def test_every_cause_has_a_hung_case_with_a_healthy_twin():
    twins = [case for case in CASES.values() if case.twin_of]
    assert {case.cause for case in twins} == {None}
    assert {CASES[case.twin_of].cause for case in twins} == CAUSES == {case.cause for case in CASES.values()} - {None}


@pytest.mark.parametrize(("name", "sm", "opt"), variants(*COLLECTIONS))
def test_every_variant_builds(name, sm, opt):
    with open(core(name, sm, opt), "rb") as file:
        assert file.read(8) == b"\x7fELF\2\1\1\x33"
    assert bool(answer(name, sm, opt)["ctas"]) == (CASES[name].cause is not None)


# long-loop would take 2^30 rounds.
@pytest.mark.parametrize("name", [case.name for case in SMALL if case.cause is None and case.name != "long-loop"])
def test_a_healthy_kernel_runs_to_its_end(name):
    machine = simulate(name, *CASES[name].builds[0])
    machine.run(rounds=5000, patience=5000)
    assert all(grid.is_finished for grid in machine.grids)


@pytest.mark.parametrize("name", [case.name for case in SMALL if case.cause and case.source != "kernels.cu"])
def test_a_hung_kernel_stays_where_it_is(name):
    machine = simulate(name, *CASES[name].builds[0])
    progress = machine.progress
    machine.run(patience=100)
    assert machine.progress == progress


def test_instants_are_distinct_cores_and_repeat_with_their_seed(tmp_path):
    def cores(seed):
        return [path.read_bytes() for path in instants("ticket-scan-slow", tmp_path, count=6, seed=seed)]

    first = cores(0)
    assert len(set(first)) == 6
    assert cores(0) == first != cores(1)


def cases_with_an_awaited_value():
    return [case.name for case in SMALL if case.cause and (callable(case.expected) or isinstance(case.expected, int))]


@pytest.mark.parametrize("name", cases_with_an_awaited_value())
def test_the_expected_value_is_the_first_that_ends_the_wait(name):
    case = CASES[name]
    machine = simulate(name, *case.builds[-1])
    polls = [pair for pair in standing_polls(machine) if isinstance(expectation(case, pair[0]), int)]
    if not polls:
        assert all("expected" not in wait for wait in answer(name, *case.builds[-1])["waits"])
        return
    poll, place = polls[0]
    expected = expectation(case, poll)

    def moves_on(value):
        place.write(value)
        before = machine.progress
        machine.run(may_run=lambda warp: warp.cta.index == poll.cta, rounds=40, patience=40)
        return machine.progress != before

    observed = signed(poll.value, 8 * place.size) if case.signed else poll.value
    assert not moves_on(expected + (1 if observed > expected else -1))
    assert moves_on(expected)


def ask_cuda_gdb(path, *commands):
    gdb = toolchain.cuda_gdb("12.9")
    words = [word for command in (f"target cudacore {path}", *commands) for word in ("-ex", command)]
    done = subprocess.run([gdb, "-nx", "-batch", *words], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("variant", "commands", "texts"),
    [
        (("early-exit", 80), [f"print *(@global int*){SYNC}", "info cuda blocks"], ["= 19", "(18,0,0)"]),
        (("init-races-arrival", 90, "-G"), ["cuda thread 0", "backtrace"], ["wait_at_least", "meet", "target=3"]),
        (("init-races-arrival", 120), ["cuda thread 0", "backtrace"], ["wait_at_least", "meet", "top_k_init"]),
        (("victim-device", 100), ["info cuda kernels"], ["produce_then_signal", "consume_when_ready"]),
        (
            ("pair-out-of-step", 90),
            ["info cuda kernels", "print/x *(@shared int*)0x400"],
            ["cluster (1,0,0)", "0x1ffffc"],
        ),
        (("wild-store", 90), ["print/x $errorpc"], ["Warp Illegal Address", "scatter"]),
    ],
)
def test_real_cuda_gdb_opens_the_cores(variant, commands, texts):
    output = ask_cuda_gdb(core(*variant), *commands)
    assert [text for text in texts if text not in output] == [], output


def test_mismatch_names_each_kind_of_difference():
    wanted = answer("leader-tidies-early", 90)
    right = {**wanted, "suspect_stores": [{"offset": offset} for offset in wanted["suspect_stores"]]}
    assert mismatch([right], wanted) is None
    assert "cause is None" in mismatch([], wanted)
    assert "CTAs are missing" in mismatch([right | {"ctas": wanted["ctas"][1:]}], wanted)
    assert "waits are missing" in mismatch([right | {"waits": wanted["waits"][1:]}], wanted)
    assert "suspect stores" in mismatch([right | {"suspect_stores": []}], wanted)
    wrong = copy.deepcopy(right)
    wrong["waits"][0]["observed"] = 9
    assert "observed is 9" in mismatch([wrong], wanted)


def test_the_command_writes_cores_and_answers(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(toolchain.ROOT / "tests")}
    subprocess.run([sys.executable, "-m", "stage", tmp_path, "by-four-wiped"], env=environment, check=True)
    answers = json.loads((tmp_path / "answers.json").read_text())
    assert set(answers) == {path.name for path in tmp_path.glob("*.nvcudmp")}
    assert answers["by-four-wiped.sm_75.debug.nvcudmp"] == answer("by-four-wiped", 75, "-G")
