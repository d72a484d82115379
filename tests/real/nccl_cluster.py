"""Runs NCCL's own kernels from their entry, on structures laid out as its host code would."""

import struct
from dataclasses import dataclass, field

from stage.case import Launch
from stage.gpus import GPUS
from stage.simulator.machine import Machine

from real import nccl_releases, nccl_work
from real.running import polled_places

HEAP, HEAP_SPACING = 0x7F9C80000000, 0x200000
FIFO_STEPS, FIFO_BYTES, DYNAMIC_SHARED, MAXIMUM_CHANNELS = 8, 0x80000, 82240, 64
TREE_DEPTH = 4


@dataclass(frozen=True)
class Job:
    protocol: str
    collective: str = "AllReduce"
    algorithm: str = "RING"
    ring: tuple = tuple(range(8))  # the ranks, each sending to the next; also a binary tree, in the order of a heap
    channels: int = 2
    first_channel: int = 0
    step: int = 40  # how far earlier collectives have taken every connection; Simple needs a multiple of 4
    unread: dict = field(default_factory=dict)  # (channel, sender): earlier steps that its receivers have yet to read
    has_proxy: bool = False
    version: str = nccl_releases.DEFAULT
    sm: int = 90

    @property
    def release(self):
        return nccl_releases.RELEASES[self.version]

    @property
    def channel_numbers(self):
        return range(self.first_channel, self.first_channel + self.channels)

    def neighbour(self, rank, distance):
        return self.ring[(self.ring.index(rank) + distance) % len(self.ring)]

    def tree(self, rank):
        """Its parent, then its children, with -1 for none."""
        position = self.ring.index(rank)
        relatives = (position - 1) // 2, 2 * position + 1, 2 * position + 2
        return [self.ring[each] if 0 <= each < len(self.ring) else -1 for each in relatives]

    def links(self, rank):
        """The (sender, receiver, number of the connection) of all that the rank has on each channel."""
        found = {(rank, self.neighbour(rank, 1), 0), (self.neighbour(rank, -1), rank, 0)}
        for other in self.tree(rank) if self.algorithm == "TREE" else ():
            found |= {(rank, other, 0), (other, rank, 0)} if other >= 0 else set()
        if self.collective == "SendRecv":
            found |= {(rank, self.neighbour(rank, 2), 1), (self.neighbour(rank, -2), rank, 1)}
        return sorted(found)

    def patterns(self):
        """Of the kernel that NCCL launches, and of the function that it reaches through ncclDevFuncTable."""
        if self.collective == "SendRecv":
            return "Kernel_SendRecv", "Func_SendRecvv"
        name = f"{self.collective}(_Sum)?(_f32)?_{self.algorithm}"
        return rf"Kernel_{name}(_LL)?[\dP]", f"Func_{name}_{self.protocol.upper()}v"


@dataclass(frozen=True)
class Link:
    """The addresses of one connection's memory, which its two ends share."""

    tail: int
    head: int
    fifos: int
    proxy_fifo: int


def used_fifos(step):
    """The LL, LL128 and Simple FIFOs, each slot with the flags that the last lap left in it."""
    flags = [max(past + 1, 0) for past in sorted(range(step - FIFO_STEPS, step), key=lambda past: past % FIFO_STEPS)]
    low_latency = [struct.pack("<fIfI", 1, flag, 1, flag) for flag in flags]
    low_latency_128 = [struct.pack("<30fQ", *[1] * 30, flag) for flag in flags]
    slots = [line * (FIFO_BYTES // FIFO_STEPS // len(line)) for line in low_latency + low_latency_128]
    return b"".join(slots) + bytes(FIFO_BYTES)


class Cluster:
    """One simulated GPU for each rank that is asked for."""

    def __init__(self, job):
        self.job = job
        self.module = nccl_releases.load(job.version, job.sm)
        self.kernel, self.function = map(self.module.find, job.patterns())
        self.blocks = {}
        self.links = {}  # by (channel, sender, receiver, number)

    def allocate(self, data):
        address = HEAP + HEAP_SPACING * len(self.blocks)
        self.blocks[address] = bytearray(data)
        return address

    def link(self, channel, sender, receiver, number):
        key, job = (channel, sender, receiver, number), self.job
        if key not in self.links:
            counters = (struct.pack("<Q4088x", job.step - behind) for behind in (0, job.unread.get(key[:2], 0)))
            tail, head = map(self.allocate, counters)
            self.links[key] = Link(tail, head, self.allocate(used_fifos(job.step)), self.allocate(bytes(256)))
        return self.links[key]

    def connection(self, link):
        """An ncclConnInfo."""
        job, release = self.job, self.job.release
        data = bytearray(release.connection_size)
        buffers = range(link.fifos, link.fifos + 3 * FIFO_BYTES, FIFO_BYTES)
        struct.pack_into("<3Q24x2Q", data, 0, *buffers, link.tail, link.head)
        struct.pack_into("<Q", data, release.proxy_fifo_at, link.proxy_fifo * job.has_proxy)
        struct.pack_into("<Q", data, release.step_at, job.step)
        if release.step_size_at:
            struct.pack_into("<i", data, release.step_size_at, FIFO_BYTES // FIFO_STEPS)
        return data

    def channel(self, channel, rank):
        """An ncclDevChannel. A peer has two send connections and then two receive ones."""
        job, size = self.job, self.job.release.connection_size
        peers = [self.allocate(bytes(4 * size)) for _ in job.ring]
        for sender, receiver, number in job.links(rank):
            peer, slot = (receiver, number) if sender == rank else (sender, 2 + number)
            link = self.link(channel, sender, receiver, number)
            self.blocks[peers[peer]][slot * size : (slot + 1) * size] = self.connection(link)
        table = self.allocate(struct.pack(f"<{len(peers)}Q", *peers))
        order = self.allocate(b"".join(struct.pack("<i", job.neighbour(rank, hop)) for hop in range(len(job.ring))))
        position = (job.ring.index(rank) - job.ring.index(0)) % len(job.ring)
        # Send and receive also use channels that no collective does, whose rings are never set up.
        neighbours = (0, 0) if job.collective == "SendRecv" else (job.neighbour(rank, -1), job.neighbour(rank, 1))
        data = struct.pack("<QiiQ", table, *neighbours, order)
        data = data.ljust(job.release.ring_index_at, b"\0") + struct.pack(
            "<i4x5i", position, TREE_DEPTH, *job.tree(rank), -1
        )
        return data.ljust(job.release.channel_size, b"\0")

    def communicator(self, rank):
        """An ncclDevCommAndChannels: one node, with an abort flag that stays clear."""
        job, release = self.job, self.job.release
        data = struct.pack("<4i", rank, len(job.ring), 0, 1)[: release.buffer_sizes_at]
        data += struct.pack("<4i", *[FIFO_BYTES] * 3, FIFO_BYTES // FIFO_STEPS)
        data = data.ljust(release.communicator_size + release.channel_size * job.first_channel, b"\0")
        data += b"".join(self.channel(number, rank) for number in job.channel_numbers)
        address = self.allocate(data.ljust(release.communicator_size + release.channel_size * MAXIMUM_CHANNELS, b"\0"))
        pointers = self.allocate(bytes(64)), address + release.communicator_size
        # The rest of the communicator points to tables, such as the profiler's.
        pointers += tuple(
            self.allocate(bytes(4096)) for _ in range(release.abort_flag_at + 16, release.communicator_size, 8)
        )
        struct.pack_into(f"<{len(pointers)}Q", self.blocks[address], release.abort_flag_at, *pointers)
        return address

    def machine(self, rank):
        """A rank's GPU, about to start the collective. It sees its own memory and its connections', and no more."""
        job, earlier = self.job, set(self.blocks)
        function = self.module.function_table.index(self.module.functions[self.function].address)
        arguments = nccl_work.arguments(job, rank, self.communicator(rank), function, self.allocate)
        launch = Launch(self.kernel, job.channels, 32 * nccl_work.warps(job), arguments, shared=DYNAMIC_SHARED)
        machine = Machine(GPUS[job.sm], [self.module], [launch], self.module.data, patience=12)
        visible = set(self.blocks) - earlier
        for (_, sender, receiver, _), link in self.links.items():
            if rank in (sender, receiver):
                visible.update(vars(link).values())
        machine.memory.allocations.update({address: self.blocks[address] for address in sorted(visible)})
        return machine

    def waits(self, machine, rank):
        """The (channel, peer, direction) of everything that the hung rank still polls."""
        places = {place for cta in machine.ctas for place in polled_places(machine, cta)}
        return sorted({self.owner(address, rank) for space, address in places if space == "global"})

    def owner(self, address, rank):
        for (channel, sender, receiver, _), link in self.links.items():
            if sender == rank and address == link.head:
                return channel, receiver, "send"
            if receiver == rank and (address == link.tail or 0 <= address - link.fifos < 2 * FIFO_BYTES):
                return channel, sender, "receive"
        raise AssertionError(f"a poll of {address:#x}, which is in no connection")
