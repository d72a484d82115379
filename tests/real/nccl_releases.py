"""NCCL's releases: their machine code, and the sizes with which their host code lays out what a kernel reads.

The numbers up to 2.30 are `offsetof` in each release's own headers, and the later ones are read from the kernels'
prologues. The decoder's layouts are written apart from these, and a kernel runs only if these are right.
"""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

import toolchain
from stage.simulator.module import Module

from real.tools import cached, cuobjdump, pip_install, run

DEFAULT = "2.27.3"


@dataclass(frozen=True)
class Release:
    communicator_size: int = 96
    abort_flag_at: int = 48  # the pointer to the channels follows it
    buffer_sizes_at: int = 16
    channel_size: int = 368
    ring_index_at: int = 24  # the tree follows it
    connection_size: int = 152
    step_at: int = 104
    proxy_fifo_at: int = 96
    step_size_at: int | None = 72
    work: str = "batches"  # before 2.22, the name of the release whose ncclWorkElem it has
    buffers_at: int = 8  # in ncclDevWorkColl
    counts_at: int = 56


RELEASES = {
    "2.19.3": Release(64, 40, 8, 240, proxy_fifo_at=88, step_size_at=None, work="2.19"),
    "2.20.5": Release(
        80, 56, 16, 272, connection_size=144, step_at=96, proxy_fifo_at=88, step_size_at=None, work="2.20"
    ),
    "2.21.5": Release(80, 56, work="2.21"),
    "2.22.3": Release(64, counts_at=24),
    "2.23.4": Release(80, 56),
    "2.25.1": Release(80, 56, channel_size=352),
    "2.26.2": Release(96, 56),
    "2.27.3": Release(),
    "2.28.9": Release(),
    "2.29.7": Release(ring_index_at=32),
    "2.30.7": Release(ring_index_at=32, buffers_at=24, counts_at=80),
    "2.31.2": Release(ring_index_at=32, buffers_at=24, counts_at=80),
    "2.32.7": Release(ring_index_at=32, channel_size=400),
}


def cubin(version, sm):
    """The module with all the collectives. Only it is kept of the wheel."""

    def extract(folder):
        scratch = folder.parent / "wheel"
        pip_install(f"nvidia-nccl-cu12=={version}", scratch)
        cuobjdump("-xelf", f"sm_{sm}.cubin", scratch / "nvidia/nccl/lib/libnccl.so.2", cwd=scratch)
        max(scratch.glob("*.cubin"), key=lambda path: path.stat().st_size).rename(folder / "cubin")

    return cached("nccl", (version, sm), extract) / "cubin"


class LargeModule(Module):
    """Disassembles each function when a warp first enters it. All of NCCL's would take minutes."""

    def __init__(self, path, sm):
        usage = cached("usage", path.parent.name, lambda new: (new / "text").write_bytes(cuobjdump("-res-usage", path)))
        super().__init__(path.read_bytes(), (usage / "text").read_text(), device=0)
        self.sm = sm

    def instruction_at(self, pc):
        if pc not in self.code:
            self.disassemble(self.section_at(pc))
        return super().instruction_at(pc)

    def disassemble(self, function):
        code = self.contents(self.elf.get_section(function.section))

        def print_into(folder):
            (folder / "code").write_bytes(code)
            text = run(toolchain.COMPILER_BIN / "nvdisasm", "--binary", f"SM{self.sm}", folder / "code")
            (folder / "text").write_bytes(text)

        text = (cached("function", (self.sm, code), print_into) / "text").read_text()
        self.read_code(function, text)

    def find(self, pattern):
        return next(name for name in self.functions if re.search(pattern, name))

    @cached_property
    def function_table(self):
        """The addresses in ncclDevFuncTable."""
        symbol = self.elf.get_section_by_name(".symtab").get_symbol_by_name("ncclDevFuncTable")[0]
        data = self.contents(self.elf.get_section(symbol["st_shndx"]))[symbol["st_value"] :][: symbol["st_size"]]
        return memoryview(data).cast("Q").tolist()


@lru_cache(1)
def load(version, sm):
    return LargeModule(cubin(version, sm), sm)
