"""Fills a Snapshot from a cuda-gdb that has stopped GPUs before it, live or in a core."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from hangscope._errors import HangscopeError
from hangscope._live.debugger.code import CodeFinder
from hangscope._live.debugger.exceptions import read_exceptions
from hangscope._live.debugger.positions import read_positions
from hangscope._live.debugger.replies import evaluate, parse_dim3
from hangscope._live.debugger.session import Session
from hangscope._live.debugger.source import DebuggerSource
from hangscope._snapshot.checks import launch_problem
from hangscope._snapshot.model import Device, Grid, Snapshot, Space, Thread

_MAX_SHARED_WORDS = 2**17


def collect(session: Session, snapshot: Snapshot, host_memory: Sequence[range] = ()) -> None:
    """Everything but registers and memory, which `snapshot.source` then reads. The most needed comes first."""
    devices, kernels = session.ask_all(["-cuda-info-devices", "-cuda-info-kernels"])
    if not devices.rows("current") or not kernels.ok:
        raise HangscopeError(f"cuda-gdb listed no GPU ({devices.field('msg') or kernels.field('msg') or 'no error'})")
    snapshot.devices = [_device(row) for row in devices.rows("current")]
    snapshot.source = source = DebuggerSource(session, snapshot, host_memory)
    rows = sorted(kernels.rows("current"), key=lambda row: int(row["kernel"]))
    source.kernels, snapshot.grids = [int(row["kernel"]) for row in rows], [_grid(row) for row in rows]
    snapshot.gpu_state = "captured"
    for row, grid in zip(rows, list(snapshot.grids), strict=True):
        read_positions(session, int(row["kernel"]), grid)
        if problem := launch_problem(grid):
            grid.ctas, grid.complete = [], False
            snapshot.warn(f"cuda-gdb's list of the threads of {grid.name} makes no sense: {problem}.")
        elif not grid.complete:
            snapshot.warn(f"cuda-gdb did not list every thread of {grid.name}.")
        elif not grid.ctas:
            snapshot.warn(f"cuda-gdb lists {grid.name} as {row['status'].lower()}, with no CTA on the GPU.")
            if row["status"].startswith("Active"):  # it may have been preempted
                grid.complete = False
            else:
                source.kernels.remove(int(row["kernel"]))
                snapshot.grids.remove(grid)
    finder = CodeFinder(session, snapshot, source)
    occupied = [number for number, grid in enumerate(snapshot.grids) if grid.ctas]
    for number in occupied:
        finder.describe(number)
    snapshot.loaded_modules = finder.count_modules()
    announced = "CUDA Exception" in "".join(session.messages)
    for number in occupied:
        _read_resources(snapshot.grids[number], number, source)
        read_exceptions(snapshot, source, number, announced=announced)


def _device(row: dict[str, str]) -> Device:
    architecture = re.search(r"\d+", row["sm_type"])
    return Device(
        index=int(row["device"]),
        name=row["name"],
        chip=row["description"],
        architecture=int(architecture[0]) if architecture else None,
        sm_count=int(row["num_sms"]),
        warps_per_sm=int(row["num_warps"]),
        pci=row["pci_bus"].partition(".")[0],
    )


def _grid(row: dict[str, str]) -> Grid:
    name = re.sub(r"\((?:,args=.*|[^()]*\))$", "", row.get("invocation", ""), flags=re.DOTALL)
    size, block = parse_dim3(row["gridDim"]), parse_dim3(row["blockDim"])
    number = int(row["grid"]) % 2**64  # negative for a launch from the device
    grid = Grid(number, int(row["device"]), name or f"kernel {row['kernel']}", size, block, complete=False)
    if problem := launch_problem(grid):
        raise HangscopeError(f"cuda-gdb's list of kernels makes no sense: {problem}")
    return grid


def _read_resources(grid: Grid, number: int, source: DebuggerSource) -> None:
    cta = grid.ctas[0]
    replies = source.ask_in(Thread(number, cta.index, cta.groups[0].first_thread), evaluate("clusterDim"))
    found = re.fullmatch(r"\{x = (\d+), y = (\d+), z = (\d+)\}", replies[0].field("value") or "") if replies else None
    grid.cluster = parse_dim3(found[0]) if found else None
    if launch_problem(grid):  # all zeros, for a launch without clusters
        grid.cluster = None

    # No command gives the size of shared memory, but reads fail beyond it.
    def is_beyond(word: int) -> bool:
        return source.read_exactly(Space("shared", number, cta=cta.index), 4 * word, 4) is None

    if not is_beyond(0) and is_beyond(_MAX_SHARED_WORDS):
        words = bisect_left(range(_MAX_SHARED_WORDS), True, key=is_beyond)
        grid.shared_bytes = None if is_beyond(0) else 4 * words  # unless cuda-gdb stopped answering meanwhile
