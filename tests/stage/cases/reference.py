"""The TensorRT report's hang and its relatives, on every architecture."""

import struct
from functools import partial

from stage.case import IN, OUT, SYNC, Case, Launch, builds, words
from stage.schedules import briefly, late, leaders_first, slow

EVERY_SM = "75 80 89 90 100 120"
# A section that a benchmark can grow to any size, as a hole in the file.
PADDING = 0x7E0000000000
case = partial(Case, source="kernels.cu", builds=builds(EVERY_SM))


def gemm(expected, count):
    parameters = bytearray(0x5C8 - 0x160)
    struct.pack_into("<2Qi", parameters, 0, IN, OUT, 2)
    struct.pack_into("<i", parameters, 0x3FC - 0x160, expected)
    struct.pack_into("<Qi", parameters, 0x5B8 - 0x160, SYNC, count)
    return bytes(parameters)


def job(expected=0, limit=0, depth=2):
    return struct.pack("<3Q3i4x", IN, OUT, SYNC, depth, expected, limit)


TENSORRT = {"launches": Launch("gemm_fused", (1, 48), 256, gemm(1, 48)), "schedule": late(lambda x, y, z: y < 14)}
CASES = [
    case(
        "tensorrt",
        "Of 48 CTAs, 34 spin on a counter that reads 0 after their own +1",
        "lost-increment",
        **TENSORRT,
        expected=1,
        report="the TensorRT hang",
    ),
    # On sm_89 the awaited value is a constant-bank operand, so the dump does not hold it.
    case(
        "tensorrt-no-memory",
        "The TensorRT hang in a dump with registers only",
        "lost-increment",
        **TENSORRT,
        expected=lambda poll: None if poll.sm == 89 else 1,
        builds=builds("89 90 120"),
        has_memory=False,
    ),
    case(
        "partly-lost",
        "Four CTAs share a counter; some increments land before the zeroing",
        "lost-increment",
        launches=Launch("gemm_fused", (4, 6), 64, gemm(4, 6)),
        expected=4,
        schedule=late(lambda x, y, z: x < 1 + y % 3),
    ),
    case(
        "reset-race",
        "The store that wipes the counter follows the wait, in a CTA that has left",
        "lost-increment",
        launches=Launch("self_resetting", (3, 5), 64, job()),
        expected=3,
        schedule=leaders_first(lambda x, y, z: y >= 2),
        builds=builds(EVERY_SM, debug="89"),
    ),
    case(
        "foreign-memset",
        "The kernel has no store to the counters: something else cleared them",
        "lost-increment",
        launches=Launch("gemm_split", (1, 16), 64, job(1)),
        expected=1,
        schedule=late(wiped=range(SYNC + 4 * 5, SYNC + 4 * 12, 4)),
    ),
    case(
        "stale-counter",
        "Three counters still hold the last launch's count",
        "overshoot",
        launches=Launch("gemm_split", (2, 8), 64, job(2)),
        expected=2,
        memory={SYNC: words(0, 0, 2, 2, 0, 2)},
    ),
    case(
        "early-exit",
        "CTAs 19 to 23 return before the barrier",
        "missing-arrival",
        launches=Launch("ragged_batch", 24, 64, job(limit=19)),
        expected=24,
    ),
    case(
        "oversubscribed",
        "40 CTAs of 1,024 threads meet on a GPU with 8 SMs",
        "not-resident",
        launches=Launch("grid_barrier", 40, 1024, job()),
        expected=40,
        sms=8,
    ),
    case(
        "abandoned-lock",
        "CTA 3 returns while it holds a CAS lock",
        "abandoned-lock",
        launches=Launch("locked_update", 12, 64, job(limit=3)),
        expected=0,
    ),
    case(
        "silent-peer",
        "Peer 5 is at 40 and the others at 41",
        "external-wait",
        launches=Launch("all_reduce", 6, 64, job(41, 8)),
        expected=41,
        memory={SYNC: words(*[41, 41, 41, 41, 41, 40, 41, 41] * 6)},
    ),
    case(
        "dropped-turn",
        "A slice leaves without passing the turn on",
        "missing-signal",
        launches=Launch("serial_split", (4, 6), 64, job(limit=1)),
        expected=lambda poll: poll.cta[1],
    ),
    case(
        "named-barriers",
        "Half of each CTA is at barrier 1 and half at barrier 2",
        "barrier-mismatch",
        launches=Launch("warp_roles", 3, 256, job()),
    ),
    case(
        "idle-producer",
        "The producer warps of CTAs 7 to 9 never arrive",
        "mbarrier-stall",
        launches=Launch("pipeline", 10, 128, job(limit=7)),
        builds=builds("90 100 120"),
    ),
    case(
        "long-loop",
        "Every thread is in a counted loop of 2^30 rounds",
        None,
        launches=Launch("gemm_split", (2, 4), 64, job(2, depth=2**30)),
        schedule=briefly(3),
    ),
    case(
        "slow-peer",
        "Half of the CTAs wait for peers that are still working",
        None,
        launches=Launch("gemm_split", (2, 4), 64, job(2, depth=100)),
        schedule=slow(lambda x, y, z: x == 1),
        twin_of="foreign-memset",
    ),
    case(
        "cas-retry",
        "Every thread retries a compare-and-swap",
        None,
        launches=Launch("atomic_product", 16, 128, job()),
        schedule=briefly(3),
        memory={SYNC: words(1)},
    ),
    case(
        "full-h100",
        "The TensorRT race with every warp slot of an H100 taken: 270,336 threads",
        "lost-increment",
        launches=Launch("gemm_fused", (8, 132), 256, gemm(8, 132)),
        expected=8,
        schedule=late(lambda x, y, z: x == 0),
        builds=builds("90"),
        memory={PADDING: bytes(4096)},
        on_request=True,
    ),
]
