"""Waits and loops that are easy to misread."""

from functools import partial

from stage.case import (
    BATCH,
    DATA,
    OTHER_BATCH,
    SATISFIED,
    SLOW,
    SYNC,
    TABLES,
    UNSETTLED,
    Case,
    Launch,
    Wide,
    builds,
    float_bits,
    pack,
    words,
)
from stage.schedules import in_other_process, in_turn, late_start, only_launches, patiently, short_turns, started

rest = patiently(8)


def chain(n, last):
    """A list of n nodes, whose last points to `last`."""
    return {
        TABLES: pack(DATA),
        DATA: b"".join(pack(DATA + 16 * (index + 1) if index + 1 < n else last, index, 0) for index in range(n)),
    }


def launch(kernel, grid, *parameters, block=32):
    return Launch(kernel, grid, block, pack(*BATCH, *parameters))


readers_first = in_turn(started(lambda x, y, z: x > 0), rest)


def first_then_wiped(cta, address):
    """One CTA runs to its end, a memset on another stream clears its flag, and then the others start."""
    return late_start(lambda x, y, z: x != cta, wiped=[address])


def second_flag_is_no_wait(poll):
    return UNSETTLED if poll.address == SYNC else SATISFIED


case = partial(Case, source="idioms.cu", schedule=rest, collection="hard")

CASES = [
    case(
        "suffix-scan-gap",
        "Tile 2 (CTA 3) is empty and never published its status",
        cause="missing-signal",
        launches=Launch("suffix_scan", 6, 64, pack(*BATCH, SYNC)),
        builds=builds("89"),
        lengths={2: 0},
        counters={"base": hex(SYNC), "length": 6},
    ),
    case(
        "suffix-scan-slow",
        "Tile 2 is slow",
        cause=None,
        launches=Launch("suffix_scan", 6, 64, pack(*BATCH, SYNC)),
        builds=builds("89"),
        lengths={2: SLOW},
        twin_of="suffix-scan-gap",
    ),
    case(
        "suffix-scan-too-big",
        "Each CTA waits for a later one, and CTAs 2 to 5 cannot start",
        cause="not-resident",
        launches=Launch("suffix_scan", 6, 1024, pack(*BATCH, SYNC)),
        builds=builds("89"),
        sms=2,
        counters={"base": hex(SYNC), "length": 6},
    ),
    case(
        "lock-held-by-peer",
        "A GPU in another process holds the system-scope lock and is working",
        cause="external-wait",
        launches=[
            Launch("system_lock", n, 32, pack(*batch, SYNC, SYNC + 64), device=d)
            for d, (batch, n) in enumerate(((BATCH, 3), (OTHER_BATCH, 1)))
        ],
        builds=builds("90"),
        lengths={16: SLOW},
        schedule=in_other_process((1,), in_turn(only_launches(1), rest)),
        outsider_will_write=True,
        also_fits=("abandoned-lock",),
        highest_certainty="likely",
    ),
    case(
        "nan-relax",
        "Thread 5 of CTA 1 iterates on NaN",
        cause="endless-loop",
        launches=Launch("relax", 2, 32, pack(*BATCH, DATA, float_bits(0.5), float_bits(0.001))),
        builds=builds("90"),
        memory={DATA: words(*[0] * 37, 0x7FC00000, *[0] * 26)},
    ),
    case(
        "slow-relax",
        "The iteration converges slowly",
        cause=None,
        launches=Launch("relax", 2, 32, pack(*BATCH, DATA, float_bits(0.005), float_bits(1e-05))),
        builds=builds("90"),
        memory={DATA: bytes(256)},
        twin_of="nan-relax",
    ),
    case(
        "cyclic-list",
        "The list's fifth node points back to its second",
        cause="endless-loop",
        launches=Launch("walk_list", 1, 32, pack(*BATCH, TABLES)),
        builds=builds("90"),
        memory=chain(5, DATA + 16),
    ),
    case(
        "long-list",
        "A list of 1000 nodes",
        cause=None,
        launches=Launch("walk_list", 1, 32, pack(*BATCH, TABLES)),
        builds=builds("90"),
        memory=chain(1000, Wide(0)),
        twin_of="cyclic-list",
    ),
    case(
        "either-flag",
        "There is no hit, and CTA 2, still working, will set the other flag that ends the wait",
        cause=None,
        launches=launch("speculate", 3, SYNC),
        builds=builds("90"),
        lengths={2: SLOW},
        twin_of="neither-flag",
    ),
    case(
        "reused-barrier-short",
        "CTA 2 returned between two uses of a self-resetting barrier; no increment was lost",
        cause="missing-arrival",
        launches=launch("two_phases", 4, SYNC),
        builds=builds("90"),
        lengths={2: 0},
    ),
    case(
        "reused-barrier-slow",
        "CTA 2 is slow between the two barriers",
        cause=None,
        launches=launch("two_phases", 4, SYNC),
        builds=builds("90"),
        lengths={2: SLOW},
        twin_of="reused-barrier-short",
    ),
    case(
        "relay-two-inboxes",
        "CTA 1 is working; the relay will forward its flag to CTA 2, which then fills the second inbox",
        cause=None,
        launches=launch("relay", 3, SYNC, SYNC + 64),
        builds=builds("90"),
        lengths={1: SLOW},
        twin_of="relay-inbox-wiped",
    ),
    case(
        "rw-lock-reader-left",
        "Reader CTA 1 returned without unlocking",
        cause="abandoned-lock",
        launches=launch("rw_lock", 3, SYNC),
        builds=builds("90"),
        lengths={1: 0},
        schedule=readers_first,
    ),
    case(
        "rw-lock-reader-slow",
        "Reader CTA 1 is working",
        cause=None,
        launches=launch("rw_lock", 3, SYNC),
        builds=builds("90"),
        lengths={1: SLOW},
        schedule=readers_first,
        twin_of="rw-lock-reader-left",
    ),
    case(
        "cp-async-arrival-slow",
        "The producer warp is working and will arrive through cp.async.mbarrier.arrive",
        cause=None,
        launches=launch("async_fill", 1, block=64),
        builds=builds("90"),
        lengths={0: SLOW},
    ),
    case(
        "bulk-copied-flag-slow",
        "CTA 0 is working and will write its flag by cp.async.bulk",
        cause=None,
        launches=launch("bulk_signal", 3, SYNC),
        builds=builds("90"),
        lengths={0: SLOW},
        twin_of="bulk-copied-flag-wiped",
    ),
    case(
        "in-flight-leaked",
        "CTA 2 counted itself in and returned without counting itself out",
        cause="missing-arrival",
        launches=launch("in_flight", 4, SYNC),
        builds=builds("90"),
        lengths={2: 0},
        schedule=readers_first,
        also_fits=("missing-signal", "abandoned-lock"),
    ),
    case(
        "ticket-scan-gap",
        "Tile 1, drawn by ticket, is empty and never published its status",
        cause="missing-signal",
        launches=launch("ticket_scan", 4, SYNC, SYNC + 256),
        builds=builds("90"),
        lengths={1: 0},
    ),
    case(
        "ticket-scan-slow",
        "Tile 1, drawn by ticket, is slow",
        cause=None,
        launches=launch("ticket_scan", 4, SYNC, SYNC + 256),
        builds=builds("90"),
        lengths={1: SLOW},
        twin_of="ticket-scan-gap",
    ),
    case(
        "signal-by-function-pointer",
        "CTA 0 is working and will signal from a function called through a pointer",
        cause=None,
        launches=launch("by_pointer", 3, SYNC, 1),
        builds=builds("90"),
        lengths={0: SLOW},
        twin_of="function-pointer-flag-wiped",
    ),
    case(
        "row-shared-with-other-stream",
        "Tile 0 is being computed by another grid in this core, which will add to its row's counter",
        cause=None,
        launches=[launch("row_tiles", n, SYNC, SYNC + 64, 4) for n in (1, 3)],
        builds=builds("90"),
        lengths={0: SLOW},
        schedule=in_turn(only_launches(0), rest),
        twin_of="ticket-row-incomplete",
    ),
    case(
        "ticket-row-incomplete",
        "3 tiles are drawn by ticket, so row 1 gets one of the two arrivals that it waits for; the ticket "
        "counter is innocent",
        cause="missing-arrival",
        launches=launch("row_tiles", 6, SYNC, SYNC + 64, 3),
        builds=builds("90"),
    ),
    case(
        "ticket-row-slow",
        "Tile 0, drawn by ticket, is slow",
        cause=None,
        launches=launch("row_tiles", 6, SYNC, SYNC + 64, 4),
        builds=builds("90"),
        lengths={0: SLOW},
        twin_of="ticket-row-incomplete",
    ),
    case(
        "neither-flag",
        "CTA 1 found no hit and exited, and no CTA was launched to set the other flag",
        cause="missing-signal",
        launches=launch("speculate", 2, SYNC),
        builds=builds("90"),
        expected=second_flag_is_no_wait,
    ),
    case(
        "bulk-copied-flag-wiped",
        "CTA 0 sent its flag and exited, and the flag was cleared before CTA 1 read it",
        cause="missing-signal",
        launches=launch("bulk_signal", 3, SYNC),
        builds=builds("90"),
        schedule=first_then_wiped(0, SYNC),
    ),
    case(
        "relay-inbox-wiped",
        "CTA 1 filled the first inbox and exited, and it was cleared before the relay read it",
        cause="missing-signal",
        launches=launch("relay", 3, SYNC, SYNC + 64),
        builds=builds("90"),
        schedule=first_then_wiped(1, SYNC),
    ),
    case(
        "cp-async-warp-released",
        "Warp 0 has just been released from __syncthreads, which warp 1 has left, and has not yet moved",
        cause=None,
        launches=launch("async_fill", 1, block=64),
        builds=builds("90"),
        lengths={0: 6},
        schedule=short_turns(3),
    ),
    case(
        "function-pointer-flag-wiped",
        "CTA 0 signalled and exited, and the flag was cleared before CTA 1 read it",
        cause="missing-signal",
        launches=launch("by_pointer", 3, SYNC, 1),
        builds=builds("90"),
        schedule=first_then_wiped(0, SYNC),
    ),
    case(
        "in-flight-slow",
        "CTA 2 is working and will count itself out",
        cause=None,
        launches=launch("in_flight", 4, SYNC),
        builds=builds("90"),
        lengths={2: SLOW},
        schedule=readers_first,
        twin_of="in-flight-leaked",
    ),
    case(
        "system-lock-left",
        "A peer took the system-scope lock and died holding it",
        cause="external-wait",
        launches=launch("system_lock", 3, SYNC, SYNC + 64),
        builds=builds("90"),
        memory={SYNC: words(1)},
        also_fits=("abandoned-lock",),
        highest_certainty="likely",
    ),
]
