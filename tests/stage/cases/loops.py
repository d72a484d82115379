"""Loops that are no wait, loops that never end, and faults."""

from functools import partial

from stage.case import BATCH, SLOW, SYNC, TABLES, Case, Launch, Wide, builds, pack, words
from stage.schedules import briefly

case = partial(Case, source="loops.cu")
busy = partial(case, cause=None, schedule=briefly(12))
SCATTER = Launch("scatter", 4, 64, pack(*BATCH, TABLES))

CASES = [
    busy(
        "volatile-sum",
        "A counted loop over an array of volatile words",
        launches=Launch("sum_volatile", 2, 32, pack(*BATCH, SYNC, 16384)),
        builds=builds("75 90", debug="89"),
    ),
    busy(
        "volatile-resampled",
        "A counted loop that reads one volatile word again and again",
        launches=Launch("sample_one_word", 2, 64, pack(*BATCH, SYNC, 1000)),
        builds=builds("80 120", debug="100"),
    ),
    busy(
        "volatile-search",
        "A loop that ends on a volatile read, and moves on through memory",
        launches=Launch("find_terminator", 2, 64, pack(*BATCH, SYNC)),
        builds=builds("89 100", debug="89"),
        memory={SYNC + 4000: words(-1)},
    ),
    busy(
        "bounded-poll",
        "A poll that gives up after a number of attempts",
        launches=Launch("poll_some_times", 2, 64, pack(*BATCH, SYNC, 1000)),
        builds=builds("80 90", debug="89"),
    ),
    busy(
        "deadline-poll",
        "A poll that gives up when clock64() passes a deadline",
        launches=Launch("poll_until_deadline", 2, 64, pack(*BATCH, SYNC, Wide(200_000))),
        builds=builds("75 120", debug="100"),
    ),
    busy(
        "wide-cas-retry",
        "Every thread retries a 64-bit compare-and-swap",
        launches=Launch("mix_wide", 4, 64, pack(*BATCH, SYNC)),
        builds=builds("80 120", debug="89"),
    ),
    busy(
        "tile-stealing",
        "One thread of each CTA takes the next tile from a counter, between barriers",
        launches=Launch("steal_tiles", 3, 64, pack(*BATCH, SYNC, 200)),
        builds=builds("89 90", debug="100"),
    ),
    busy(
        "item-stealing",
        "Every thread takes the next item from a counter",
        launches=Launch("steal_items", 2, 64, pack(*BATCH, SYNC, 50_000)),
        builds=builds("75 100", debug="89"),
    ),
    case(
        "zero-stride",
        "A counted loop whose stride is 0 in one CTA",
        "endless-loop",
        launches=Launch("stride_by_length", 3, 64, pack(*BATCH, 8)),
        builds=builds("80 120", debug="89"),
        lengths={1: 0},
    ),
    busy(
        "long-stride-loop",
        "The same counted loop with a stride of 2",
        launches=Launch("stride_by_length", 3, 64, pack(*BATCH, 4000)),
        builds=builds("80 120", debug="89"),
        twin_of="zero-stride",
    ),
    case(
        "hoisted-poll",
        "The flag is not volatile, so its load was moved out of the loop",
        "endless-loop",
        launches=Launch("hoisted_poll", 3, 64, pack(*BATCH, SYNC)),
        builds=builds("75 90 100"),
        memory={SYNC: words(1, 0, 0)},
    ),
    case(
        "wild-store",
        "One CTA stores far outside its buffer",
        "fault",
        launches=SCATTER,
        builds=builds("80 90 120", debug="100"),
        memory={TABLES: words(0, 1, 2**20, 3)},
    ),
    case(
        "scatter-busy",
        "The same kernel, with every destination in range and one CTA still working",
        None,
        launches=SCATTER,
        builds=builds("80 120"),
        memory={TABLES: words(0, 1, 2, 3)},
        lengths={2: SLOW},
        twin_of="wild-store",
    ),
    case(
        "trap-before-barrier",
        "One CTA traps, and the rest wait for it at a grid barrier",
        "fault",
        launches=Launch("checked_then_meet", 4, 64, pack(*BATCH, SYNC)),
        builds=builds("89 90"),
        expected=4,
        lengths={1: 0},
    ),
]
