"""Second exits, stores that are hard to trace, outside writers, grids that share a buffer, and timeouts."""

from functools import partial

from stage.case import BATCH, OTHER_BATCH, SLOW, SYNC, TABLES, Case, Launch, Wide, builds, pack, words
from stage.schedules import in_other_process, in_turn, only_launches, patiently

rest = patiently(12)
NULL = Wide(0)
# A diamond: task 0 comes before 1 and 2, and those before 3.
DIAMOND = {TABLES: pack(SYNC + 4, SYNC + 8, SYNC + 12, NULL, NULL, SYNC + 12, NULL, NULL), SYNC: words(0, 1, 1, 2)}


def launch(kernel, grid, *parameters, batch=BATCH, **options):
    return Launch(kernel, grid, 32, pack(*batch, SYNC, *parameters), **options)


TWO_GPUS = [launch("meet_gpus", 2, 4), launch("meet_gpus", 2, 4, batch=OTHER_BATCH, device=1)]
TWO_MERGES = [launch("merge_histogram", 3), launch("merge_histogram", 1, batch=OTHER_BATCH)]

case = partial(Case, source="signals.cu", collection="unseen", schedule=rest)

CASES = [
    case(
        "shutdown-forgotten",
        "The workers have emptied their mailboxes, and CTA 0 returned without shutting them down",
        cause="missing-signal",
        launches=launch("worker_pool", 4),
        builds=builds("80 120"),
        lengths={0: 0},
    ),
    case(
        "shutdown-coming",
        "No more mail will come, and CTA 0, still working, will shut the workers down",
        cause=None,
        launches=launch("worker_pool", 4),
        builds=builds("80"),
        lengths={0: SLOW},
        twin_of="shutdown-forgotten",
    ),
    case(
        "neither-ready-nor-failed",
        "CTA 0 returned without raising either flag",
        cause="missing-signal",
        launches=launch("factorize", 3, SYNC + 128, 1),
        builds=builds("90"),
        lengths={0: 0},
    ),
    case(
        "failure-coming",
        "CTA 0 is working and will raise the failure flag, which the waiters read every 16th time",
        cause=None,
        launches=launch("factorize", 3, SYNC + 128, 0),
        builds=builds("75 90"),
        lengths={0: SLOW},
        twin_of="neither-ready-nor-failed",
    ),
    case(
        "task-skipped",
        "Task 2 is empty and returned without counting down task 3's inputs",
        cause="missing-arrival",
        launches=Launch("run_tasks", 4, 64, pack(*BATCH, TABLES, SYNC)),
        builds=builds("89 100"),
        memory=DIAMOND,
        lengths={2: 0},
        also_fits=("missing-signal",),
    ),
    case(
        "task-running",
        "Task 0 is running, and the others follow it through a table of pointers",
        cause=None,
        launches=Launch("run_tasks", 4, 64, pack(*BATCH, TABLES, SYNC)),
        builds=builds("89"),
        memory=DIAMOND,
        lengths={0: SLOW},
        twin_of="task-skipped",
    ),
    case(
        "both-ends-receive",
        "Both CTAs were given the receiver's role, so nobody writes the word that they watch",
        cause="missing-signal",
        launches=launch("ping_pong", 2, TABLES, 3),
        builds=builds("86"),
        memory={TABLES: words(0, 0)},
        also_fits=("external-wait",),
    ),
    case(
        "receiver-busy",
        "The receiver is working on the first message, and will acknowledge it",
        cause=None,
        launches=launch("ping_pong", 2, TABLES, 3),
        builds=builds("86 120"),
        memory={TABLES: words(1, 0)},
        lengths={1: SLOW},
        twin_of="both-ends-receive",
    ),
    case(
        "operation-does-not-notify",
        "CTA 1's opcode chose the function that does not count itself done",
        cause="missing-arrival",
        launches=launch("interpret", 4, TABLES),
        builds=builds("90"),
        memory={TABLES: words(1, 0, 1)},
        also_fits=("missing-signal",),
    ),
    case(
        "operation-will-notify",
        "CTA 1 is working, and will count itself done in a function called through a pointer",
        cause=None,
        launches=launch("interpret", 4, TABLES),
        builds=builds("80 90"),
        memory={TABLES: words(1, 1, 1)},
        lengths={1: SLOW},
        twin_of="operation-does-not-notify",
    ),
    case(
        "server-idle",
        "A persistent kernel has answered one request, and the host will send the next",
        cause="external-wait",
        launches=Launch("serve_host", 1, 64, pack(*BATCH, SYNC)),
        builds=builds("75 100"),
        memory={SYNC: words(1)},
        outsider_will_write=True,
        highest_certainty="likely",
    ),
    case(
        "other-gpu-late",
        "The other GPU, in another process, is working and will add to the system-scope counter",
        cause="external-wait",
        launches=TWO_GPUS,
        builds=builds("80"),
        lengths={16: SLOW, 17: SLOW},
        schedule=in_other_process((1,), rest),
        outsider_will_write=True,
        highest_certainty="likely",
        also_fits=("missing-arrival",),
    ),
    case(
        "other-gpu-never-launched",
        "The other GPU's process died before its launch, so the system-scope counter stays at 2 of 4",
        cause="external-wait",
        launches=TWO_GPUS[0],
        builds=builds("90"),
        highest_certainty="likely",
        also_fits=("missing-arrival",),
    ),
    case(
        "other-gpu-working",
        "The other GPU is in the same core, and working",
        cause=None,
        launches=TWO_GPUS,
        builds=builds("90"),
        lengths={16: SLOW},
        twin_of="other-gpu-never-launched",
    ),
    case(
        "ring-consumer-quit",
        "The consumer returned at the empty third item, and the producer waits for room",
        cause="missing-signal",
        launches=launch("stream_items", 2, 12),
        builds=builds("75 89"),
        lengths={2: 0},
    ),
    case(
        "ring-consumer-slow",
        "The consumer is working on the third item, and the ring is full",
        cause=None,
        launches=launch("stream_items", 2, 12),
        builds=builds("89"),
        lengths={2: SLOW},
        twin_of="ring-consumer-quit",
    ),
    case(
        "solvers-wait-for-each-other",
        "Two kernels each wait for the other's flag before they raise their own",
        cause="missing-signal",
        launches=[launch("solve_fluid", 1, 1), launch("solve_solid", 1)],
        builds=builds("86 100"),
        has_one_root=False,
    ),
    case(
        "other-solver-working",
        "One kernel waits for the other, which is working",
        cause=None,
        launches=[launch("solve_fluid", 1, 0), launch("solve_solid", 1)],
        builds=builds("86"),
        lengths={1: SLOW},
        twin_of="solvers-wait-for-each-other",
    ),
    case(
        "mutex-left-by-earlier-grid",
        "A launch that has finished returned with the mutex held",
        cause="abandoned-lock",
        launches=TWO_MERGES,
        builds=builds("120"),
        lengths={16: 0},
        schedule=in_turn(only_launches(1), rest),
    ),
    case(
        "mutex-held-by-other-grid",
        "A launch on another stream holds the mutex, and is working",
        cause=None,
        launches=TWO_MERGES,
        builds=builds("80 120"),
        lengths={16: SLOW},
        schedule=in_turn(only_launches(1), rest),
        twin_of="mutex-left-by-earlier-grid",
    ),
    case(
        "trap-in-half-an-hour",
        "CTA 0 returned without signalling, and the waiters will trap at their deadline",
        cause="missing-signal",
        launches=launch("wait_or_trap", 3, 1800),
        builds=builds("80 100"),
        lengths={0: 0},
    ),
    case(
        "signal-before-deadline",
        "CTA 0 is working, and will signal long before the deadline",
        cause=None,
        launches=launch("wait_or_trap", 3, 1800),
        builds=builds("80"),
        lengths={0: SLOW},
        twin_of="trap-in-half-an-hour",
    ),
    case(
        "timeout-retried-forever",
        "CTA 0 returned without signalling, and each timeout only starts another attempt",
        cause="missing-signal",
        launches=launch("wait_with_retries", 3, 20),
        builds=builds("89"),
        lengths={0: 0},
    ),
    case(
        "timeout-then-recompute",
        "CTA 0 returned without signalling, and the waiters will give up and compute the value",
        cause=None,
        launches=launch("wait_or_recompute", 3, 2000),
        builds=builds("89 120"),
        lengths={0: 0},
        twin_of="timeout-retried-forever",
    ),
]
