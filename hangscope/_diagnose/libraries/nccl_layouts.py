"""Where each release of NCCL keeps a CTA's communicator and channel, and a peer's connections.

The offsets are those of ncclShmemData, ncclDevComm, ncclDevChannel and ncclConnInfo. docs/libraries.md says how they
were checked.
"""

from dataclasses import dataclass

from construct import Array, FixedSized, Int32sl, Int32ul, Int64ul, Padding, Pointer, Struct

MAX_CHANNELS = 64
PROTOCOLS = ("LL", "LL128", "Simple")  # in the order of a connection's buffers
# From sm_90 on, the first KiB of shared memory is the driver's.
SHARED_STARTS = (0x400, 0)
# Where a channel's `tree` words hold the rank's index in the ring, and its parent. From 2.29 on a pointer comes first.
INDEX_AND_PARENT_AT = ((0, 3), (2, 5))


@dataclass(frozen=True)
class Layout:
    releases: str
    start: int  # of channelId within ncclShmem
    shared: Struct  # from channelId to the channel's trees
    peer: Struct


def _shared(communicator_at: int, channel_at: int, *, has_nodes: bool = True) -> Struct:
    communicator = Struct(
        "rank" / Int32sl,
        "size" / Int32sl,
        Padding(8 if has_nodes else 0),
        "buffer_sizes" / Array(len(PROTOCOLS), Int32sl),
    )
    channel = Struct(
        "peers" / Int64ul,
        "previous" / Int32sl,
        "next" / Int32sl,
        "ring" / Int64ul,
        # The rank's index in the ring, and the tree's parent and children, lie among these.
        "tree" / Array(10, Int32sl),
    )
    fields = Struct(
        "number" / Int32ul,
        "communicator" / Pointer(communicator_at, communicator),
        "channel" / Pointer(channel_at, channel),
    )
    return FixedSized(channel_at + channel.sizeof(), fields)


def _peer(size: int, exchange_at: int, fifo_at: int, step_at: int) -> Struct:
    connection = Struct(
        "buffers" / Array(len(PROTOCOLS), Int64ul),
        Padding(24),
        "tail" / Int64ul,
        "head" / Int64ul,
        Padding(exchange_at - 64),
        "exchange" / Int64ul,
        Padding(fifo_at - exchange_at - 8),
        "proxy_fifo" / Int64ul,
        Padding(step_at - fifo_at - 8),
        "step" / Int64ul,
        Padding(size - step_at - 8),
    )
    return Struct("send" / Array(2, connection), "receive" / Array(2, connection))


_PEER = _peer(152, exchange_at=80, fifo_at=96, step_at=104)
LAYOUTS = (
    Layout("2.26 to 2.32", 32, _shared(16, 112), _PEER),
    Layout("2.23 to 2.25", 32, _shared(16, 96), _PEER),
    Layout("2.22", 32, _shared(16, 80), _PEER),
    Layout("2.21", 19848, _shared(8, 88), _PEER),
    Layout("2.21", 5184, _shared(16, 96), _PEER),  # before sm_90, which has larger groups
    Layout("2.20", 5576, _shared(8, 88), _peer(144, exchange_at=72, fifo_at=88, step_at=96)),
    Layout("2.19", 4936, _shared(8, 72, has_nodes=False), _peer(152, exchange_at=72, fifo_at=88, step_at=104)),
)
