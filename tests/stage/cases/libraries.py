"""cuda::atomic_ref and cooperative groups."""

from functools import partial

from stage.case import BATCH, SLOW, SYNC, Case, Launch, builds, pack
from stage.schedules import late_start

case = partial(Case, source="libraries.cu")
COOPERATIVE = Launch("cooperative_sync", 5, (16, 4), pack(*BATCH), cooperative_workspace=SYNC)

CASES = [
    case(
        "atomic-ref-wiped",
        "A cuda::atomic_ref counter is cleared from outside",
        "lost-increment",
        launches=Launch("atomic_ref_barrier", (4, 2), 64, pack(*BATCH, SYNC)),
        builds=builds("80 90 120", debug="90"),
        expected=4,
        schedule=late_start(lambda x, y, z: x == 3, wiped=[SYNC + 4]),
    ),
    case(
        "grid-sync-short",
        "One CTA returns before grid.sync(), so the top bit never flips",
        "missing-arrival",
        launches=COOPERATIVE,
        builds=builds("80 90 120", debug="90"),
        lengths={3: 0},
    ),
    case(
        "grid-sync-busy",
        "One CTA is still on its way to grid.sync()",
        None,
        launches=COOPERATIVE,
        builds=builds("80 120", debug="90"),
        lengths={3: SLOW},
        twin_of="grid-sync-short",
    ),
    case(
        "grid-sync-no-memory",
        "A stuck grid.sync() in a dump that holds neither the counter nor the parameters",
        "unexplained-wait",
        launches=COOPERATIVE,
        builds=builds("80 120"),
        lengths={3: 0},
        has_memory=False,
        unsettled=("observed",),
        also_fits=("missing-arrival",),
    ),
    case(
        "grid-sync-busy-no-memory",
        "A dump with registers only, in which one CTA is on its way to grid.sync()",
        None,
        launches=COOPERATIVE,
        builds=builds("80 120"),
        lengths={3: SLOW},
        has_memory=False,
        twin_of="grid-sync-no-memory",
    ),
]
