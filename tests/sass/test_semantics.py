"""The opcode table against the stager's simulator, which shares no code with it."""

import random
import re
import struct

import numpy as np
import pytest
from stage import run_instruction
from stage.simulator.arithmetic import ARITHMETIC

from hangscope._sass import expression as x
from hangscope._sass.effect import effect_of
from hangscope._sass.evaluate import UNKNOWN, Evaluator, Value
from hangscope._sass.instruction import parse_instruction
from hangscope._sass.operands import Operands, on_entry
from hangscope._sass.semantics import HANDLERS, execute

TESTS = ("EQ", "NE", "LT", "LE", "GT", "GE")
TABLES = [hex(table) for table in range(0, 256, 7)] + ["0xc0", "0xfc", "0x3c", "0x96", "0xe8", "0x33", "0xff"]
SELECTORS = ("0x7610", "0x7710", "0x8880", "0x9910", "0x5410", "0x3210", "0x7654", "0x123", "0xbb32", "0x7770", "R8")
FORMS = [
    *("MOV R0, R2", "MOV R0, 0xfffffffe", "MOV.64 R0, R2", "MOV R0, c[0x0][0x164]", "@P1 MOV R0, R2"),
    "@!P1 MOV R0, RZ",
    *("R2UR UR4, R2", "LDCU.128 UR4, c[0x0][0x160]", "LDC.64 R0, c[0x0][0x168]", "ULDC UR4, c[0x0][0x160]"),
    *(f"LDC.{kind} R0, c[0x0][{at}]" for kind in ("U8", "S8", "U16", "S16") for at in ("0x160", "0x162")),
    *("HFMA2.MMA R0, -RZ, RZ, 0, 2.384185791015625e-07", "HFMA2 R0, -RZ, RZ, 1.875, -2"),
    *("IADD3 R0, R2, R4, R6", "IADD3 R0, P0, R2, -R4, RZ", "IADD3 R0, P0, P3, R2, R4, R6"),
    "IADD3 R0, P0, R2, -0x5, RZ",
    *("IADD3.X R0, R2, ~R4, RZ, P1, !PT", "IADD3.X R0, P0, R2, R4, RZ, P1, P2", "IADD3 R0, PT, PT, -R2, R4, 0x1"),
    *("IADD R0, R2, -R4", "IADD.64 R0, R2, R4", "IADD.64 R0, R2, -R4", "IADD.64 R0, R2, -0x8"),
    "VIADD R0, R2, 0xffffffff",
    *("IMAD R0, R2, R4, R6", "IMAD R0, R2, -0x3, -R6", "IMAD.X R0, R2, 0x1, ~R6, P1", "IMAD.MOV R0, RZ, RZ, -R2"),
    *(f"IMAD.{kind} R0, R2, R4, R6" for kind in ("WIDE", "WIDE.U32", "HI", "HI.U32")),
    *("IMAD.WIDE R0, R2, -0x4, R6", "IMAD.WIDE.U32 R0, P0, R2, R4, R6", "IMAD.WIDE.U32.X R0, R2, R4, R6, P1"),
    *("IMAD.HI.U32 R0, P0, R2, R4, R6", "IMAD.SHL.U32 R0, R2, 0x20, RZ"),
    *("LEA R0, P0, R2, R4, 0x3", "LEA R0, -R2, R4, 0x2", "LEA R0, P0, -R2, R4, 0x2", "LEA.HI R0, R2, R4, RZ, 0x1"),
    *("LEA.HI.X R0, R2, R4, R6, 0x3, P1", "LEA.HI.X.SX32 R0, R2, R4, 0x2, P1", "LEA.HI.X R0, ~R2, R4, R6, 0x2, P1"),
    *(
        f"SHF.{way}{wrap}.{kind}{half} R0, R2, {count}, R4"
        for way, kinds in (("L", ("U32", "U64")), ("R", ("U32", "S32", "U64", "S64")))
        for kind in kinds
        for wrap in ("", ".W")
        for half in ("", ".HI")
        for count in ("R8", "0x5")
    ),
    *(f"LOP3.LUT P0, R0, R2, R4, R6, {table}, !PT" for table in TABLES),
    *("LOP3.LUT.PAND P0, RZ, R2, 0x1, RZ, 0xc0, P1", "LOP3.LUT R0, R2, 0xff, RZ, 0xc0, !PT"),
    *(f"PLOP3.LUT P0, P3, P1, !P2, P4, {table}, 0x2a" for table in TABLES),
    *("SEL R0, R2, 0x7, !P1", "SEL.64 R0, R2, R4, P1"),
    *(f"ISETP.{test}{kind}.AND P0, P3, R2, R4, P1" for test in TESTS for kind in ("", ".U32", ".U64", ".S64")),
    *(f"ISETP.{test}{kind}.OR.EX P0, PT, R2, R4, !P1, P2" for test in TESTS for kind in ("", ".U32")),
    *("ISETP.GT.XOR P0, P3, R2, -0x1, P1", "IMNMX R0, R2, R4, PT", "IMNMX.U32 R0, R2, R4, !PT"),
    "VIMNMX R0, R2, R4, P1",
    *("VIMNMX.U32 R0, R2, 0x20, PT", "VIADDMNMX R0, R2, -R4, R6, PT", "VIADDMNMX.U32 R0, R2, R4, R6, !PT"),
    "IABS R0, R2",
    *(f"PRMT R0, R2, {selector}, {high}" for selector in SELECTORS for high in ("R4", "RZ")),
    *(f"{opcode} R0, R2, R8" for opcode in ("SGXT", "SGXT.U32", "SGXT.W", "SGXT.W.U32")),
    *("BMSK R0, R8, R9", "BMSK.W R0, R8, R9", "POPC R0, R2", "BREV R0, R2", "FLO.U32 R0, R2", "FLO.U32.SH R0, R2"),
    "FLO R0, R2",
    *("I2F.U32.RP R0, R2", "I2F.RP R0, R8", "MUFU.RCP R0, R2", "F2I.FTZ.U32.TRUNC.NTZ R0, R2"),
    *("FSETP.LT.AND P0, PT, R2, R4, P1", "FSETP.GEU.OR P0, P3, R2, R4, P1"),
    *("P2R R0, PR, R2, 0x1e", "P2R.B1 R0, PR, RZ, 0x6", "UIADD3 UR4, UP0, UR6, -UR8, URZ", "ULEA UR4, UR6, UR8, 0x18"),
]  # fmt: skip
# Their results depend on the other lanes, which the table leaves open.
ACROSS_LANES = {"VOTE", "VOTEU", "SHFL", "REDUX", "ELECT"}
EDGES = (0, 1, 2, 31, 32, 33, 0x7F, 0x80, 0xFF, 0x8000, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1)


class Registers(Evaluator):
    def __init__(self, values, constants):
        super().__init__({on_entry(name): Value(value, True) for name, value in values.items()})
        self.constants = constants

    def atom(self, node):
        return Value(self.constants[self.integer(node.args[0])], True) if node.op == "bank" else UNKNOWN


def operands(generator):
    def word():
        return generator.choice(EDGES) if generator.random() < 0.5 else generator.getrandbits(32)

    values = {f"{kind}{number}": word() for kind in ("R", "UR") for number in range(10)}
    values |= {name: generator.randrange(70) for name in ("R8", "R9")}
    if generator.random() < 0.2:
        values["R4"], values["R5"] = values["R2"], values["R3"]
    values |= {f"P{number}": generator.getrandbits(1) for number in range(7)}
    return values, {offset: word() for offset in range(0x160, 0x170, 4)}


def run(texts, state=None):
    state = dict(state or {})
    for site, text in enumerate(texts):
        execute(Operands(parse_instruction("f", 16 * site, text), site, state))
    return state


def assert_agree(texts, generator, trials):
    state = run(texts)
    for _ in range(trials):
        values, constants = operands(generator)
        expected = {}
        for text in texts:
            expected |= run_instruction(text, constants, **values | expected)
        # With numbers from the start, the constant folder does the work in place of the evaluator.
        folded = run(texts, {name: x.constant(value) for name, value in values.items()})
        for results in (state, folded):
            found = {name: Registers(values, constants).integer(results[name]) for name in expected}
            assert found == expected, (texts, values)


@pytest.mark.parametrize("form", FORMS)
def test_form_agrees_with_the_simulator(form):
    assert_agree([form], random.Random(form), trials=15)


def test_every_shared_opcode_has_a_form():
    covered = {parse_instruction("f", 0, form).opcode for form in FORMS} | ACROSS_LANES | {"R2P"}
    assert {opcode.removeprefix("U") for opcode in set(HANDLERS) & set(ARITHMETIC)} <= covered


def test_simplification_keeps_the_meaning_of_random_programs():
    generator = random.Random(1)
    narrow = [form for form in FORMS if not re.search(r"64|WIDE|IMAD.HI|UR|I2F|F2I|MUFU|^@", form)]
    by_opcode = {}
    for form in narrow:
        by_opcode.setdefault(parse_instruction("f", 0, form).opcode, []).append(form)
    by_opcode["masks"] = [
        f"LOP3.LUT R0, R2, {mask}, RZ, {table}, !PT"
        for mask in ("0x1", "0xff", "0xffff0000")
        for table in ("0xc0", "0xfc")
    ]
    by_opcode["flags"] = ["SEL R0, RZ, 0x1, !P1", "ISETP.NE.AND P1, PT, R2, RZ, PT", "ISETP.EQ.AND P1, PT, R2, 0x1, PT"]
    kinds = [*by_opcode, *["PRMT", "masks", "flags"] * 5]
    for _ in range(250):
        forms = [generator.choice(by_opcode[generator.choice(kinds)]) for _ in range(7)]
        assert_agree(
            [re.sub(r"R[0246]\b", lambda _: generator.choice(["R0", "R2", "R4"]), form) for form in forms],
            generator,
            trials=2,
        )


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("low", ["R2, R4", "R4, R2"])
@pytest.mark.parametrize("kind", ["", ".U32"])
def test_wide_comparison_in_two_halves(test, low, kind):
    texts = [f"ISETP.{test}.U32.AND P0, PT, {low}, PT", f"ISETP.{test}{kind}.AND.EX P0, PT, R3, R5, PT, P0"]
    assert_agree(texts, random.Random(test), trials=20)


@pytest.mark.parametrize("test", ["EQ", "LT", "LE", "GT", "GE", "NEU", "LTU", "LEU", "GTU", "GEU"])
def test_float_comparison_agrees_with_numpy(test):
    result = run([f"FSETP.{test}.AND P0, PT, R2, -1.5, PT"])["P0"]
    compare = {
        "EQ": np.equal,
        "NE": np.not_equal,
        "LT": np.less,
        "LE": np.less_equal,
        "GT": np.greater,
        "GE": np.greater_equal,
    }
    for value in (-2.0, -1.5, 0.0, float("inf"), float("nan")):
        expected = test.endswith("U") if np.isnan(value) else compare[test[:2]](value, -1.5)
        assert Registers({"R2": struct.unpack("<I", struct.pack("<f", value))[0]}, {}).integer(result) == expected


@pytest.mark.parametrize(
    "form",
    [
        *("FADD R0, R2, -R4", "FADD R0, -|R2|, 1", "FMUL R0, R2, R4", "FMUL R0, R2, 0.5", "FFMA R0, R2, 2, R6"),
        *(f"FSETP.{test}.AND P0, P3, |R2|, R4, P1" for test in ("LT", "GE", "NE", "EQU", "GTU", "NEU")),
    ],
)
def test_float_opcodes_agree_with_the_simulator(form):
    generator, results = random.Random(form), effect_of(parse_instruction("f", 0, form), 90).results
    for _ in range(40):
        values, constants = operands(generator)
        for name, expected in run_instruction(form, constants, **values).items():
            is_nan = name[0] == "R" and np.isnan(np.uint32(expected).view(np.float32))
            assert Registers(values, constants).integer(results[name]) == (0x7FFFFFFF if is_nan else expected)


def test_predicates_come_back_from_the_register_they_were_packed_into():
    state = run(["P2R.B1 R0, PR, RZ, 0x6", "PLOP3.LUT P1, P2, PT, PT, PT, 0x0, 0xff", "R2P PR, R0.B1, 0x6"])
    for first, second in ((0, 1), (1, 0)):
        registers = Registers({"P1": first, "P2": second}, {})
        assert (registers.integer(state["P1"]), registers.integer(state["P2"])) == (first, second)


def test_three_xors_are_a_swap():
    state = run([f"LOP3.LUT {result}, R3, R2, RZ, 0x3c, !PT" for result in ("R3", "R2", "R3")])
    assert (state["R2"], state["R3"]) == (on_entry("R3"), on_entry("R2"))


def test_an_unknown_opcode_spoils_its_results_and_nothing_else():
    state = run(["MOV R2, 0x5", "MOV R4, 0x6", "MOV R6, 0x7", "FROB.64 P0, R4, R2, P1"])
    assert (x.value_of(state["R2"]), x.value_of(state["R6"])) == (5, 7)
    assert {name for name, value in state.items() if value.op == "opaque"} == {"P0", "R4", "R5"}
    assert state["P0"].boolean
