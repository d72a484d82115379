"""Warps with roles, which meet at named barriers and mbarriers."""

from functools import partial

from stage.case import BATCH, SLOW, Case, Launch, builds, pack
from stage.schedules import late_warps, patiently

case = partial(Case, source="warp_roles.cu", collection="unseen", schedule=patiently(12))

CASES = [
    # No core holds the arrivals of BAR.ARV, so a warp that one has just released looks like one that waits.
    case(
        "math-warp-skips-tile",
        "The math warp skipped an empty tile and exited, and the loader waits for the buffer once more",
        cause="barrier-mismatch",
        launches=Launch("hand_over_tiles", 2, 64, pack(*BATCH, 4)),
        builds=builds("80 100"),
        lengths={1: 0},
        highest_certainty="likely",
    ),
    case(
        "math-warp-on-long-tile",
        "The math warp is working on tile 1, and the loader waits for the buffer",
        cause=None,
        launches=Launch("hand_over_tiles", 2, 64, pack(*BATCH, 4)),
        builds=builds("80 86"),
        lengths={1: SLOW},
        twin_of="math-warp-skips-tile",
    ),
    case(
        "masked-warp-arrives-twice",
        "Warp 1 is masked and arrived twice, so the barrier filled without the epilogue warp, which now waits alone",
        cause="barrier-mismatch",
        launches=Launch("attend", 1, 96, pack(*BATCH)),
        builds=builds("90"),
        lengths={1: 0},
        schedule=late_warps(lambda warp: warp.number == 2),
        highest_certainty="likely",
    ),
    case(
        "softmax-warp-slow",
        "Warp 0 arrived and exited, the epilogue warp waits, and warp 1 is working",
        cause=None,
        launches=Launch("attend", 1, 96, pack(*BATCH)),
        builds=builds("90"),
        lengths={1: SLOW},
        twin_of="masked-warp-arrives-twice",
    ),
    case(
        "epilogue-counts-loader",
        "The epilogue's barrier counts 128 threads, of which 32 wait at __syncthreads",
        cause="barrier-mismatch",
        launches=Launch("reduce_epilogue", 2, 128, pack(*BATCH, 128)),
        builds=builds("75 120"),
    ),
    case(
        "epilogue-warp-slow",
        "The epilogue's barrier counts 96 threads, and its last warp is working",
        cause=None,
        launches=Launch("reduce_epilogue", 2, 128, pack(*BATCH, 96)),
        builds=builds("120"),
        lengths={3: SLOW},
        twin_of="epilogue-counts-loader",
    ),
    case(
        "sequence-ends-early",
        "The consumer exited at page 2 of 8, and the producer waits for a stage to be released",
        cause="mbarrier-stall",
        launches=Launch("decode_pages", 2, 64, pack(*BATCH, 8)),
        builds=builds("90 120"),
        lengths={2: 0},
    ),
    case(
        "page-slow",
        "The consumer is working on page 2, and every stage is full",
        cause=None,
        launches=Launch("decode_pages", 2, 64, pack(*BATCH, 8)),
        builds=builds("100"),
        lengths={2: SLOW},
        twin_of="sequence-ends-early",
    ),
]
