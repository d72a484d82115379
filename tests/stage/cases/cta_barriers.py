"""Named barriers, warp syncs and flags within a CTA."""

from functools import partial

from stage.case import BATCH, SLOW, SYNC, Case, Launch, builds, pack
from stage.schedules import late_warps

case = partial(Case, source="cta_barriers.cu")
PING_PONG = Launch("ping_pong", 3, 64, pack(*BATCH))
SHARED_FLAG = Launch("shared_flag", 3, 64, pack(*BATCH))
WHOLE_WARP = 0xFFFFFFFF

CASES = [
    case(
        "arrived-twice",
        "The math warps arrived twice and left; the IO warps are parked at BAR.SYNC 1, 384",
        "barrier-mismatch",
        launches=Launch("math_and_io", 2, 384, pack(*BATCH, 2, 1)),
        builds=builds("80 90 120"),
        schedule=late_warps(lambda warp: warp.number >= 8),
        report="flashinfer-ai/flashinfer#4732",
    ),
    case(
        "math-still-working",
        "The IO warps are parked, and the math warps have yet to arrive",
        None,
        launches=Launch("math_and_io", 1, 384, pack(*BATCH, 1, 1)),
        builds=builds("80 90 120"),
        lengths={0: SLOW},
        twin_of="arrived-twice",
    ),
    case(
        "arrivals-already-made",
        "The math warps arrived and left, and the IO warps are still on their way",
        None,
        launches=Launch("math_and_io", 1, 384, pack(*BATCH, 1, SLOW)),
        builds=builds("75 100"),
        twin_of="arrived-twice",
    ),
    case(
        "count-too-large",
        "A barrier whose count, in a register, is 128 in a CTA of 96 threads",
        "barrier-mismatch",
        launches=Launch("counted_barrier", 2, 96, pack(*BATCH, 5, 128, 1)),
        builds=builds("75 86 120", debug="90"),
    ),
    case(
        "count-fits",
        "A barrier whose count is in a register, with the last warp still working",
        None,
        launches=Launch("counted_barrier", 2, 96, pack(*BATCH, 5, 96, SLOW)),
        builds=builds("86 120", debug="90"),
        twin_of="count-too-large",
    ),
    case(
        "forgotten-arrive",
        "A consumer skips its BAR.ARV, and then waits at another barrier",
        "barrier-mismatch",
        launches=PING_PONG,
        builds=builds("80 100", debug="75"),
        lengths={1: 0},
    ),
    case(
        "consumer-busy",
        "The producer waits at a named barrier for a consumer that is still working",
        None,
        launches=PING_PONG,
        builds=builds("80 100", debug="75"),
        lengths={1: SLOW},
        twin_of="forgotten-arrive",
    ),
    case(
        "half-warp-shuffle",
        "Half of a warp is at a shuffle's warp sync, and half at __syncthreads()'s",
        "warp-divergence",
        launches=Launch("split_warp", 3, 32, pack(*BATCH)),
        builds=builds("80 90 120"),
        lengths={2: 0},
        report="numba/numba#9770",
    ),
    case(
        "shuffle-against-ballot",
        "Two halves of a warp name all lanes, one in a shuffle and one in a ballot",
        "warp-divergence",
        launches=Launch("two_warp_syncs", 2, 64, pack(*BATCH, WHOLE_WARP, WHOLE_WARP)),
        builds=builds("75 86 100", debug="75 90"),
    ),
    case(
        "halves-apart",
        "Each half of a warp names only itself, and one half is still working",
        None,
        launches=Launch("two_warp_syncs", 2, 64, pack(*BATCH, 0xFFFF, 0xFFFF0000)),
        builds=builds("75 86 100", debug="90"),
        lengths={0: SLOW},
        twin_of="shuffle-against-ballot",
    ),
    case(
        "lane-spins-on-sibling",
        "Lane 0 polls a flag that lane 1 sets after a warp sync that needs lane 0",
        "warp-divergence",
        launches=Launch("sibling_flag", 2, 32, pack(*BATCH, SYNC)),
        builds=builds("80 90 120"),
        expected=1,
        also_fits=("missing-signal",),
    ),
    case(
        "shared-flag-unset",
        "The warp that sets a flag in shared memory has left",
        "missing-signal",
        launches=SHARED_FLAG,
        builds=builds("86 90", debug="75"),
        expected=1,
        lengths={0: 0},
    ),
    case(
        "shared-flag-pending",
        "The warp that sets a flag in shared memory is still working",
        None,
        launches=SHARED_FLAG,
        builds=builds("86 90", debug="75"),
        lengths={0: SLOW},
        twin_of="shared-flag-unset",
    ),
]
