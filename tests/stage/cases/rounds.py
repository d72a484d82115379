"""Counters that count down or are used again, reader locks, tickets, and waits on a neighbour."""

from functools import partial

from stage.case import BATCH, SLOW, SYNC, Case, Launch, builds, pack, words
from stage.schedules import in_turn, leaders_first, patiently, started

rest = patiently(12)
NOBODY = -1


def launch(kernel, grid, *parameters, block=64):
    return Launch(kernel, grid, block, pack(*BATCH, SYNC, *parameters))


def all_arrive_before_any_polls(machine):
    machine.run(may_run=lambda warp: not warp.cta.atomics)
    rest(machine)


readers_first = in_turn(started(lambda x, y, z: x < 3), rest)
FIRST_MAY_GO = {SYNC + 128: words(1)}

case = partial(Case, source="rounds.cu", collection="unseen", schedule=rest)

CASES = [
    case(
        "countdown-short",
        "CTA 4 has no partial sum and returned without counting down",
        cause="missing-arrival",
        launches=launch("sum_partials", 6),
        builds=builds("80 120"),
        memory={SYNC: words(6)},
        lengths={4: 0},
    ),
    case(
        "countdown-below-zero",
        "The host counted 5 partial sums and there are 6, so the count passed zero before anyone looked",
        cause="overshoot",
        launches=launch("sum_partials", 6),
        builds=builds("89"),
        memory={SYNC: words(5)},
        schedule=all_arrive_before_any_polls,
        signed=True,
    ),
    case(
        "countdown-slow",
        "CTA 4 is still summing",
        cause=None,
        launches=launch("sum_partials", 6),
        builds=builds("80", debug="90"),
        memory={SYNC: words(6)},
        lengths={4: SLOW},
        twin_of="countdown-short",
    ),
    case(
        "converged-early",
        "CTA 1 converged and left before the third use of a barrier whose count wraps",
        cause="missing-arrival",
        launches=launch("jacobi", 4, 5),
        builds=builds("75 90"),
        lengths={9: 0},
    ),
    case(
        "third-sweep-slow",
        "CTA 1 is slow in the third sweep",
        cause=None,
        launches=launch("jacobi", 4, 5),
        builds=builds("100"),
        lengths={9: SLOW},
        twin_of="converged-early",
    ),
    case(
        "two-slots-rotated",
        "CTA 0 cleared level 0's counter for level 2 while the others still polled it",
        cause="lost-increment",
        launches=launch("bfs_two_slots", 4, 4),
        builds=builds("86 90"),
        schedule=leaders_first(lambda x, y, z: True),
        unsettled=("suspect_stores",),
    ),
    case(
        "three-slots-rotated",
        "CTA 2 is slow in level 4, whose counter has been used and cleared before",
        cause=None,
        launches=launch("bfs_three_slots", 4, 6),
        builds=builds("86 120"),
        lengths={18: SLOW},
        schedule=patiently(20),
        twin_of="two-slots-rotated",
    ),
    case(
        "reader-never-drains",
        "Reader CTA 1 returned with its read lock, and the writer waits for it to drain",
        cause="abandoned-lock",
        launches=launch("use_cache", 4, NOBODY),
        builds=builds("80 100"),
        lengths={1: 0},
        schedule=readers_first,
        also_fits=("missing-arrival",),
    ),
    case(
        "reader-upgrades",
        "CTA 1 wants the write lock while it holds a read lock, so it waits for itself, and the evictor for it",
        cause="missing-signal",
        launches=launch("use_cache", 4, 1),
        builds=builds("89"),
        schedule=readers_first,
        also_fits=("abandoned-lock", "missing-arrival"),
    ),
    case(
        "reader-draining",
        "Reader CTA 1 is working, and the writer has announced itself",
        cause=None,
        launches=launch("use_cache", 4, NOBODY),
        builds=builds("80"),
        lengths={1: SLOW},
        schedule=readers_first,
        twin_of="reader-never-drains",
    ),
    case(
        "queue-lock-not-passed",
        "The holder of ticket 2 returned without passing the lock on",
        cause="missing-signal",
        launches=launch("append_in_turn", 6),
        builds=builds("75 120"),
        memory=FIRST_MAY_GO,
        lengths={2: 0},
        also_fits=("abandoned-lock",),
    ),
    case(
        "queue-lock-held",
        "The holder of ticket 2 is working",
        cause=None,
        launches=launch("append_in_turn", 6),
        builds=builds("90"),
        memory=FIRST_MAY_GO,
        lengths={2: SLOW},
        twin_of="queue-lock-not-passed",
    ),
    case(
        "pop-without-push",
        "One of four producers had nothing to push, so the fourth ticket's cell is never filled",
        cause="missing-signal",
        launches=launch("push_or_pop", 8),
        builds=builds("86"),
        lengths={2: 0},
    ),
    case(
        "push-ticket-not-drawn",
        "One producer is working, and has yet to draw the ticket of the cell that is awaited",
        cause=None,
        launches=launch("push_or_pop", 8),
        builds=builds("86 100"),
        lengths={2: SLOW},
        twin_of="pop-without-push",
    ),
    case(
        "row-below-unsolved",
        "Row 4, of CTA 2, is empty and was never marked solved",
        cause="missing-signal",
        launches=launch("back_substitute", 7, 7),
        builds=builds("80 120"),
        lengths={4: 0},
        counters={"base": hex(SYNC), "length": 7},
    ),
    case(
        "row-below-slow",
        "Row 4 is being solved",
        cause=None,
        launches=launch("back_substitute", 7, 7),
        builds=builds("75"),
        lengths={4: SLOW},
        twin_of="row-below-unsolved",
    ),
    case(
        "wavefront-hole",
        "Tile (1,1) is empty and was never marked done",
        cause="missing-signal",
        launches=launch("align_tiles", (4, 3)),
        builds=builds("89"),
        lengths={5: 0},
    ),
    case(
        "wavefront-slow",
        "Tile (1,1) is being computed",
        cause=None,
        launches=launch("align_tiles", (4, 3)),
        builds=builds("89"),
        lengths={5: SLOW},
        twin_of="wavefront-hole",
    ),
]
