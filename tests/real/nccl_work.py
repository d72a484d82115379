"""The kernel arguments and the work that NCCL's host code would write for a job."""

import struct

ELEMENTS_PER_CHANNEL = 8192
# Protocol: warps in a CTA, and the chunk size in the protocol's own grains.
SHAPES = {"LL": (16, 256), "LL128": (20, 8), "Simple": (17, 64)}
GRAIN_ELEMENTS = {"LL": 4, "LL128": 480, "Simple": 128}
TREE_WARPS, SEND_RECEIVE_WARPS = 20, 8
CHUNK_OF_32_KIB = 104  # in NCCL's eight-bit floating point
SEND_RECEIVE, COLLECTIVE = 0, 1


def warps(job):
    if job.collective == "SendRecv":
        return SEND_RECEIVE_WARPS
    return TREE_WARPS if (job.algorithm, job.protocol) == ("TREE", "Simple") else SHAPES[job.protocol][0]


def arguments(job, rank, communicator, function, allocate):
    """The kernel's parameters. `function` is an index into ncclDevFuncTable."""
    buffers = [allocate(bytes(4 * ELEMENTS_PER_CHANNEL * job.channels * len(job.ring))) for _ in range(2)]
    mask = sum(1 << channel for channel in job.channel_numbers)
    if job.release.work != "batches":
        header = struct.pack("<iH2B", 0, function, 1, COLLECTIVE)  # the last work, and not in the FIFO
        works = [(header + element(job, part, buffers)).ljust(512, b"\0") for part in range(job.channels)]
        return struct.pack("<3Q", communicator, mask, allocate(b"".join(works)))
    # An ncclDevKernelArgs, an ncclDevWorkBatch for each channel, and the one work that they share.
    header = struct.pack("<2Q16x", communicator, mask)
    kind = SEND_RECEIVE if job.collective == "SendRecv" else COLLECTIVE
    batch = struct.pack("<IIQ", kind << 15 | function << 17, len(header) + 16 * job.channels, 1)
    work = send_and_receive(job, rank, buffers) if kind == SEND_RECEIVE else collective(job, buffers)
    return (header + batch * job.channels + work).ljust(4096, b"\0")


def collective(job, buffers):
    """An ncclDevWorkColl."""
    release, grains = job.release, SHAPES[job.protocol][1]
    work = struct.pack("<3B", job.channel_numbers[0], job.channel_numbers[-1], warps(job))
    work = (work.ljust(release.buffers_at, b"\0") + struct.pack("<2Q", *buffers)).ljust(release.counts_at, b"\0")
    counts = [ELEMENTS_PER_CHANNEL * (job.channels > fewer) for fewer in (0, 2, 1)]  # first, middle, last
    return work + struct.pack("<4Q", *counts, grains | grains << 21 | grains << 42)


def send_and_receive(job, rank, buffers):
    """An ncclDevWorkP2p that sends to the next rank but one, and receives from the last but one."""
    sizes, peers = [ELEMENTS_PER_CHANNEL * job.channels] * 2, (job.neighbour(rank, 2), job.neighbour(rank, -2))
    channels = job.channels, 0, job.channels, job.channels
    both_low_latency = 3 * (job.protocol == "LL")
    return struct.pack("<4Q2i7B", *buffers, *sizes, *peers, *channels, *[CHUNK_OF_32_KIB] * 2, both_low_latency)


def element(job, part, buffers):
    """An ncclWorkElem, for one of the channels."""
    total, chunk = ELEMENTS_PER_CHANNEL * job.channels, SHAPES[job.protocol][1] * GRAIN_ELEMENTS[job.protocol]
    if job.release.work == "2.19":
        return struct.pack("<2B6x4QI2B", 1, warps(job), *buffers, total, chunk, 0, part, job.channels)
    start = bytes([1, warps(job)] if job.release.work == "2.20" else [1, 0, warps(job)]).ljust(8, b"\0")
    extents = chunk | ELEMENTS_PER_CHANNEL << 25, chunk | ELEMENTS_PER_CHANNEL * part << 25
    return start + struct.pack("<6Q", *buffers, total, 0, *extents)
