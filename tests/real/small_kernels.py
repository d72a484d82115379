"""Runs a few lines of CUDA that isolate one trait of library code."""

import toolchain
from stage.build import load
from stage.gpus import GPUS
from stage.simulator.machine import Machine

from real.running import run_until_hung, write_core
from real.tools import KERNELS


def small_kernel(source, sm, launch, memory, cause, truth, path):
    module = load(toolchain.cubin(KERNELS / source, sm), 0)
    machine = Machine(GPUS[sm], [module], [launch], memory | module.data, patience=5)
    run_until_hung(machine)
    write_core(machine, path)
    return {"causes": [cause], "healthy": False, "truth": truth}
