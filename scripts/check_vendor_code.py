"""Measures `hangscope scan` on vendor code, for docs/scan.md. The wheels are installed for the run.

    .venv/bin/python scripts/check_vendor_code.py [--keep FOLDER] [CHECK...]

It needs the compiler that scripts/install_toolchain.py installs, and no GPU. It exits with 1 if a check fails.
The check `whole` scans all of cuBLASLt, and runs only if it is named: it takes most of an hour of CPU time.
"""

import argparse
import json
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from hangscope._sass import nvdisasm
from hangscope._scan import fatbin
from hangscope._scan.images import images_in_file, reader
from hangscope._scan.model import Image

SOURCES = Path(__file__).resolve().parent / "vendor"
sys.path.insert(0, str(SOURCES.parent.parent / "tests"))
import toolchain  # noqa: E402

WHEELS = (
    "nvidia-cublas-cu12==12.4.5.8",
    "nvidia-nccl-cu12==2.32.7",
    "nvidia-nvshmem-cu12==3.3.20",
    "nvidia-cutlass==4.2.0.0",
    "triton==3.6.0",
)
CUBLAS, NCCL = "nvidia/cublas/lib/libcublasLt.so.12", "nvidia/nccl/lib/libnccl.so.2"
NVSHMEM = "nvidia/nvshmem/lib/libnvshmem_device.a"
ONE_IMAGE_IN = 25
MOST_COST = 1.5  # times nvdisasm's
TIMED_NVDISASM = """#!/bin/bash
LC_ALL=C TIMEFORMAT='%U %S'
{{ time {real} "$@" 2>&3; }} 3>&2 2>>{log}
"""
SYMMETRIC_KERNELS = [
    "AllGather_RailRing_LsaSTMC21",
    "AlltoAll_LL21",
    "RailA2A_LsaLD_avg_f8e4m321",
    "RSxLD_AGxST_sum_f3221",
]
NCCL_FUNCTIONS = [
    *(
        f"ncclDevFunc_AllReduce_Sum_f32_{shape}_{protocol}v"
        for shape in ("RING", "TREE")
        for protocol in ("LL", "LL128", "SIMPLE")
    ),
    *(f"ncclDevFunc_AllGather_{kind}v" for kind in ("RING_LL", "RING_LL128", "RING_SIMPLE", "PAT_SIMPLE")),
    *(
        f"ncclDevFunc_{name}_RING_{protocol}v"
        for name in ("Broadcast", "ReduceScatter_Sum_f32")
        for protocol in ("LL", "SIMPLE")
    ),
    "ncclDevFunc_Reduce_Sum_f32_RING_LL128v",
    "ncclDevFunc_Reduce_Sum_f32_RING_SIMPLEv",
    "ncclDevFunc_AllReduce_Sum_bf16_RING_SIMPLEv",
    "ncclDevFunc_AllReduce_Sum_f32_NVLS_SIMPLEv",
    "ncclDevFunc_SendRecvv",
    "ncclDevKernel_SendRecv24",
]
# For each family, parts of the names of the kernels that wait, by their source.
WAITING_KERNELS = {
    "cub": ["DeviceScanKernel", "DeviceSelectSweepKernel", "DeviceReduceByKeyKernel", "DeviceRadixSortOnesweepKernel"],
    "groups": [
        "grid_sync",
        "grid_arrive_then_wait",
        "tile_of_many_warps",
        "block_barrier",
        "device_barrier",
        "latch",
        "semaphore",
        "atomic_wait",
    ],
    "cutlass": ["6KernelI", "7Kernel2I", "13device_kernelI"],
    "triton": ["locked_sum", "counting_barrier", "volatile_flag", "pipelined_matmul"],
}


def scan(*words):
    return json.loads(subprocess.check_output([*toolchain.HANGSCOPE, "scan", "--json", *map(str, words)]))


def report(title, document, holds):
    loops = document["spin_loops"]
    kernels = {(loop["source"], loop["image"], loop["kernel"]) for loop in loops}
    resolved = sum(loop["resolved"] for loop in loops)
    reasons = Counter(reason for loop in loops for reason in loop["unresolved"])
    holds = holds and document["complete"] and not document["new_warnings"]
    print(
        f"{'ok' if holds else 'FAILED'}: {title}: "
        f"{len(loops)} waits in {len(kernels)} of {document['functions']} functions, "
        f"{resolved} resolved ({resolved / max(1, len(loops)):.0%}), {document['new_warnings']} warnings, "
        f"{len(document['skipped'])} skipped; unresolved: {dict(reasons)}",
        flush=True,
    )
    return holds


def knows_every_opcode(document):
    """A call is not followed where its target is a pointer; every other such reason is a gap in the opcode table."""
    reasons = {reason for loop in document["spin_loops"] for reason in loop["unresolved"]}
    return not any(reason.startswith("result of") for reason in reasons - {"result of CALL"})


def exactly_those_wait(document, names):
    kernels = {loop["kernel"] for loop in document["spin_loops"]}
    matches = [(name, kernel) for name in names for kernel in kernels if name in kernel]
    return {name for name, _ in matches} == set(names) and {kernel for _, kernel in matches} == kernels


def extract(library, wanted, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with reader(library) as read:
        for image in images_in_file(library, str(library), may_be_text=False):
            if isinstance(image, Image) and wanted(image):
                (folder / image.name).write_bytes(fatbin.unpack(read, image.entry))
                yield folder / image.name


def cublas(vendor, scratch):
    [cubin] = extract(vendor / CUBLAS, lambda image: image.name == "libcublasLt.so.1035.sm_80.cubin", scratch)
    document = scan(cubin)
    each = Counter(loop["kernel"] for loop in document["spin_loops"])
    return report(cubin.name, document, list(each.values()) == [4] * 22 and document["functions"] == 50)


def nccl(vendor, scratch):
    document = scan(vendor / NCCL, "--arch=sm_90", *(f"--kernel={name}" for name in NCCL_FUNCTIONS))
    return report("NCCL, sm_90", document, exactly_those_wait(document, NCCL_FUNCTIONS))


def symmetric(vendor, scratch):
    document = scan(vendor / NCCL, "--arch=sm_90", *(f"--kernel={name}" for name in SYMMETRIC_KERNELS))
    loops = document["spin_loops"]
    aborts = {(loop["kernel"], flag) for loop in loops for flag in loop["abort_checks"]}
    awaits_no_abort = bool(aborts) and aborts.isdisjoint((loop["kernel"], loop["address"]) for loop in loops)
    return report(
        "NCCL's symmetric kernels", document, exactly_those_wait(document, SYMMETRIC_KERNELS) and awaits_no_abort
    )


def nvshmem(vendor, scratch):
    document = scan(vendor / NVSHMEM, "--arch=sm_90")
    return report("NVSHMEM, sm_90", document, any(loop["kind"] == "lock" for loop in document["spin_loops"]))


def compiled(vendor, scratch):
    cutlass = ("-std=c++17", "--expt-relaxed-constexpr", "-DNDEBUG", f"-I{vendor}/cutlass_library/source/include")
    builds = [(family, sm, ()) for family in ("cub", "groups") for sm in ("80", "90", "120")]
    for family, sm, flags in [
        *builds,
        *(("cutlass", sm, (f"-DSM={sm.rstrip('a')}", *cutlass)) for sm in ("80", "90a", "100a")),
    ]:
        (scratch / family).mkdir(exist_ok=True)
        shutil.copy(toolchain.cubin(SOURCES / f"{family}.cu", sm, *flags), scratch / family / f"{sm}.cubin")
    environment = os.environ | {"PYTHONPATH": str(vendor), "TRITON_CACHE_DIR": str(scratch / "triton")}
    subprocess.run([sys.executable, SOURCES / "triton_kernels.py"], env=environment, check=True)
    documents = {family: scan(scratch / family) for family in WAITING_KERNELS}
    results = [
        report(name, found, exactly_those_wait(found, WAITING_KERNELS[name]) and knows_every_opcode(found))
        for name, found in documents.items()
    ]
    return all(results)


def children_cpu_seconds():
    """CPU time, which a busy machine disturbs less than it does the clock."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def is_supported(image):
    return image.entry.architecture >= nvdisasm.OLDEST_ARCHITECTURE


def disassembler_seconds(cubins):
    start = children_cpu_seconds()
    for cubin in cubins:
        subprocess.run([nvdisasm.executable(), "-c", cubin], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return children_cpu_seconds() - start


def resident_bytes(pid):
    """Of a process and all below it."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return pages * resource.getpagesize() + sum(map(resident_bytes, children))


def measured_scan(path, scratch):
    """The document and the CPU time. A wrapper notes nvdisasm's part of that."""
    wrapper, log, output = scratch / "nvdisasm", scratch / "nvdisasm.log", scratch / "scan.json"
    wrapper.write_text(TIMED_NVDISASM.format(real=shlex.quote(nvdisasm.executable()), log=shlex.quote(str(log))))
    wrapper.chmod(0o700)
    log.write_text("")
    start, peak = children_cpu_seconds(), 0
    command = [*toolchain.HANGSCOPE, "scan", "--json", "--jobs=2", path]
    environment = os.environ | {"HANGSCOPE_NVDISASM": str(wrapper)}
    with output.open("w") as file, subprocess.Popen(command, stdout=file, env=environment) as child:
        while child.poll() is None:
            peak = max(peak, resident_bytes(child.pid))
            time.sleep(0.5)
    seconds, within = children_cpu_seconds() - start, sum(map(float, log.read_text().split()))
    print(f"scan: {seconds - within:.0f} s in Python, {within:.0f} s in nvdisasm, {peak / 1e9:.2f} GB in all at most")
    return json.loads(output.read_text()), seconds


def compare_cost(path, cubins, scratch):
    document, seconds = measured_scan(path, scratch)
    alone = disassembler_seconds(cubins)
    print(f"nvdisasm alone {alone:.0f} s, scan {seconds:.0f} s of CPU time: {seconds / alone:.2f} times")
    return document, seconds / alone


def speed(vendor, scratch):
    library = vendor / CUBLAS
    images = images_in_file(library, str(library), may_be_text=False)
    by_size = sorted(filter(is_supported, images), key=lambda image: image.entry.size)
    cubins = list(extract(library, set(by_size[ONE_IMAGE_IN // 2 :: ONE_IMAGE_IN]).__contains__, scratch / "speed"))
    document, _ = compare_cost(scratch / "speed", cubins, scratch)
    return report("a sample of libcublasLt.so.12", document, bool(document["spin_loops"]))


def whole(vendor, scratch):
    library = vendor / CUBLAS
    document, ratio = compare_cost(library, extract(library, is_supported, scratch / "whole"), scratch)
    unexpected = [item for item in document["skipped"] if "older than" not in item["reason"]]
    document |= {"skipped": unexpected, "complete": not unexpected}
    return report("libcublasLt.so.12, from sm_75 on", document, ratio <= MOST_COST)


def main():
    checks = {check.__name__: check for check in (cublas, nccl, symmetric, nvshmem, compiled, speed, whole)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{', '.join(checks)}; default: all but whole")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="install the wheels here, or reuse those that are")
    arguments = parser.parse_args()
    if not set(arguments.checks) <= set(checks):
        parser.error(f"the checks are {', '.join(checks)}")
    with tempfile.TemporaryDirectory() as scratch:
        vendor = (arguments.keep or Path(scratch, "wheels")).resolve()
        if not (vendor / CUBLAS).exists():
            subprocess.run(
                [sys.executable, "-m", "pip", "install", "--no-deps", "--target", vendor, *WHEELS], check=True
            )
        results = [checks[name](vendor, Path(scratch)) for name in arguments.checks or list(checks)[:-1]]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
