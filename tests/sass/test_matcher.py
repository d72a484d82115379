"""Each kernel's waits, as its source states them. `p24` is the parameter at byte 24."""

import re
from functools import cache

import pytest
import stage
import toolchain

from hangscope._sass.cubin import Cubin
from hangscope._sass.flow import Flow
from hangscope._sass.kernel import Kernel
from hangscope._sass.library import Library
from hangscope._sass.listing import parse_listing
from hangscope._sass.names import demangle
from hangscope._sass.nvdisasm import disassemble_cached
from hangscope._sass.screen import may_spin
from hangscope._scan.records import race_records, spin_loop_records
from hangscope._scan.slicing import blank_irrelevant

# Where compilers differ in form, a tuple lists the forms.
SPELLINGS = {
    "byte_flag": ["[p0 + blockIdx.x] value != 0"],
    "short_counter": ["[p0] value >= p8"],
    "signed_wide": ["[p0] value > p8"],
    "one_bit": ["[p0] (value & 4) != 0"],
    "upper_half": [("[p0 + 4] value == p8", "[p0] value[1] == p8")],
    "float_flag": ["[p0] !(value < 1.0)"],
    "by_cas": ["[p0] value == p8"],
    "by_failing_cas": ["[p0] value >= p8"],
    "by_max": ["[p0] value >= p8"],
    "by_min": ["[p0] value == 7"],
    "take_and_reset": ["[p0] value == p8"],
    "consume_flag": ["[p0] value != 0"],
    "bit_lock": ["lock [p0] (value & 1) == 0"],
    "divided_index": ["[p0 + 4*(blockIdx.x / p8)] value == 3"],
    "chosen_pointer": ["[((blockIdx.x & 1) == 0) ? p0 : p8] value == 3"],
    "both_words": ["[p0 + 4] value == p8", "[p0] value == p8"],
    "head_and_tail": ["[p0 + 4] value != global[p0]", "[p0] value != global[p0 + 4]"],
    "fenced_plain_load": ["[p0] value == p8"],
    "module_variable": [("[c[0x4][0x0]] value == p0", "[32@lo(module_flag)] value == p0")],
    "doubling_back_off": ["[p0] value == p8"],
    "busy_back_off": ["[p0] value == p8"],
    "counts_its_turns": ["[p0] value == 2"],
    "reports_progress": ["[p0] value == 2"],
    "complains": ["[p0] value == 2"],
    "traps_in_the_end": ["[p0] value == 2, traps"],
    "asserts_in_the_end": [("[p0] value == 2, traps", "[p0] value == 2")],  # optimised, it calls through a pointer
    "sticky_abort": ["[p0] value >= p16, unless p8"],
    "done_flag": ["[p0] value >= p16"],
    "lock_with_work_inside": ["lock [p0] value == 0"],
    "test_then_take": ["lock [p0] value == 0"],
    "shared_lock": ["lock shared[0] value == 0"],
    "each_peer_in_turn": ["[p0 + 4*turn] value >= p12"],
    "all_peers_each_turn": ["[p0 + 4*turn] value == p12"],
    "sum_of_peers": ["[p0 + 128] value >= p8 - global[p0]", "[p0] value >= p8 - global[p0 + 128]"],
    "lane_zero_tells": ["[p0] value >= p8"],
    "whole_warp_ready": ["[p0 + 4*threadIdx.x] value == p8"],
    "whole_block_ready": ["[p0 + 4*threadIdx.x] value == p8"],
    "flags_beside_data": [tuple(f"[p0] !((value[{a}] != p8) | (value[{4 - a}] != p8))" for a in (1, 3))],
    "changes_from_first": ["[p0] value != global[p0]"],
    "takes_a_permit": ["[p0] value != 0"],
    "array_in_parameters": ["[c[0x0][8*p0 + PARAMETERS + 8]] value == p72"],
    "poll_in_callee": ["[p0] value >= p8"],
    "calls_twice": ["[p0] value == 1", "[p8] value == 2"],
}
STAGED = {
    "gemm_fused": ["[p1112 + 4*blockIdx.y] value == p668"],
    "gemm_split": ["[p16 + 4*blockIdx.y] value == p28"],
    "grid_barrier": ["[p16] value >= gridDim.x"],
    "self_resetting": ["[p16 + 4*blockIdx.y] value >= gridDim.x"],
    "ragged_batch": ["[p16] value == gridDim.x"],
    "locked_update": ["lock [p16] value == 0"],
    "all_reduce": ["[p16 + 4*blockIdx.x*p32 + 4*threadIdx.x] value == p28"],
    "serial_split": ["[p16 + 4*blockIdx.x] value == blockIdx.y"],
    "pipeline": ["mbarrier shared[8] the phase of parity 0 completes"],
    "layer_norm_wide": ["[p24 + 8*blockIdx.y] value >= gridDim.x"],
    "running_total": ["[p24] value == p32"],
    "softmax_padded": ["[p24 + 128*blockIdx.y + 4] value >= gridDim.x"],
    "top_k_init": ["[p24 + 4*blockIdx.y*p32] value >= gridDim.x"],
    "top_k_tidy": ["[p24 + 16*blockIdx.y + 4] value >= gridDim.x"],
    "every_thread_arrives": ["[p24] value >= blockDim.x*gridDim.x"],
    "rows_done": ["[p24 + 4*blockIdx.z] value == p32*gridDim.x"],
    "wrapping_epoch": ["[p24] value >= p32 + gridDim.x"],
    "count_down": ["[p24] value <= 0"],
    "repay_debt": ["[p24] value >= 0"],
    "wait_then_count": ["[p24 + 4*blockIdx.x] value >= blockIdx.z"],
    "split_k_serial": ["[p24 + 4*blockIdx.x] value == blockIdx.z"],
    "stream_k_fixup": ["[p24 + 4*blockIdx.y] value == gridDim.x - 1"],
    "scan_look_back": ["[p24 + 4*blockIdx.x - 4*threadIdx.x - 4] value != 0"],
    "cas_lock": [
        tuple(
            f"lock [p24 + {index}] value != 1"
            for index in ("128*(blockIdx.x & 1)", "(128*blockIdx.x & 128)", "4*(32*blockIdx.x & 32)")
        )
    ],
    "exchange_lock": ["lock [p24] value == 0"],
    "broadcast_lock": ["lock [p24] value == 0"],
    "ticket_lock": ["[p24 + 4] value == atomic(global[p24])"],
    "two_locks": [
        ("lock [p24 + 4*((blockIdx.x ^ -1) & 1)] value == 0", "lock [p24 + ((4*blockIdx.x & 4) ^ 4)] value == 0"),
        ("lock [p24 + 4*(blockIdx.x & 1)] value == 0", "lock [p24 + (4*blockIdx.x & 4)] value == 0"),
    ],
    "exchange_steps": ["[global[p24 + 8*p40] + 8*blockIdx.x*p44 + 8*threadIdx.x] value >= p48, unless p32"],
    "await_host": ["[p24] value > p40, unless p32"],
    "poll_until_deadline": ["[p24] value == 1, gives up"],
    "checked_then_meet": ["[p24] value >= gridDim.x"],
}
NO_WAIT = """warp_roles atomic_product sum_volatile sample_one_word find_terminator poll_some_times mix_wide steal_tiles
    steal_items stride_by_length hoisted_poll scatter"""
RACING = {"gemm_fused", "self_resetting", "layer_norm_wide", "top_k_init", "top_k_tidy"}
BUILDS = [(75, "-O3"), (89, "-O3"), (90, "-O3"), (120, "-O3"), (80, "-G"), (120, "-G")]


@cache
def analyse(path):
    """For each kernel, its waits in the tables' notation, and whether a race is flagged."""
    cubin = Cubin(path.read_bytes())
    library = Library(parse_listing(disassemble_cached(cubin, cubin.every_section).splitlines()))
    first = 0x160 if cubin.architecture < 90 else 0x210 if cubin.architecture < 100 else 0x380
    found = {}
    for section in (section for section in cubin.every_section if section.is_kernel):
        function = library.functions[section.name]
        function.architecture = cubin.architecture
        kernel = Kernel(Flow(function, library.find))
        sliced = Flow(function, library.find)
        blank_irrelevant(sliced)
        sliced = Kernel(sliced)
        for records in (spin_loop_records, race_records):
            assert list(records(sliced)) == list(records(kernel))
        assert may_spin(kernel.flow) or not kernel.spin_loops, f"the screen would hide {section.name}"
        waits = [
            _notation(record | call, first)
            for record in spin_loop_records(kernel)
            for call in ({}, *record["other_calls"])
        ]
        found[demangle(section.name).partition("(")[0]] = sorted(waits), any(race_records(kernel))
    return found


def _notation(record, first):
    assert record["resolved"], record
    address = record["address"]
    if record["space"] == "shared":  # from sm_90 on, the first KiB is the system's
        address = int(address, 0) % 1024
    text = f"{record['kind']} {record['space']}[{address}] {record['until']}".removeprefix("poll ").replace(
        "global[", "[", record["space"] == "global"
    )
    text = ", ".join([text, *filter(None, [record["timeout"]]), *(f"unless {flag}" for flag in record["abort_checks"])])
    text = re.sub(r"c\[0x0\]\[(0x\w+)\]", lambda found: f"p{int(found[1], 16) - first}", text)
    return re.sub(
        rf"@\+\d+|({first + 8}|{first + 8:#x})(?=\])", lambda found: "PARAMETERS + 8" if found[1] else "", text
    )


def assert_waits(found, answers):
    for name, (waits, _) in found.items():
        expected = [(wait,) if isinstance(wait, str) else wait for wait in answers.get(name, [])]
        assert len(waits) == len(expected), (name, waits)
        assert all(set(forms) & set(waits) for forms in expected), (name, waits)


@pytest.mark.parametrize(("sm", "optimisation"), BUILDS)
def test_waits_in_other_spellings(sm, optimisation):
    found = analyse(toolchain.cubin(toolchain.ROOT / "tests/sass/spellings.cu", sm, optimisation))
    assert set(SPELLINGS) < set(found)
    # From sm_100 on, the compiler merges this kernel's two loops into one, which docs/scan.md lists as a limit.
    merged = {"all_peers_each_turn"} if sm >= 100 and optimisation == "-O3" else set()
    assert_waits({name: found[name] for name in found.keys() - merged}, SPELLINGS)
    assert not [name for name, (_, races) in found.items() if races]


@pytest.mark.parametrize(("sm", "optimisation"), BUILDS)
def test_waits_and_races_in_the_staged_kernels(sm, optimisation):
    cases = {case.source_path.stem: name for name, case in stage.CASES.items()}
    found = {}
    for stem in ("kernels", "counters", "handoffs", "loops"):
        found |= analyse(stage.cubin(cases[stem], sm, optimisation))
    known = {*STAGED, *NO_WAIT.split()} - ({"pipeline"} if sm < 90 else set())
    assert_waits({name: found[name] for name in known}, STAGED)
    assert {name for name in known if found[name][1]} == RACING


@pytest.mark.parametrize(("sm", "optimisation"), BUILDS)
def test_only_unordered_resets_are_races(sm, optimisation):
    found = analyse(toolchain.cubin(toolchain.ROOT / "tests/sass/resets.cu", sm, optimisation))
    assert all(waits for waits, _ in found.values())
    assert {name for name, (_, races) in found.items() if races} == {name for name in found if name.startswith("racy_")}
