"""What the report says of a real pipeline's mbarriers."""

import pytest
import toolchain
from diagnosis import findings_of
from stage.build import load
from stage.case import Launch, pack
from stage.gpus import GPUS
from stage.simulator.machine import Machine

from hangscope._read.files import open_snapshot
from real.cases import CASES, OUTPUT
from real.running import run_until_hung, write_core
from real.tools import KERNELS


def test_the_table_leads_with_the_head_of_the_chain(tmp_path):
    CASES["triton-specialised-short-copy"](tmp_path / "core")
    head, downstream = findings_of(open_snapshot(tmp_path / "core.nvcudmp"))[0]["table"]["rows"]
    assert (head[3], head[5]) == ("8,192", "a copy") and head[4].startswith("warp 6")
    assert head[4].endswith("matmul.py:17")  # the wait's retries are given a line past the end of the file
    assert downstream[5] == "warp 6 (stuck)" and downstream[0] < head[0]


def roles(kernel, *arguments):
    module = load(toolchain.cubin(KERNELS / "roles.cu", "90a", "-lineinfo"), 0)
    launch = Launch(kernel, 1, 256, pack(OUTPUT, *arguments))
    return Machine(GPUS[90], [module], [launch], {OUTPUT: bytearray(1024)}, patience=10)


def findings_in(machine, folder):
    write_core(machine, folder / "core")
    return findings_of(open_snapshot(folder / "core.nvcudmp"))


def test_on_a_cycle_the_barrier_with_a_wrong_count_leads_and_no_launcher_is_named(tmp_path):
    machine = roles("launched_from_a_header", 256)
    run_until_hung(machine)
    head, downstream = findings_in(machine, tmp_path)[0]["table"]["rows"]
    assert head[2:5] == ["128", "0", "lane 0 of warp 0 at roles.cu:24"]
    assert downstream[2:5] == ["1", "0", "warps 4-7 at roles.cu:29"] and downstream[0] < head[0]


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_request_for_registers_stalls_wherever_in_its_loop_the_warps_stand(is_granted, tmp_path):
    machine = roles("ask_for_registers")
    machine.refused = "setmaxnreg"
    run_until_hung(machine)
    warps = machine.ctas[0].warps
    for warp, opcode in zip(warps, ["WARPSYNC", "BRA", "USETMAXREG", "PLOP3"], strict=False):  # the last that each ran
        assert any(warp.step() and warp.module.instruction_at(warp.pc).opcode == opcode for _ in range(10))
    if is_granted:
        machine.refused = None
        warps[0].step()
    causes = [finding["cause"] for finding in findings_in(machine, tmp_path)]
    assert causes == ([] if is_granted else ["allocation-stall"])
