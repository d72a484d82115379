"""Captures of the kernels in diagnose/repeats.cu, a few rounds into their run."""

from pathlib import Path

import toolchain
from stage.build import load
from stage.case import Launch, pack
from stage.core_writer import CoreWriter
from stage.gpus import GPUS
from stage.simulator.machine import Machine

from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import GLOBAL, Cta

SOURCE = Path(__file__).parent / "diagnose" / "repeats.cu"
STATE, IN, OUT = 0x7F9C7C000000, 0x7F9C7D000000, 0x7F9C7E000000


def captured(path, kernel, grid, block, *parameters, state=b"", rounds=12, sm=90):
    """`state` is what the buffer at STATE starts with. IN holds twos."""
    memory = {STATE: state.ljust(8192, b"\0"), IN: pack(*[2] * 256), OUT: bytes(8192)}
    launch = Launch(kernel, grid, block, pack(*parameters))
    machine = Machine(GPUS[sm], [load(toolchain.cubin(SOURCE, str(sm)), 0)], [launch], memory, patience=rounds)
    machine.run(rounds=rounds)
    assert machine.ctas, "the kernel ran to its end"
    path.write_bytes(CoreWriter(machine, has_memory=True).write())
    return open_snapshot(path)


def filled_with_copies(snapshot, ctas):
    """Makes the grid larger, with each new CTA standing as the first does. STATE grows to a zero for each thread."""
    grid = snapshot.grids[0]
    grid.size = (ctas, 1, 1)
    grid.ctas = [Cta((x, 0, 0), x % snapshot.devices[0].sm_count, grid.ctas[0].groups) for x in range(ctas)]
    snapshot.record(GLOBAL, STATE, bytes(4 * ctas * grid.block[0]))
    return snapshot
