"""Slicing only saves time: a scan must find the same with it as without."""

import pytest
import stage
import toolchain

from hangscope._sass.cubin import Cubin
from hangscope._sass.flow import Flow
from hangscope._sass.kernel import Kernel
from hangscope._sass.library import Library
from hangscope._sass.listing import parse_listing
from hangscope._sass.nvdisasm import disassemble_cached
from hangscope._scan.records import race_records, spin_loop_records
from hangscope._scan.slicing import blank_irrelevant

CUBINS = {
    "spellings": lambda sm, opt: toolchain.cubin(toolchain.ROOT / "tests/sass/spellings.cu", sm, opt),
    "resets": lambda sm, opt: toolchain.cubin(toolchain.ROOT / "tests/sass/resets.cu", sm, opt),
    "idioms": lambda sm, opt: stage.cubin("suffix-scan-gap", sm, opt),
    "reports": lambda sm, opt: stage.cubin("arrives-twice", sm, opt),
}


def records(flow):
    kernel = Kernel(flow)
    return spin_loop_records(kernel), list(race_records(kernel))


@pytest.mark.parametrize(
    ("name", "sm", "opt"),
    [
        ("spellings", 80, "-G"),
        ("spellings", 120, "-O3"),
        ("resets", 75, "-O3"),
        *((name, 90, "-O3") for name in CUBINS),
    ],
)
def test_a_slice_gives_the_same_records(name, sm, opt):
    cubin = Cubin(CUBINS[name](sm, opt).read_bytes())
    library = Library(parse_listing(disassemble_cached(cubin, cubin.every_section).splitlines()))
    waits = 0
    for section in (section for section in cubin.every_section if section.is_kernel):
        function = library.functions[section.name]
        function.architecture = cubin.architecture
        sliced, whole = Flow(function, library.find), records(Flow(function, library.find))
        assert (records(sliced) if blank_irrelevant(sliced) else ([], [])) == whole, section.name
        waits += len(whole[0])
    assert waits


def flow_of(code):
    lines = (f"+{16 * number} {text.strip()}" for number, text in enumerate(code.split(";")))
    [function] = parse_listing(lines)
    function.architecture = 90
    return Flow(function, lambda name: None)


def waiting_after(code):
    """A wait on an mbarrier at R4, for the parity in R5."""
    start = 16 * (code.count(";") + 3)
    return flow_of(
        f"LDC R1, c[0x0][0x28]; IADD3 R1, R1, -0x20, RZ; {code};"
        f"SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [R4+URZ], R5; @!P0 BRA {start:#x}; EXIT"
    )


@pytest.mark.parametrize(
    ("code", "address", "blanked"),
    [
        (
            "S2R R8, SR_TID.X; MOV R9, 0x40; STL [R1], R8; STL [R1+0x4], R9; ST.E [R2.64], R8; LDL R4, [R1+0x4]",
            "64",
            ["S2R R8, SR_TID.X", "STL [R1], R8", "ST.E [R2.64], R8"],
        ),
        ("MOV R8, 0x8; STL [R1], R8; MOV R9, 0x40; STL [R1], R9; LDL R4, [R1]", "64", ["MOV R8, 0x8", "STL [R1], R8"]),
        ("MOV R8, 0x8; STL [R1], R8; MOV R9, 0x40; @P1 STL [R1], R9; LDL R4, [R1]", "P1 ? 64 : 8", []),
        ("MOV R9, 0x40; STL.64 [R1], R8; LDL R4, [R1+0x4]", "64", []),
        ("MOV R9, 0x40; IADD3 R2, R1, 0x4, RZ; STL [R2], R9; LDL R4, [R1+0x4]", "64", []),
        ("MOV R9, 0x40; MOV R2, R1; ST.E [R2.64], R9; LDL R4, [R1]", "64", []),
        ("MOV R9, 0x40; STL [R1], R9; IADD3 R1, R1, -0x8, RZ; LDL R4, [R1+0x8]", "64", []),
        (
            "ISETP.EQ.AND P1, PT, RZ, RZ, PT; ISETP.EQ.AND P2, PT, R8, RZ, PT; P2R R4, PR, RZ, 0x2",
            "2",
            ["ISETP.EQ.AND P2, PT, R8, RZ, PT"],
        ),
        ("ISETP.EQ.AND P1, PT, RZ, RZ, PT; R2P PR, R8, 0x5; SEL R4, 0x40, RZ, P1", "64", ["R2P PR, R8, 0x5"]),
        ("MOV R8, 0x40; S2R R9, SR_TID.X; LDS R4, [R8]", "shared[64]", ["S2R R9, SR_TID.X"]),
    ],
)
def test_a_slice_keeps_the_slots_and_predicates_that_a_wait_uses_and_no_others(code, address, blanked):
    flow = waiting_after(code)
    before = list(flow.instructions)
    assert blank_irrelevant(flow)
    after_prologue = list(zip(before, flow.instructions, strict=True))[2:]
    assert [old.text for old, new in after_prologue if new.opcode == "NOP"] == blanked
    assert [wait["address"] for wait in records(flow)[0]] == [address]
    assert records(flow) == records(waiting_after(code))


@pytest.mark.parametrize(("addend", "waits"), [("MOV R5, 0x1", 0), ("MOV R5, 0x0", 1), ("MOV R5, RZ", 1)])
def test_an_atomic_addition_is_kept_as_a_poll_unless_it_plainly_adds(addend, waits):
    flow = flow_of(
        f"LDC.64 R2, c[0x0][0x210]; {addend}; ATOMG.E.ADD.STRONG.GPU PT, R5, [R2.64], R5;"
        "ISETP.GE.AND P0, PT, R5, 0x9, PT; @!P0 BRA 0x10; EXIT"
    )
    assert blank_irrelevant(flow) == bool(waits)
    assert len(records(flow)[0]) == waits
