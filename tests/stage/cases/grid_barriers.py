"""Grid barriers, occupancy, and several grids in one core."""

from dataclasses import replace
from functools import partial

from stage.case import BATCH, SLOW, SYNC, Case, Launch, builds, pack
from stage.gpus import KIB
from stage.schedules import in_step

case = partial(Case, source="grid_barriers.cu")
ON_SYNC, ON_OTHER, READY = pack(*BATCH, SYNC), pack(*BATCH, SYNC + 0x100), SYNC + 0x200
SENSE = Launch("sense_reversing", 5, 64, pack(*BATCH, SYNC, 1))
EXACT = Launch("exact_count", 3, 64, ON_SYNC)
PRODUCER = Launch("produce_then_signal", 4, 64, pack(*BATCH, SYNC, READY, 7))
CONSUMER = Launch("consume_when_ready", (1, 3), 64, pack(*BATCH, READY, 7))
FAR_CONSUMER = replace(CONSUMER, device=1)


def producer_goal_or_step(poll):
    return 7 if poll.address == READY else 4


CASES = [
    case(
        "short-sweep",
        "A counting barrier in a loop; one CTA makes one sweep where the rest make two",
        "missing-arrival",
        launches=Launch("jacobi_sweeps", 5, 64, pack(*BATCH, SYNC, 1)),
        builds=builds("75 90 120", debug="86"),
        expected=10,
        lengths={3: 1},
    ),
    case(
        "slow-sweep",
        "A counting barrier in a loop; one CTA is still in its second sweep",
        None,
        launches=Launch("jacobi_sweeps", 5, 64, pack(*BATCH, SYNC, SLOW)),
        builds=builds("75 120", debug="86"),
        twin_of="short-sweep",
    ),
    case(
        "sense-barrier-short",
        "A sense-reversing barrier whose count, which gates the flag, is one short",
        "missing-arrival",
        launches=SENSE,
        builds=builds("80 90 100", debug="86"),
        expected=1,
        lengths={1: 0},
    ),
    case(
        "sense-barrier-busy",
        "A sense-reversing barrier whose last CTA is still working",
        None,
        launches=SENSE,
        builds=builds("80 100", debug="86"),
        lengths={1: SLOW},
        twin_of="sense-barrier-short",
    ),
    case(
        "too-many-threads",
        "Threads limit two SMs to fewer than the grid's 9 CTAs",
        "not-resident",
        launches=Launch("persistent", 9, 512, ON_SYNC),
        builds=builds("75 86 90"),
        expected=9,
        sms=2,
        report="vllm-project/vllm#41189",
    ),
    case(
        "too-many-registers",
        "Registers limit each of two SMs to one CTA of the grid's 3",
        "not-resident",
        launches=Launch("persistent_accumulators", 3, 256, ON_SYNC),
        builds=builds("80 100"),
        expected=3,
        sms=2,
    ),
    case(
        "too-much-shared",
        "48 KiB of shared memory each keeps some of 10 CTAs off two SMs",
        "not-resident",
        launches=Launch("persistent_staging", 10, 64, ON_SYNC, shared=48 * KIB),
        builds=builds("75 90 120", debug="86"),
        expected=10,
        sms=2,
    ),
    case(
        "grids-split-the-sms",
        "Either grid would fit alone; each holds half of the SMs and waits for its rest",
        "not-resident",
        launches=[Launch("persistent", 3, 1024, ON_SYNC), Launch("exact_count", 3, 1024, ON_OTHER)],
        builds=builds("75 120"),
        expected=3,
        sms=4,
        has_one_root=False,
    ),
    case(
        "consumer-holds-the-sms",
        "A consumer grid polls on the SMs that its producer's other CTAs need",
        "not-resident",
        launches=[replace(PRODUCER, block=1024), replace(CONSUMER, grid=(1, 2), block=1024)],
        builds=builds("86 120"),
        expected=producer_goal_or_step,
        sms=4,
    ),
    case(
        "room-will-come",
        "The SM is full, but the CTAs that are working will leave and let the rest start",
        None,
        launches=Launch("gather_partials", 6, 64, ON_SYNC, shared=30 * KIB),
        builds=builds("75 86 120", debug="86"),
        lengths={1: SLOW, 2: SLOW},
        sms=1,
        twin_of="too-much-shared",
    ),
    case(
        "other-grid-will-leave",
        "A barrier's last CTA cannot start until another grid, which is working, ends",
        None,
        launches=[
            Launch("persistent", 2, 64, ON_SYNC, shared=60 * KIB),
            Launch("gather_partials", 1, 64, pack(*BATCH[:2], BATCH[2] + 4 * 9, SYNC + 0x100), shared=60 * KIB),
        ],
        builds=builds("75 120"),
        lengths={9: SLOW},
        sms=2,
        twin_of="grids-split-the-sms",
    ),
    case(
        "shared-workspace",
        "Two streams' grids raise one counter, which passes the value that both await",
        "overshoot",
        launches=[EXACT, EXACT],
        builds=builds("80 90", debug="86"),
        expected=3,
        schedule=in_step,
    ),
    case(
        "separate-workspaces",
        "Two streams' grids have a counter each, and a CTA each that is still working",
        None,
        launches=[EXACT, replace(EXACT, parameters=ON_OTHER)],
        builds=builds("80 90"),
        lengths={2: SLOW},
        twin_of="shared-workspace",
    ),
    case(
        "victim-kernel",
        "A consumer grid polls a flag that a stuck producer would set",
        "missing-arrival",
        launches=[PRODUCER, CONSUMER],
        builds=builds("75 90", debug="86"),
        expected=producer_goal_or_step,
        lengths={2: 0},
    ),
    case(
        "victim-device",
        "The victim is on device 0, and the stuck producer on device 1",
        "missing-arrival",
        launches=[replace(PRODUCER, device=1), CONSUMER],
        builds=builds("80 100"),
        expected=producer_goal_or_step,
        lengths={2: 0},
    ),
    case(
        "producer-busy",
        "A consumer on another device polls a flag whose producer is still working",
        None,
        launches=[PRODUCER, FAR_CONSUMER],
        builds=builds("80 90"),
        lengths={2: SLOW},
        twin_of="victim-device",
    ),
]
