"""Runs a few lines of CUDA around a library's own synchronisation, or that isolate one trait of library code."""

from dataclasses import dataclass, field

import toolchain
from stage.build import load
from stage.case import Launch
from stage.gpus import GPUS
from stage.simulator.machine import Machine

from real.running import assert_no_fault, run_until_hung, write_core
from real.tools import KERNELS, install

CUTLASS = "nvidia-cutlass==4.2.0.0"


@dataclass(frozen=True)
class Program:
    source: str
    sm: int
    launch: Launch
    memory: dict = field(default_factory=dict)

    def compile(self):
        if not self.source.startswith("cutlass"):
            return toolchain.cubin(KERNELS / self.source, self.sm)
        headers = install(CUTLASS) / "cutlass_library/source/include"
        flags = f"-I{headers}", "--expt-relaxed-constexpr", "-DNDEBUG", "-lineinfo", "-w"
        return toolchain.cubin(KERNELS / self.source, f"{self.sm}a", *flags)

    def machine(self):
        module = load(self.compile(), 0)
        return Machine(GPUS[self.sm], [module], [self.launch], self.memory | module.data, patience=10)


def hung(program, cause, truth, path):
    machine = program.machine()
    run_until_hung(machine)
    write_core(machine, path)
    return {"causes": [cause], "healthy": False, "truth": truth}


def healthy(program, rounds, path):
    machine = program.machine()
    assert not machine.run(rounds=rounds), "the kernel ended before the core was written"
    write_core(machine, path)
    assert machine.run()
    assert_no_fault(machine)
    assert not machine.ctas, "the kernel is not healthy"
    return {"causes": [], "healthy": True, "truth": "The kernel is at work, and finishes when left to run."}
