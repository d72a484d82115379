"""Semaphores, look-back, locks and peer flags."""

from functools import partial

from stage.case import (
    BATCH,
    IN,
    LENGTHS,
    OUT,
    SATISFIED,
    SLOW,
    SYNC,
    TABLES,
    UNSETTLED,
    Case,
    Launch,
    Wide,
    builds,
    pack,
    words,
)
from stage.schedules import in_step, late_start, one_by_one

case = partial(Case, source="handoffs.cu")
ON_SYNC, ABORT, STEP = pack(*BATCH, SYNC), TABLES + 0x80, 2**32 + 41
ALL_SLOW = dict.fromkeys(range(8), SLOW)
SPLIT_K = Launch("split_k_serial", (2, 1, 4), 64, ON_SYNC)
STREAM_K = Launch("stream_k_fixup", (4, 2), 64, ON_SYNC)
LOOK_BACK = Launch("scan_look_back", 6, 64, ON_SYNC)
CAS_LOCK, EXCHANGE_LOCK, BROADCAST_LOCK, TICKET_LOCK = (
    Launch(kernel, 6, 64, ON_SYNC) for kernel in ("cas_lock", "exchange_lock", "broadcast_lock", "ticket_lock")
)
SECOND_LEAVES_FIRST = {"lengths": {1: 0}, "schedule": late_start(lambda x, y, z: x > 1)}
INBOXES = [SYNC + 0x1000 * rank for rank in range(4)]


def exchange(rank, ranks, lengths=LENGTHS, device=0):
    return Launch("exchange_steps", 2, 64, pack(IN, OUT, lengths, TABLES, ABORT, rank, ranks, STEP), device=device)


CASES = [
    case(
        "split-k-skipped-slice",
        "A slice with an empty tile never releases the semaphore; barrier in the loop",
        "missing-signal",
        launches=SPLIT_K,
        builds=builds("75 80 90", debug="80"),
        expected=lambda poll: poll.cta[2],
        lengths={3: 0},
        report="NVIDIA/cutlass#1296",
    ),
    case(
        "split-k-stale",
        "A semaphore holds 5 from a launch with more slices",
        "overshoot",
        launches=SPLIT_K,
        builds=builds("89 120"),
        expected=lambda poll: poll.cta[2],
        memory={SYNC + 4: words(5)},
    ),
    case(
        "split-k-busy",
        "Later slices wait on the semaphore for one that is still working",
        None,
        launches=SPLIT_K,
        builds=builds("75 90", debug="80"),
        lengths={3: SLOW},
        twin_of="split-k-skipped-slice",
    ),
    case(
        "stream-k-short",
        "A tile's finisher waits for three partial sums, and one peer left without adding its own",
        "missing-arrival",
        launches=STREAM_K,
        builds=builds("80 100", debug="120"),
        expected=3,
        lengths={5: 0},
        also_fits=("missing-signal",),
    ),
    case(
        "stream-k-busy",
        "A tile's finisher waits for a peer that is still working",
        None,
        launches=STREAM_K,
        builds=builds("80 100"),
        lengths={5: SLOW},
        twin_of="stream-k-short",
    ),
    case(
        "look-back-gap",
        "An empty tile never publishes its status, so the tiles after it look back forever",
        "missing-signal",
        launches=LOOK_BACK,
        builds=builds("75 89 120", debug="80"),
        lengths={2: 0},
        expected=lambda poll: SATISFIED if poll.value else UNSETTLED,
    ),
    case(
        "look-back-busy",
        "Tiles look back at one that is still working",
        None,
        launches=LOOK_BACK,
        builds=builds("89 120", debug="80"),
        lengths={2: SLOW},
        twin_of="look-back-gap",
    ),
    case(
        "cas-lock-abandoned",
        "One of two CAS locks, released by a plain store, was kept by a CTA that left",
        "abandoned-lock",
        launches=CAS_LOCK,
        builds=builds("75 90", debug="120"),
        **SECOND_LEAVES_FIRST,
    ),
    case(
        "cas-lock-held",
        "The holders of two CAS locks are working in their critical sections",
        None,
        launches=CAS_LOCK,
        builds=builds("75 90", debug="120"),
        lengths=ALL_SLOW,
        twin_of="cas-lock-abandoned",
    ),
    case(
        "exchange-lock-abandoned",
        "A CTA returns between taking and releasing an exchange lock",
        "abandoned-lock",
        launches=EXCHANGE_LOCK,
        builds=builds("80 100", debug="80"),
        expected=0,
        **SECOND_LEAVES_FIRST,
    ),
    case(
        "exchange-lock-held",
        "A whole CTA is working under an exchange lock",
        None,
        launches=EXCHANGE_LOCK,
        builds=builds("80 100"),
        lengths=ALL_SLOW,
        twin_of="exchange-lock-abandoned",
    ),
    case(
        "broadcast-lock-abandoned",
        "A lock whose loop holds two barriers and a shared-memory broadcast",
        "abandoned-lock",
        launches=BROADCAST_LOCK,
        builds=builds("89 90"),
        **SECOND_LEAVES_FIRST,
        expected=lambda poll: SATISFIED if poll.space == "shared" else 0,
    ),
    case(
        "broadcast-lock-held",
        "The holder of a lock with a shared-memory broadcast is working",
        None,
        launches=BROADCAST_LOCK,
        builds=builds("89 90"),
        lengths=ALL_SLOW,
        twin_of="broadcast-lock-abandoned",
    ),
    case(
        "ticket-never-passed",
        "The CTA with ticket 1 leaves without serving ticket 2",
        "missing-signal",
        launches=TICKET_LOCK,
        builds=builds("75 100", debug="120"),
        lengths={1: 0},
        schedule=one_by_one,
        expected=lambda poll: poll.cta[0],
        also_fits=("abandoned-lock",),
    ),
    case(
        "ticket-being-served",
        "The CTA whose ticket is being served is working",
        None,
        launches=TICKET_LOCK,
        builds=builds("75 100"),
        lengths=ALL_SLOW,
        twin_of="ticket-never-passed",
    ),
    case(
        "lock-order-cycle",
        "Two CTAs each hold one lock and wait for the other's",
        "missing-signal",
        launches=Launch("two_locks", 2, 64, ON_SYNC),
        builds=builds("80 120"),
        expected=0,
        schedule=in_step,
    ),
    case(
        "peer-a-step-behind",
        "Rank 3's 64-bit step, reached through a pointer table, is one short; abort check",
        "external-wait",
        launches=exchange(1, 4),
        builds=builds("80 90 120", debug="80"),
        expected=STEP,
        memory={TABLES: pack(*INBOXES), INBOXES[1]: pack(*[STEP, Wide(0), STEP, STEP - 1] * 2)},
    ),
    case(
        "peer-still-working",
        "Rank 0 waits for rank 1, which is in the same core and still working",
        None,
        launches=[exchange(0, 2), exchange(1, 2, lengths=LENGTHS + 8, device=1)],
        builds=builds("80 90"),
        memory={TABLES: pack(*INBOXES)},
        lengths={2: SLOW, 3: SLOW},
        twin_of="peer-a-step-behind",
    ),
    case(
        "host-never-rings",
        "An unsigned doorbell above 2^31, polled with <= and an abort check",
        "external-wait",
        launches=Launch("await_host", 3, 64, pack(*BATCH, SYNC, ABORT, 0x80000005)),
        builds=builds("75 89 100", debug="120"),
        expected=0x80000006,
        memory={SYNC: words(0x80000005)},
    ),
    case(
        "host-has-rung",
        "The doorbell has been rung, and the CTAs are working",
        None,
        launches=Launch("await_host", 3, 64, pack(*BATCH, SYNC, ABORT, 0x80000005)),
        builds=builds("75 100"),
        memory={SYNC: words(0x80000006)},
        lengths=ALL_SLOW,
        twin_of="host-never-rings",
    ),
]
