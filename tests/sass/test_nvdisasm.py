"""Leaving out nvdisasm's dataflow pass loses nothing."""

from pathlib import Path

import toolchain

from hangscope._sass.cubin import Cubin
from hangscope._sass.nvdisasm import disassemble

HERE = Path(__file__).parent


def test_code_without_remarks_reads_the_same_with_the_pass(monkeypatch):
    cubin = Cubin(toolchain.cubin(HERE / "resets.cu", 120).read_bytes())
    assert not any(map(cubin.is_annotated, cubin.every_section))
    without = disassemble(cubin, cubin.every_section)
    monkeypatch.setattr(cubin, "is_annotated", lambda section: True)
    assert disassemble(cubin, cubin.every_section) == without


def test_a_jump_table_keeps_its_targets():
    cubin = Cubin(toolchain.cubin(HERE.parent / "real/kernels/jump_table.cu", 100).read_bytes())
    assert "BRANCH_TARGETS" in disassemble(cubin, cubin.every_section)
