"""What no real launch can be. The analysis relies on these, so every source of a Snapshot applies them."""

from hangscope._snapshot.model import WARP_SIZE, Grid, volume

MAX_WARPS = 200_000  # sixteen of the largest GPUs hold 152,000
_MAX_THREADS_IN_A_CTA = 1024
_MAX_CTAS_IN_A_CLUSTER = 64


def launch_problem(grid: Grid) -> str | None:
    if min(*grid.size, *grid.block) < 1 or max(grid.size) >= 2**31 or volume(grid.block) > _MAX_THREADS_IN_A_CTA:
        return f"no launch can have a grid of {grid.size} and a block of {grid.block}"
    if grid.cluster and (min(grid.cluster) < 1 or volume(grid.cluster) > _MAX_CTAS_IN_A_CLUSTER):
        return f"no launch can have a cluster of {grid.cluster}"
    threads = volume(grid.block)
    for cta in grid.ctas:
        if not all(0 <= at < size for at, size in zip(cta.index, grid.size, strict=True)):
            return f"CTA {cta.index} lies outside its grid of {grid.size}"
        for group in cta.groups:
            if (
                group.warp < 0
                or not 0 < group.lanes < 2**WARP_SIZE
                or group.warp * WARP_SIZE + group.lanes.bit_length() > threads
            ):
                return f"a thread of CTA {cta.index} lies outside its block of {grid.block}"
    if len({cta.index for cta in grid.ctas}) < len(grid.ctas):
        return "a CTA is listed twice"
    return None
