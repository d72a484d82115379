"""Each case is a function of the core's path. It writes the core and returns the right answer."""

import struct
from functools import partial

from stage.case import Launch, Wide, pack, words

from real.nccl import healthy_rank, lone_rank, whole_ring
from real.nccl_cluster import Job
from real.nccl_releases import DEFAULT, RELEASES
from real.small_kernels import Program, healthy, hung
from real.triton_matmul import Matmul, healthy_instant, refused_allocation, short_copy

FROM_RANK_2 = [(0, 2, "receive"), (1, 2, "receive")]
TO_RANK_4 = [(0, 4, "send"), (1, 4, "send")]
UNREAD = {(0, 3): 8, (1, 3): 8}
SHUFFLED = {"ring": (0, 5, 3, 1, 4, 2), "channels": 1, "first_channel": 5}
PAIR, THREE = ({"ring": tuple(range(size)), "channels": 1} for size in (2, 3))
SPECIALISED = Matmul(sm=100, specialised=True)
TABLE, FLAGS, ROLES, OUTPUT = 0x7F9C7C000000, 0x7F9C7D000000, 0x7F9C7E000000, 0x7F9C7F000000
# The peer's flag, our own, the step so far and the abort flag. Thread 0 waits and thread 63 posts.
CONNECTION = {
    TABLE: struct.pack("<4Q", FLAGS, FLAGS + 256, 40, 0),
    FLAGS: struct.pack("<Q", 40) * 64,
    ROLES: words(1, *[0] * 62, 2),
}
ROLE_TRUTH = "Thread 0 waits for a peer's flag to reach 42, and the store by thread 63 goes to another word."
ONE_FLAG = {FLAGS: words(40), OUTPUT: bytes(64)}
# CUB's statuses: 32 tiles of padding that are out of bounds, then the tiles, which are not valid yet.
TILE_STATES = words(0, 0) * 32 + words(99, 0) * 6
TILE_BYTES = 256


def look_back(empty_tile):
    launch = Launch("cub_look_back", 6, 64, pack(FLAGS, OUTPUT, empty_tile))
    return Program("cub_look_back.cu", 90, launch, {FLAGS: TILE_STATES, OUTPUT: words(1) * 6 * 64})


def grid_sync(short_from):
    launch = Launch("grid_sync", 5, 64, pack(OUTPUT, 4, short_from), cooperative_workspace=FLAGS)
    return Program("grid_sync.cu", 90, launch, {FLAGS: bytes(64), OUTPUT: bytes(4 * 5 * 64)})


def pipelines(sm):
    def program(consumed=8, expected_bytes=TILE_BYTES):
        launch = Launch("cutlass_pipeline", 2, 256, pack(TABLE, OUTPUT, 8, consumed, expected_bytes))
        return Program("cutlass_pipeline.cu", sm, launch, {TABLE: bytes(8 * TILE_BYTES), OUTPUT: bytes(1024)})

    short = "Each stage expects twice the bytes that its copy brings."
    yield f"cutlass-sm_{sm}-bytes", partial(hung, program(expected_bytes=2 * TILE_BYTES), "mbarrier-stall", short)
    gone = "The consumers exited after 3 of 8 tiles, so the producer never gets a stage back."
    yield f"cutlass-sm_{sm}-consumers-gone", partial(hung, program(consumed=3), "mbarrier-stall", gone)
    yield f"cutlass-sm_{sm}-healthy", partial(healthy, program(), 6)


CASES = {
    "nccl-simple": partial(lone_rank, Job("Simple"), 3, FROM_RANK_2),
    "nccl-ll": partial(lone_rank, Job("LL"), 3, FROM_RANK_2),
    "nccl-ll128": partial(lone_rank, Job("LL128"), 3, FROM_RANK_2),
    "nccl-simple-send": partial(lone_rank, Job("Simple", unread=UNREAD), 3, TO_RANK_4),
    "nccl-ll-send": partial(lone_rank, Job("LL", unread=UNREAD), 3, TO_RANK_4),
    "nccl-ll128-send": partial(lone_rank, Job("LL128", unread=UNREAD), 3, TO_RANK_4),
    "nccl-ll-proxy": partial(lone_rank, Job("LL", has_proxy=True, step=1237, **SHUFFLED), 3, [(5, 5, "receive")]),
    "nccl-all-gather": partial(lone_rank, Job("LL", "AllGather", step=0, **SHUFFLED), 0, [(5, 2, "receive")]),
    "nccl-all-gather-simple": partial(lone_rank, Job("Simple", "AllGather", **PAIR), 1, [(0, 0, "receive")]),
    "nccl-reduce-scatter": partial(lone_rank, Job("LL128", "ReduceScatter", **SHUFFLED), 4, [(5, 1, "receive")]),
    "nccl-tree-ll": partial(lone_rank, Job("LL", algorithm="TREE", channels=1), 6, [(0, 2, "receive")]),
    "nccl-tree-simple": partial(
        lone_rank, Job("Simple", algorithm="TREE", channels=1), 1, [(0, peer, "receive") for peer in (0, 3, 4)]
    ),
    "nccl-send-receive": partial(lone_rank, Job("Simple", "SendRecv"), 3, [(0, 1, "receive"), (1, 1, "receive")]),
    "nccl-send-receive-ll": partial(
        lone_rank, Job("LL", "SendRecv", channels=1, unread=UNREAD), 3, [(0, 1, "receive"), (0, 5, "send")]
    ),
    "nccl-simple-healthy": partial(healthy_rank, Job("Simple", **PAIR), 1),
    "nccl-ll-healthy": partial(healthy_rank, Job("LL", **PAIR), 1),
    "nccl-all-gather-healthy": partial(healthy_rank, Job("LL", "AllGather", **PAIR), 1),
    "nccl-reduce-scatter-healthy": partial(healthy_rank, Job("LL128", "ReduceScatter", **PAIR), 1),
    "nccl-tree-healthy": partial(healthy_rank, Job("LL", algorithm="TREE", **PAIR), 0),
    "nccl-send-receive-healthy": partial(healthy_rank, Job("Simple", "SendRecv", **THREE), 1),
    "ring": partial(whole_ring, Job("Simple", ring=(0, 1, 2)), 1),
    "ring-ll": partial(whole_ring, Job("LL", "AllGather", ring=(0, 2, 1), channels=1), 2),
    "triton-short-copy": partial(short_copy, Matmul(sm=90), 1, 11),
    "triton-specialised-short-copy": partial(short_copy, SPECIALISED, 1, 11),
    "triton-specialised-tensor-memory": partial(refused_allocation, SPECIALISED, "tcgen05.alloc"),
    "triton-specialised-registers": partial(refused_allocation, SPECIALISED, "setmaxnreg"),
    "triton-specialised-healthy-early": partial(healthy_instant, SPECIALISED, 14),
    "triton-specialised-healthy-late": partial(healthy_instant, SPECIALISED, 24),
    "device-global": partial(
        hung, Program("device_global.cu", 90, Launch("device_global", 6, 64, pack(4))),
        "missing-arrival", "CTAs 4 and 5 exited without adding to the __device__ counter that the others wait on.",
    ),
    "jump-table": partial(
        hung, Program("jump_table.cu", 100, Launch("jump_table", 2, 256, pack(FLAGS, OUTPUT, 41)), ONE_FLAG),
        "external-wait", "Warp 3 waits, behind a jump table, for a flag that nothing in the kernel writes.",
    ),
    "role-pointer": partial(
        hung, Program("role_pointer.cu", 90, Launch("role_pointer", 1, 64, pack(TABLE, Wide(42))), CONNECTION),
        "external-wait", ROLE_TRUTH,
    ),
    "role-pointer-looped": partial(
        hung, Program("role_pointer.cu", 90, Launch("role_pointer_looped", 1, 64, pack(TABLE, ROLES, 4)), CONNECTION),
        "external-wait", ROLE_TRUTH,
    ),
    "cub-look-back": partial(hung, look_back(2), "missing-signal", "Tile 2 exited without publishing its sum."),
    "cub-look-back-healthy": partial(healthy, look_back(-1), 4),
    "grid-sync": partial(hung, grid_sync(3), "missing-arrival", "CTAs 3 and 4 exited before the last grid sync."),
    "grid-sync-healthy": partial(healthy, grid_sync(5), 4),
    **dict(pipelines(90)),
    **dict(pipelines(100)),
}  # fmt: skip
# Each further function of NCCL takes seconds to analyse, so the suite leaves these to `python -m real`.
SLOW = {
    "nccl-all-gather-simple", "nccl-reduce-scatter", "nccl-tree-simple", "nccl-send-receive", "ring",
    "nccl-simple-healthy", "nccl-ll-healthy", "nccl-reduce-scatter-healthy", "nccl-tree-healthy",
    "nccl-send-receive-healthy",
}  # fmt: skip


def on_release(version, sm):
    for protocol in ("Simple", "LL", "LL128"):
        for direction, peer, unread in ("receive", 5, {}), ("send", 1, {(5, 3): 8}):
            job = Job(protocol, unread=unread, version=version, sm=sm, **SHUFFLED)
            name = f"release-{version}-sm_{sm}-{protocol.lower()}-{direction}"
            yield name, partial(lone_rank, job, 3, [(5, peer, direction)])


# These fetch a wheel for each release, so they are staged only when asked for by name.
BUILDS = [*((version, 90) for version in RELEASES), ("2.19.3", 80), ("2.21.5", 80), (DEFAULT, 80), (DEFAULT, 100)]
ON_REQUEST = {name: case for build in BUILDS for name, case in on_release(*build)}


def hung_nccl_core(folder, name="nccl-ll"):
    """Stages a core of 115 MB in which rank 3 waits for rank 2 on channels 0 and 1, and returns its path."""
    CASES[name](folder / name)
    return folder / f"{name}.nvcudmp"
