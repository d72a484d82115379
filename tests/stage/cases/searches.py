"""Loops that never end on bad data, and the same loops on data that is only long."""

from functools import partial

from stage.case import BATCH, DATA, TABLES, Case, Launch, builds, float_bits, pack, words
from stage.schedules import briefly, patiently

EMPTY = 0xFFFFFFFF


def launch(kernel, *parameters, block=32):
    return Launch(kernel, 1, block, pack(*BATCH, *parameters))


def floats(usual, **unusual):
    """A value for each of 32 lanes. `lane7=...` sets one apart."""
    return words(*(float_bits(unusual.get(f"lane{lane}", usual)) for lane in range(32)))


def chains(rows, last):
    """Bucket 1 has `rows` rows, of which the last links to `last`. The other buckets are empty."""
    links = [*range(1, rows), last]
    return {TABLES: words(-1, 0, -1, -1), DATA: b"".join(words(row % 32, link) for row, link in enumerate(links))}


hung = partial(Case, source="searches.cu", collection="unseen", cause="endless-loop", schedule=patiently(60))
healthy = partial(hung, cause=None, schedule=briefly(8))

CASES = [
    hung(
        "parents-in-a-cycle",
        "Nodes 40, 41 and 42 are each other's parents, and node 7 hangs below them",
        launches=launch("label_components", DATA, 48, block=64),
        builds=builds("80 120"),
        memory={DATA: words(*({7: 40, 40: 41, 41: 42, 42: 40}.get(node, 0) for node in range(48)))},
    ),
    healthy(
        "parents-in-a-line",
        "The tree is one branch of 900 nodes",
        launches=launch("label_components", DATA, 48, block=64),
        builds=builds("80"),
        memory={DATA: words(*range(1, 900), 899)},
        twin_of="parents-in-a-cycle",
    ),
    hung(
        "bucket-chain-loops",
        "Row 23 of a bucket's chain links back to row 9",
        launches=launch("count_matches", TABLES, DATA),
        builds=builds("86", debug="90"),
        memory=chains(24, 9),
    ),
    healthy(
        "bucket-chain-long",
        "One bucket has 700 rows",
        launches=launch("count_matches", TABLES, DATA),
        builds=builds("86"),
        memory=chains(700, -1),
        twin_of="bucket-chain-loops",
    ),
    hung(
        "insert-into-full-table",
        "Six keys go into a table with four free slots",
        launches=launch("insert_keys", DATA, 64, 6),
        builds=builds("75 90"),
        memory={DATA: words(*(EMPTY if slot % 16 == 3 else slot for slot in range(64)))},
    ),
    healthy(
        "insert-into-crowded-table",
        "Six keys go into a table of 512 with eight free slots together",
        launches=launch("insert_keys", DATA, 512, 6),
        builds=builds("90"),
        memory={DATA: words(*(EMPTY if slot < 8 else slot for slot in range(512)))},
        twin_of="insert-into-full-table",
    ),
    hung(
        "miss-in-full-table",
        "The keys are absent from a table with no empty slot",
        launches=launch("find_keys", DATA, 97),
        builds=builds("89 100"),
        memory={DATA: words(*range(97))},
    ),
    healthy(
        "miss-in-crowded-table",
        "The keys are absent from a table of 769 with one empty slot",
        launches=launch("find_keys", DATA, 769),
        builds=builds("89"),
        memory={DATA: words(*range(768), EMPTY)},
        twin_of="miss-in-full-table",
    ),
    hung(
        "rescale-nan",
        "Lane 3 scales a NaN and lane 20 an infinity",
        launches=launch("rescale", DATA, float_bits(0.5)),
        builds=builds("80 120"),
        memory={DATA: floats(40, lane3=float("nan"), lane20=float("inf"))},
    ),
    healthy(
        "rescale-huge",
        "Lane 3 scales 1e30 down by a tenth at a time",
        launches=launch("rescale", DATA, float_bits(0.9)),
        builds=builds("120"),
        memory={DATA: floats(40, lane3=1e30)},
        twin_of="rescale-nan",
    ),
    hung(
        "step-absorbed",
        "Lane 11 has reached 2^24, where adding 1 changes nothing",
        launches=launch("march_rays", DATA, float_bits(20), float_bits(1)),
        builds=builds("86"),
        memory={DATA: floats(0, lane11=2**24 - 8)},
    ),
    healthy(
        "step-small",
        "Each ray takes 800 steps",
        launches=launch("march_rays", DATA, float_bits(200), float_bits(0.25)),
        builds=builds("86"),
        memory={DATA: floats(5)},
        twin_of="step-absorbed",
    ),
    hung(
        "byte-index-wraps",
        "An 8-bit index counts to 300",
        launches=launch("sum_row", 300),
        builds=builds("75 100"),
    ),
    healthy(
        "byte-index-fits",
        "An 8-bit index counts to 255",
        launches=launch("sum_row", 255),
        builds=builds("75"),
        twin_of="byte-index-wraps",
    ),
    hung(
        "short-index-wraps",
        "A 16-bit index strides toward 65,536, storing the same values again and again",
        launches=launch("fill_tile", 65536, 7, block=64),
        builds=builds("90"),
    ),
    healthy(
        "short-index-fits",
        "A 16-bit index strides toward 64,000",
        launches=launch("fill_tile", 64000, 7, block=64),
        builds=builds("90"),
        schedule=briefly(3),
        twin_of="short-index-wraps",
    ),
]
