"""Kernels after public hang reports."""

from functools import partial

from stage.case import (
    BATCH,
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
    pack,
    words,
)
from stage.schedules import in_other_process, in_turn, late_warps, patiently, short_turns, started

PEER = 0x7F9C7E000000
HOST = 0x7F9C7F000000
rest = patiently(8)
cta_1_first = in_turn(started(lambda x, y, z: x == 1), rest)


def push_rank(rank, batch=BATCH, box=0):
    return Launch(
        "push_reduce", 2, 64, pack(*batch, SYNC + box, PEER + box, TABLES + 64 * rank + box // 256, rank), device=rank
    )


def two_streams(machine):
    machine.run(lambda grid, index: grid.number < 2, patience=8)
    machine.run(may_run=lambda warp: warp.cta.grid.number >= 2)
    machine.run(may_run=lambda warp: warp.cta.grid.number == warp.cta.index[0])
    rest(machine)


def ring_rank(rank, steps):
    return Launch("ring_ll", 1, 64, pack(*(OTHER_BATCH if rank else BATCH), TABLES + 64 * rank, steps), device=rank)


CONNECTIONS = {
    TABLES: pack(SYNC, PEER, Wide(1000), HOST),
    TABLES + 64: pack(PEER, SYNC, Wide(1000), HOST),
    HOST: bytes(64),
    PEER: bytes(8192),
}
LOCKED = Launch("locked_add", 4, 64, pack(*BATCH, SYNC, 2), shared=16)
MLA = Launch("mla_split", 2, 96, pack(*BATCH))
GROUPED = Launch("grouped_gemm", 3, 96, pack(*BATCH, TABLES, TABLES + 64))


def broadcast_is_no_wait(poll):
    return SATISFIED if poll.space == "shared" else UNSETTLED


case = partial(Case, source="reports.cu", schedule=rest, collection="hard")

CASES = [
    case(
        "shared-communicator",
        "Two grids poll one inbox; in each slot one consumed the data and restored the sentinel, so the "
        "other waits for ever",
        cause="external-wait",
        launches=[push_rank(0), push_rank(0), push_rank(1), push_rank(1)],
        builds=builds("90"),
        memory={PEER: bytes(16384)},
        schedule=in_other_process((2, 3), two_streams),
        highest_certainty="likely",
        also_fits=("missing-signal", "lost-increment"),
        has_one_root=False,
        report="sgl-project/sglang#31117",
    ),
    case(
        "shared-communicator-no-memory",
        "Two grids poll one inbox; in each slot one consumed the data and restored the sentinel, so the "
        "other waits for ever",
        cause="external-wait",
        launches=[push_rank(0), push_rank(0), push_rank(1), push_rank(1)],
        builds=builds("90"),
        memory={PEER: bytes(16384)},
        schedule=in_other_process((2, 3), two_streams),
        has_memory=False,
        highest_certainty="likely",
        also_fits=("missing-signal", "lost-increment", "unexplained-wait"),
        has_one_root=False,
        report="sgl-project/sglang#31117",
    ),
    case(
        "own-communicators",
        "Each stream has its own inbox, and the peer in the same core is slow",
        cause=None,
        launches=[push_rank(0), push_rank(0, box=8192), push_rank(1, OTHER_BATCH), push_rank(1, OTHER_BATCH, 8192)],
        builds=builds("90"),
        memory={PEER: bytes(16384)},
        lengths={16: SLOW, 17: SLOW},
        twin_of="shared-communicator",
        report="sgl-project/sglang#31117",
    ),
    case(
        "ll-peer-stopped",
        "The peer ran one step fewer; the high half of each 64-bit line never becomes 1003",
        cause="external-wait",
        launches=[ring_rank(0, 3), ring_rank(1, 2)],
        builds=builds("90"),
        memory=CONNECTIONS,
        schedule=in_other_process((1,), rest),
        highest_certainty="likely",
        report="NVIDIA/nccl#558",
    ),
    case(
        "ll-peer-stopped-no-memory",
        "The peer ran one step fewer; the high half of each 64-bit line never becomes 1003",
        cause="external-wait",
        launches=[ring_rank(0, 3), ring_rank(1, 2)],
        builds=builds("90"),
        memory=CONNECTIONS,
        has_memory=False,
        highest_certainty="likely",
        schedule=in_other_process((1,), rest),
        also_fits=("unexplained-wait",),
        report="NVIDIA/nccl#558",
    ),
    case(
        "ll-peer-slow",
        "The peer, in the same core, is computing before it sends",
        cause=None,
        launches=[ring_rank(0, 3), ring_rank(1, 3)],
        builds=builds("90"),
        memory=CONNECTIONS,
        lengths={16: SLOW},
        twin_of="ll-peer-stopped",
        report="NVIDIA/nccl#558",
    ),
    case(
        "triton-lock-kept",
        "CTA 1 has an empty tile, skipped both releases and exited",
        cause="abandoned-lock",
        launches=LOCKED,
        builds=builds("89 90"),
        lengths={1: 0},
        schedule=cta_1_first,
        expected=broadcast_is_no_wait,
        report="shawntan/stickbreaking-attention#7",
    ),
    case(
        "triton-lock-kept-no-memory",
        "CTA 1 has an empty tile, skipped both releases and exited",
        cause="abandoned-lock",
        launches=LOCKED,
        builds=builds("89"),
        lengths={1: 0},
        schedule=cta_1_first,
        has_memory=False,
        highest_certainty="likely",
        also_fits=("unexplained-wait",),
        expected=broadcast_is_no_wait,
        report="shawntan/stickbreaking-attention#7",
    ),
    case(
        "triton-lock-held",
        "The holders are working",
        cause=None,
        launches=LOCKED,
        builds=builds("90"),
        lengths=dict.fromkeys(range(4), SLOW),
        twin_of="triton-lock-kept",
        report="shawntan/stickbreaking-attention#7",
    ),
    case(
        "arrives-twice",
        "In CTA 1 warp 2 arrived twice, so barrier 3 filled without warp 0, which now waits alone",
        cause="barrier-mismatch",
        launches=MLA,
        builds=builds("89"),
        lengths={6: 0},
        schedule=late_warps(lambda warp: warp.number == 0),
        report="vllm-project/vllm#26026",
    ),
    case(
        "arrives-once-slow",
        "Warp 1 arrived and exited, warp 0 waits, and warp 2 is still working",
        cause=None,
        launches=MLA,
        builds=builds("89"),
        lengths={6: SLOW},
        twin_of="arrives-twice",
        report="vllm-project/vllm#26026",
    ),
    case(
        "consumers-left",
        "CTA 1's consumers read a stale tile count of 0 and exited; its load thread waits on empty[0]",
        cause="mbarrier-stall",
        launches=GROUPED,
        builds=builds("90"),
        memory={TABLES: words(4, 4, 4), TABLES + 64: words(4, 0, 4)},
        schedule=patiently(60),
        report="marin-community/marin#8870",
    ),
    case(
        "consumers-left-no-memory",
        "CTA 1's consumers read a stale tile count of 0 and exited; its load thread waits on empty[0]",
        cause="mbarrier-stall",
        launches=GROUPED,
        builds=builds("90"),
        memory={TABLES: words(4, 4, 4), TABLES + 64: words(4, 0, 4)},
        schedule=patiently(60),
        has_memory=False,
        highest_certainty="likely",
        also_fits=("unexplained-wait",),
        report="marin-community/marin#8870",
    ),
    case(
        "consumers-slow",
        "CTA 1's consumers are working on the first tile",
        cause=None,
        launches=GROUPED,
        builds=builds("90"),
        memory={TABLES: words(4, 4, 4), TABLES + 64: words(4, 4, 4)},
        lengths={1: SLOW},
        schedule=patiently(60),
        twin_of="consumers-left",
        report="marin-community/marin#8870",
    ),
    case(
        "triton-lock-just-won",
        "A CTA has just won a lock and is between the CAS and its broadcast",
        cause=None,
        launches=LOCKED,
        builds=builds("89"),
        lengths=dict.fromkeys(range(4), 6),
        schedule=short_turns(4),
        twin_of="triton-lock-kept",
        report="shawntan/stickbreaking-attention#7",
    ),
    case(
        "triton-lock-two-winners",
        "CTAs 2 and 3 have each just won a lock and are between the CAS and its broadcast",
        cause=None,
        launches=LOCKED,
        builds=builds("89"),
        lengths=dict.fromkeys(range(4), 6),
        schedule=short_turns(31),
        twin_of="triton-lock-kept",
        report="shawntan/stickbreaking-attention#7",
    ),
    case(
        "triton-lock-kept-at-cas",
        "CTA 1 exited holding both locks, and the others are caught at different points of the retry loop",
        cause="abandoned-lock",
        launches=LOCKED,
        builds=builds("89"),
        lengths={1: 0},
        schedule=in_turn(cta_1_first, short_turns(1)),
        expected=broadcast_is_no_wait,
        report="shawntan/stickbreaking-attention#7",
    ),
]
