"""The objects behind `Dump.kernels`, against the simulator's answers and against real cuda-gdb."""

import re
import struct
import subprocess

import pytest
import stage
from bundle.captures import attached
from diagnosis import document_of, staged
from toolchain import ROOT, cuda_gdb

from hangscope import HangscopeError
from hangscope._inspect.kernel import kernels_of
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import GLOBAL, Snapshot
from hangscope.inspection import NotCaptured

REAL_CORE = ROOT / "sample_dumps" / "captured" / "host-flag.pipe.nvcudmp.xz"


def kernel_of(snapshot):
    return kernels_of([("capture", snapshot)])[0]


@pytest.mark.parametrize(("case", "sm"), [("partly-lost", 89), ("partly-lost", 120), ("shared-flag-unset", 90)])
def test_the_polled_words_read_as_the_simulator_left_them(case, sm):
    kernel, answer = kernel_of(staged(case, sm)), stage.answer(case, sm)
    assert {tuple(cta) for cta in answer["ctas"]} <= {block.index for block in kernel.blocks} and answer["waits"]
    for wait in answer["waits"]:
        memory = kernel.global_memory if wait["space"] == "global" else kernel.block(*wait["cta"]).shared
        assert memory.read(int(wait["address"], 16)) == wait["observed"]


def test_registers_stack_code_and_memory_are_those_that_cuda_gdb_shows():
    path = stage.core("atomic-ref-wiped", 90, "-G")
    kernel = kernel_of(open_snapshot(path))
    thread = kernel.blocks[-1].threads[0]
    pointer, start = thread.register("R1"), kernel.parameters_start
    commands = [
        f"target cudacore {path}",
        "cuda block ({},{},{}) thread ({},{},{})".format(*thread.block.index, *thread.index),
        "info registers",
        "backtrace",
        "x/i $pc",
        f"print *(@local unsigned *){pointer}@4",
        f"print *(@parameter unsigned *){start}@4",
    ]
    words = [word for command in commands for word in ("-ex", command)]
    said = subprocess.run([cuda_gdb(), "-nx", "-batch", *words], capture_output=True, text=True, timeout=120).stdout
    registers = {name: int(value, 16) for name, value in re.findall(r"^(R\d+) +(0x\w+)", said, re.MULTILINE)}
    assert len(registers) > 16 and registers == {name: thread.register(name) for name in registers}
    pc, instruction = re.search(r"^=> (0x\w+) .*>:\s+(.*)", said, re.MULTILINE).groups()
    assert (int(pc, 16), instruction.split()[0]) == (thread.location.pc, thread.location.instruction.split()[0])
    callers = [int(at, 16) for at in re.findall(r"^#[1-9]\d* +(0x\w+)", said, re.MULTILINE)]
    stack = thread.stack()
    assert callers and [frame.pc + 16 for frame in stack[1:]] == callers and stack[-1].function == kernel.name
    local, parameters = (list(map(int, row.split(","))) for row in re.findall(r"^\$\d = \{(.*)\}", said, re.MULTILINE))
    assert thread.local.read_array(pointer, "uint32", 4) == local
    assert kernel.parameters.read_array(start, "uint32", 4) == parameters
    name = stack[0].function.partition("(")[0]
    assert kernel.address_of(stack[0].offset, name) == stack[0].pc


def test_the_real_h100_core_shows_its_spin_loop():
    kernel = kernel_of(open_snapshot(REAL_CORE))
    spinning, waiting = kernel.block(1).warps[0].groups
    assert (spinning.lanes, waiting.lanes) == ((0,), tuple(range(1, 32)))
    (branch,) = (line for line in kernel.disassemble(spinning.location.pc, 2) if line.target is not None)
    assert kernel.disassemble(kernel.address_of(branch.target), 0)[0].instruction.startswith("LDG.E.STRONG.SYS")
    assert spinning.location.source[0].endswith("hangs.cu:89")


@pytest.mark.parametrize(
    ("type", "data", "value"),
    [
        ("int8", b"\xff", -1),
        ("uint16", b"\x01\xff", 0xFF01),
        ("int64", struct.pack("<q", -(2**40)), -(2**40)),
        ("float16", b"\x00\x3e", 1.5),
        ("bfloat16", b"\x20\xc0", -2.5),
        ("float32", b"\0\0\x80\x7f", float("inf")),
        ("float64", struct.pack("<d", 0.1), 0.1),
    ],
)
def test_memory_is_read_as_the_given_type_and_no_further(type, data, value):
    snapshot = attached("tensorrt")
    snapshot.record(GLOBAL, 0x1000, data)
    memory = kernel_of(snapshot).global_memory
    assert memory.read_array(0x1000 - len(data), type, 3) == [None, value, None]
    with pytest.raises(NotCaptured):
        memory.read(0x1001, type)


@pytest.mark.parametrize(
    ("case", "sm", "pending_arrivals", "pending_bytes"),
    [("idle-producer", 90, 1, 0), ("bytes-owed", 120, 0, 256), ("mbarrier-warp-left", 80, 32, None)],
)
def test_an_mbarrier_says_what_it_lacks(case, sm, pending_arrivals, pending_bytes):
    wait = stage.answer(case, sm)["waits"][0]
    state = kernel_of(staged(case, sm)).block(*wait["cta"]).mbarrier(int(wait["address"], 16) & ~7)
    assert (state.pending_arrivals, state.pending_bytes, state.is_plausible) == (pending_arrivals, pending_bytes, True)


def test_what_is_absent_is_told_from_what_cannot_exist():
    kernel = kernel_of(staged("tensorrt-no-memory"))
    block = kernel.blocks[0]
    for absent in (
        lambda: kernel.block(0, 0, 0),
        lambda: kernel.global_memory.read(block.thread(0).register("R2.64")),
        lambda: block.thread(0).register("R250"),
        lambda: kernel.disassemble(0x10),
        lambda: kernel.address_of(0, "no_such_function"),
        lambda: kernels_of([("failed", Snapshot("attach", gpu_state="unknown"))]),
    ):
        with pytest.raises(NotCaptured):
            absent()
    for wrong in (
        lambda: kernel.block(1),
        lambda: block.thread(256),
        lambda: block.thread(0, 1),
        lambda: block.thread(0).register("P0.64"),
        lambda: block.mbarrier(4),
        lambda: block.shared.read(0, "int"),
        lambda: block.shared.read_array(0, "int8", 2**40),
        lambda: kernel.disassemble(kernel.entry + 4),
    ):
        with pytest.raises(HangscopeError) as raised:
            wrong()
        assert not isinstance(raised.value, NotCaptured)
    assert kernels_of([("idle", Snapshot("attach"))]) == []


def test_callers_that_were_not_captured_are_not_shown_as_none():
    snapshot = staged("atomic-ref-wiped", 90, "-G")
    snapshot.source = None
    with pytest.raises(NotCaptured):
        kernel_of(snapshot).blocks[-1].threads[0].stack()


def test_looking_around_does_not_change_the_report():
    untouched, touched = staged("tensorrt"), staged("tensorrt")
    assert kernel_of(touched).blocks[0].shared.read_array(2**20, "int32", 2) == [None, None]
    assert document_of(touched) == document_of(untouched)
