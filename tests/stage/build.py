"""Compiles, simulates and writes a case, once for each state of the stager's sources."""

import dataclasses
import fcntl
import hashlib
import json
import os
import subprocess
from functools import cache
from pathlib import Path

import toolchain

from stage.answers import read_answer
from stage.case import KERNELS
from stage.cases import CASES, DEFINED_IN
from stage.core_writer import CoreWriter
from stage.gpus import GPUS
from stage.simulator.machine import Machine
from stage.simulator.module import Module

BUILT = toolchain.TOOLCHAIN / "built"
# The other architectures have no line information, like vendor kernels.
WITH_LINE_INFORMATION = (80, 90)


def digest(paths):
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


@cache
def cache_folder(name):
    """Named after all that a case's core depends on, so that a change to other cases leaves it in place."""
    stager = Path(__file__).parent
    shared = [*stager.glob("*.py"), *stager.glob("simulator/*.py"), *KERNELS.glob("*.cuh")]
    return BUILT / f"stage-{digest([*shared, DEFINED_IN[name], CASES[name].source_path])}"


def cached(path, produce):
    """Writes what `produce` returns, unless this or another process has already done so."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                partial = Path(f"{path}.partial")
                partial.write_bytes(produce())
                partial.rename(path)
    return path


def cubin(name, sm, opt="-O3"):
    """The compiled module of a case."""
    case = CASES[name]
    flags = ["-G"] if opt == "-G" else ["-lineinfo"] if sm in WITH_LINE_INFORMATION else []
    # The compiler's cache sees the flags and the one source file, so the headers go in as a flag.
    return toolchain.cubin(
        case.source_path, f"{sm}{case.architecture_suffix}", *flags, f"-DHEADERS=0x{digest(KERNELS.glob('*.cuh'))}"
    )


@cache
def load(path, device):
    command = [toolchain.COMPILER_BIN / "cuobjdump", "-sass", "-res-usage", path]
    environment = os.environ | {"NVDISASM_PATH": str(toolchain.COMPILER_BIN)}
    listing = cached(Path(f"{path}.sass"), lambda: subprocess.check_output(command, env=environment))
    return Module(path.read_bytes(), listing.read_text(), device)


def launch(case, sm, opt):
    """Returns the machine before any CTA has started."""
    gpu = dataclasses.replace(GPUS[sm], sms=case.sms or GPUS[sm].sms)
    devices = range(1 + max(launch.device for launch in case.launches))
    modules = [load(cubin(case.name, sm, opt), device) for device in devices]
    # One round of a -G loop can take hundreds of instructions.
    return Machine(gpu, modules, case.launches, case.allocations(), patience=30 if opt == "-G" else 5)


def simulate(name, sm, opt="-O3"):
    """Returns the machine as it stands when the core is written."""
    machine = launch(CASES[name], sm, opt)
    CASES[name].schedule(machine)
    assert machine.ctas, f"{name} on sm_{sm} {opt} ran to its end"
    return machine


def file_name(name, sm, opt):
    return f"{name}.sm_{sm}{'.debug' * (opt == '-G')}.nvcudmp"


def core(name, sm, opt="-O3"):
    """The path of a staged core, built if need be. It is shared, so copy it before changing it."""
    if opt not in ("-O3", "-G"):
        raise ValueError(f"opt is {opt!r}, and must be '-O3' or '-G'")
    path = cache_folder(name) / file_name(name, sm, opt)

    def produce():
        machine = simulate(name, sm, opt)
        data = CoreWriter(machine, CASES[name].has_memory).write()
        path.with_suffix(".json").write_text(json.dumps(read_answer(CASES[name], machine)))
        return data

    return cached(path, produce)


def answer(name, sm, opt="-O3"):
    return json.loads(core(name, sm, opt).with_suffix(".json").read_text())


def variants(*collections):
    """Every (case name, sm, "-O3" or "-G") of these collections, or of "base", but for those built on request."""
    cases = [case for case in CASES.values() if case.collection in (collections or ["base"]) and not case.on_request]
    return [(case.name, *build) for case in cases for build in case.builds]
