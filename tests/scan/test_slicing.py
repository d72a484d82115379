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
