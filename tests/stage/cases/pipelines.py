"""mbarriers, clusters and dependent launches."""

from functools import partial

from stage.case import BATCH, SLOW, SYNC, UNSETTLED, Case, Launch, builds, pack
from stage.schedules import late_warps

case = partial(Case, source="pipelines.cu")
ARRIVE_AND_TEST = Launch("arrive_and_test", 3, 64, pack(*BATCH))
PAIRS = Launch("paired_steps", 6, 64, pack(*BATCH, 1, SYNC), cluster=2)
EPILOGUE = Launch("cluster_epilogue", 4, 64, pack(*BATCH), cluster=2)
DEPENDENT_LAUNCH = [
    Launch("primary", 3, 64, pack(*BATCH)),
    Launch("dependent", (1, 2), 64, pack(*BATCH), is_dependent=True),
]

CASES = [
    case(
        "mbarrier-warp-left",
        "An mbarrier counts the whole CTA, and one warp returned early",
        "mbarrier-stall",
        launches=ARRIVE_AND_TEST,
        builds=builds("80 90 120", debug="90"),
        unsettled=("observed",),
        lengths={1: 0},
    ),
    case(
        "mbarrier-warp-busy",
        "An mbarrier counts the whole CTA, and one warp is still working",
        None,
        launches=ARRIVE_AND_TEST,
        builds=builds("80 120", debug="90"),
        lengths={1: SLOW},
        twin_of="mbarrier-warp-left",
    ),
    case(
        "bytes-owed",
        "The producer announced 512 bytes and copied 256",
        "mbarrier-stall",
        launches=Launch("bulk_load", 2, 64, pack(*BATCH, 512)),
        builds=builds("90 100 120", debug="90"),
    ),
    case(
        "copy-not-yet-issued",
        "Consumers wait for a bulk copy whose producer is still working",
        None,
        launches=Launch("bulk_load", 2, 64, pack(*BATCH, 256)),
        builds=builds("90 100"),
        lengths={0: SLOW},
        twin_of="bytes-owed",
    ),
    case(
        "two-phases-ahead",
        "One mbarrier serves two buffers, and the producer ran two phases ahead",
        "mbarrier-stall",
        launches=Launch("one_barrier_two_buffers", 2, 64, pack(*BATCH)),
        builds=builds("90 120", debug="90"),
        schedule=late_warps(lambda warp: warp.number == 1),
        report="tile-ai/TileOPs#1900",
    ),
    case(
        "ring-runs-dry",
        "The consumer of a two-stage ring awaits one tile more than was produced",
        "mbarrier-stall",
        launches=Launch("ring", 2, 64, pack(*BATCH, 3, 1)),
        builds=builds("90 100", debug="90"),
    ),
    case(
        "ring-runs-dry-no-memory",
        "The dry ring in a dump that does not hold its mbarriers",
        "mbarrier-stall",
        launches=Launch("ring", 2, 64, pack(*BATCH, 3, 1)),
        builds=builds("90 120"),
        has_memory=False,
        also_fits=("unexplained-wait",),
    ),
    case(
        "ring-full",
        "The producer of a two-stage ring waits for a consumer that is still working",
        None,
        launches=Launch("ring", 1, 64, pack(*BATCH, 4, 0)),
        builds=builds("90 100", debug="90"),
        lengths={0: SLOW},
        twin_of="ring-runs-dry",
    ),
    case(
        "pair-out-of-step",
        "A cluster's CTAs loop different numbers of times: one is at the cluster barrier",
        "mbarrier-stall",
        launches=PAIRS,
        builds=builds("90 100 120", debug="90"),
        lengths={3: 1},
        report="deepseek-ai/DeepGEMM#429",
    ),
    case(
        "pair-partner-busy",
        "A CTA waits on its mbarrier for a cluster peer that is still working",
        None,
        launches=Launch("paired_steps", 4, 64, pack(*BATCH, SLOW, SYNC), cluster=2),
        builds=builds("90 100 120"),
        twin_of="pair-out-of-step",
    ),
    case(
        "last-cluster-blocks-rank",
        "One cluster of three is left, and a kernel on another device waits for it",
        "mbarrier-stall",
        launches=[PAIRS, Launch("await_tile", 1, 64, pack(*BATCH, SYNC + 4 * 4), device=1)],
        builds=builds("90 100"),
        lengths={5: 1},
        expected=lambda poll: 1 if poll.space == "global" else UNSETTLED,
        report="flashinfer-ai/flashinfer#3971",
    ),
    case(
        "cluster-against-cta-barrier",
        "One warp is at a CTA barrier, and the rest of its cluster at the cluster's",
        "barrier-mismatch",
        launches=EPILOGUE,
        builds=builds("90 120", debug="90"),
        lengths={3: 0},
    ),
    case(
        "cluster-peer-busy",
        "A CTA is at the cluster barrier, and its peer is still working",
        None,
        launches=EPILOGUE,
        builds=builds("90 120"),
        lengths={3: SLOW},
        twin_of="cluster-against-cta-barrier",
    ),
    case(
        "trap-blocks-dependent",
        "Warps trap in a called function, and the dependent launch waits at ACQBULK",
        "fault",
        launches=DEPENDENT_LAUNCH,
        builds=builds("90 100", debug="90"),
        lengths={1: 0},
    ),
    case(
        "dependent-awaits-busy-primary",
        "A dependent launch waits at ACQBULK for a grid that is still working",
        None,
        launches=DEPENDENT_LAUNCH,
        builds=builds("90 100"),
        lengths={1: SLOW},
        twin_of="trap-blocks-dependent",
    ),
]
