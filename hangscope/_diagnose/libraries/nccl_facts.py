"""What NCCL's own structures say of a stuck kernel. These are plain data: a finding's `nccl` is their fields."""

from dataclasses import dataclass, field


@dataclass
class NcclWait:
    """One connection on which the kernel waits."""

    channel: int | None
    peer: int | None  # a rank within the communicator
    direction: str | None  # receive or send
    needed_step: int | None = None
    seen_step: int | None = None  # the last that the peer is seen to have posted


@dataclass
class NcclPost:
    """How far this rank has got on one connection, whether or not it waits there."""

    channel: int
    peer: int
    direction: str
    step: int


@dataclass
class NcclState:
    collective: str | None = None
    algorithm: str | None = None
    protocol: str | None = None
    rank: int | None = None  # within the communicator
    size: int | None = None  # the communicator's
    waits: list[NcclWait] = field(default_factory=list)
    posted: list[NcclPost] = field(default_factory=list)
