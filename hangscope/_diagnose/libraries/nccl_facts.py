"""What NCCL's own structures say of a stuck kernel. These are plain data: a finding's `nccl` is their fields."""

from dataclasses import dataclass, field

STEPS = 8  # the slots of a connection's FIFO


@dataclass
class NcclWait:
    """One connection on which the kernel waits."""

    channel: int | None
    peer: int | None  # a rank within the communicator
    direction: str | None  # receive or send
    needed_step: int | None = None
    seen_step: int | None = None  # the last that the peer is seen to have posted
    via: str | None = None  # proxy, NVLS or CollNet; None for a plain connection between two GPUs
    connection: int | None = None  # two ranks have two on a channel, which count their steps apart
    relation: str | None = None  # in a tree, the peer is the parent or a child


@dataclass
class NcclPost:
    """How far this rank has got on one connection, whether or not it waits there."""

    channel: int
    peer: int
    direction: str
    step: int  # the last that it has sent in full, or read
    connection: int | None = None


@dataclass
class NcclState:
    collective: str | None = None
    algorithm: str | None = None
    protocol: str | None = None
    rank: int | None = None  # within the communicator
    size: int | None = None  # the communicator's
    waits: list[NcclWait] = field(default_factory=list)
    posted: list[NcclPost] = field(default_factory=list)
    ring: list[int] | None = None  # the first waiting channel's, from rank 0; the same on all ranks of a communicator
    layout: str | None = None  # the releases whose structures fit the data
    problem: str | None = None  # no-shared-memory, no-global-memory or no-layout
