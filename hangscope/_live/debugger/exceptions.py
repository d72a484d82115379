"""Which lanes have faulted. cuda-gdb tells one warp at a time, so without a fault only a sample is checked."""

import re
from collections import defaultdict

from hangscope._live.debugger.replies import evaluate, parse_dim3
from hangscope._live.debugger.source import DebuggerSource
from hangscope._snapshot.model import WARP_SIZE, Cta, LaneGroup, Snapshot, Thread, flatten

_SAMPLED_WARPS, _MAX_WARPS = 32, 512


def read_exceptions(snapshot: Snapshot, source: DebuggerSource, number: int, *, announced: bool) -> None:
    at_pc: dict[int, list[tuple[Cta, int]]] = defaultdict(list)
    for cta in snapshot.grids[number].ctas:
        for group in cta.groups:
            at_pc[group.pc].append((cta, group.warp))
    rarest_first = sorted(at_pc.values(), key=len)
    sample = [warps[0] for warps in rarest_first[:_SAMPLED_WARPS]]
    faults: dict[tuple[object, int], bool] = {}
    for position, (cta, warp) in enumerate(sample + [each for warps in rarest_first for each in warps]):
        if position >= len(sample) and not (announced or any(faults.values())):
            return
        if len(faults) == _MAX_WARPS:
            return snapshot.warn(f"Only {_MAX_WARPS} warps of a kernel were checked for exceptions.")
        if (cta.index, warp) not in faults:
            faults[cta.index, warp] = _read_warp(snapshot, source, number, cta, warp)


def _read_warp(snapshot: Snapshot, source: DebuggerSource, number: int, cta: Cta, warp: int) -> bool:
    groups = [group for group in cta.groups if group.warp == warp]
    thread = Thread(number, cta.index, groups[0].first_thread)
    replies = source.ask_in(thread, "-cuda-info-lanes", evaluate("$errorpc"))
    if not replies:
        return False
    faulted: dict[str, int] = defaultdict(int)
    for row in replies[0].rows("current"):
        if row.get("exception", "None") not in ("None", "n/a", ""):
            lane = flatten(parse_dim3(row["threadIdx"]), snapshot.grids[number].block) % WARP_SIZE
            faulted[row["exception"]] |= 1 << lane
    address = re.search(r"0x[0-9a-f]+", replies[1].field("value") or "")
    error_pc = int(address[0], 16) or None if address else None
    for name, lanes in faulted.items():
        for group in groups:
            if lanes & group.lanes == group.lanes:
                group.exception, group.error_pc = name, error_pc
            elif lanes & group.lanes:
                cta.groups.append(LaneGroup(warp, lanes & group.lanes, group.pc, name, error_pc))
                group.lanes &= ~lanes
    return bool(faulted)
