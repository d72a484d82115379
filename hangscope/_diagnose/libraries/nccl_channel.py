"""Reads one CTA's channel of an NCCL communicator, and tells which connection a polled address belongs to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, product

import numpy as np

from hangscope._diagnose.libraries.nccl_facts import STEPS
from hangscope._diagnose.libraries.nccl_layouts import (
    INDEX_AND_PARENT_AT,
    LAYOUTS,
    MAX_CHANNELS,
    PROTOCOLS,
    SHARED_STARTS,
    Layout,
)
from hangscope._snapshot.model import GLOBAL, Snapshot, Space

MAX_RANKS = 2**20
_ALLOCATION_UNIT = 256
# A live capture pays for each read while its target waits. Past these limits a peer or a ring is left unknown.
_MOST_PEERS_SEARCHED, _LONGEST_RING_READ = 2048, 2**14
# After the ranks, the table of peers has one entry for CollNet and one for each GPU of an NVLS domain.
_MOST_SWITCH_PEERS = 1 + 72
# Where the flag of a slot's first line lies, and its size.
_FIRST_FLAG = {"LL": (4, 4), "LL128": (120, 8)}


@dataclass(frozen=True)
class Connection:
    """One direction of a channel between this rank and a peer."""

    peer: int  # an index into the table of peers
    direction: str
    number: int  # most collectives use the first of a peer's two, and send and receive the second
    buffers: tuple[int, ...]
    tail: int  # where the sender posts its step
    head: int  # where the receiver does
    exchange: int  # where the two swap the addresses of registered buffers
    proxy_fifo: int
    step: int  # as the last operation left it


@dataclass(frozen=True)
class Match:
    """What a polled address is."""

    connection: Connection
    word: str  # counter, line or handshake
    protocol: str | None = None  # where the address shows it
    slot: int = 0  # of a line


class Channel:
    def __init__(self, snapshot: Snapshot, layout: Layout, data: bytes) -> None:
        self.snapshot, self.layout = snapshot, layout
        fields = layout.shared.parse(data)
        self.number: int = fields.number
        self.rank: int = fields.communicator.rank
        self.size: int = fields.communicator.size
        self.previous: int = fields.channel.previous
        self.next: int = fields.channel.next
        self._buffer_sizes = dict(zip(PROTOCOLS, fields.communicator.buffer_sizes, strict=True))
        self._peers, self._ring, self._tree = fields.channel.peers, fields.channel.ring, list(fields.channel.tree)
        self._connections: dict[int, list[Connection]] = {}

    @property
    def is_plausible(self) -> bool:
        return (
            self.number < MAX_CHANNELS
            and self.size <= MAX_RANKS
            and all(0 <= rank < self.size for rank in (self.rank, self.previous, self.next))
            and all(2**32 <= pointer < 2**57 for pointer in (self._peers, self._ring))
            and all(size >= STEPS for size in self._buffer_sizes.values())
        )

    @property
    def has_ring(self) -> bool:
        """A channel that only sends and receives has none, and one read with the wrong layout hardly seems to."""
        is_allocated = self._ring % _ALLOCATION_UNIT == 0
        return is_allocated and len({self.rank, self.previous, self.next}) == min(self.size, 3)

    @property
    def has_global_memory(self) -> bool:
        return self._word(self._peers + 8 * self.previous) is not None

    def ring(self) -> list[int] | None:
        """The ranks in the order in which they send to each other, from rank 0."""
        data = self.snapshot.read(GLOBAL, self._ring, 4 * self.size) if self.size <= _LONGEST_RING_READ else None
        order = np.frombuffer(data or b"", "<i4").tolist()
        if sorted(order) != list(range(self.size)):
            return None
        return order[order.index(0) :] + order[: order.index(0)]

    def parent(self) -> int | None:
        """In the tree, with -1 at its root. The rank's index in the ring tells which release's order the words have."""
        ring = self.ring()
        if not ring:
            return None
        for index_at, parent_at in INDEX_AND_PARENT_AT:
            if self._tree[index_at] == ring.index(self.rank) and self._tree[parent_at] != self.rank:
                return int(self._tree[parent_at])
        return None

    def neighbours(self) -> list[int]:
        ranks = dict.fromkeys([self.previous, self.next, *self._tree])
        return [rank for rank in ranks if 0 <= rank < self.size and rank != self.rank]

    def connections_to(self, peer: int) -> list[Connection]:
        if peer not in self._connections:
            self._connections[peer] = list(self._read_connections(peer))
        return self._connections[peer]

    def _read_connections(self, peer: int) -> Iterator[Connection]:
        address = self._word(self._peers + 8 * peer)
        data = self.snapshot.read(GLOBAL, address, self.layout.peer.sizeof()) if address else None
        if not data or not any(data):
            return
        fields = self.layout.peer.parse(data)
        for direction in ("receive", "send"):
            for number, found in enumerate(fields[direction]):
                if found.tail or found.head:
                    pointers = found.tail, found.head, found.exchange, found.proxy_fifo
                    yield Connection(peer, direction, number, tuple(found.buffers), *pointers, found.step)

    def identify(self, addresses: Iterable[int]) -> dict[int, Match]:
        """Those of the addresses that belong to a connection."""
        left = set(addresses)
        found: dict[int, Match] = {}
        switches = range(self.size, self.size + _MOST_SWITCH_PEERS)
        by_distance = ((self.rank + sign * hops) % self.size for hops in range(self.size // 2 + 1) for sign in (1, -1))
        others = islice(by_distance, _MOST_PEERS_SEARCHED)
        for peer in dict.fromkeys(chain(self.neighbours(), others, switches)):
            for connection in self.connections_to(peer):
                found |= {address: match for address in left if (match := self._match(connection, address))}
                left -= found.keys()
            if not left:
                break
        return found

    def _match(self, connection: Connection, address: int) -> Match | None:
        if address in (connection.tail, connection.head):
            is_data = address == connection.tail and connection.direction == "receive"
            return Match(connection, "counter", "Simple" if is_data else None)
        if address == connection.exchange or (connection.proxy_fifo and 0 <= address - connection.proxy_fifo < 256):
            return Match(connection, "handshake")
        for protocol in _FIRST_FLAG if connection.direction == "receive" else ():
            offset, size = address - connection.buffers[PROTOCOLS.index(protocol)], self._buffer_sizes[protocol]
            if 0 <= offset < size:
                return Match(connection, "line", protocol, offset // (size // STEPS))
        return None

    def newest_flag(self, connection: Connection, protocol: str) -> int | None:
        """The last step of which a line is in the FIFO. In LL and LL128 each line carries its step as a flag."""
        (offset, size), start = _FIRST_FLAG[protocol], connection.buffers[PROTOCOLS.index(protocol)]
        slots = (start + slot * (self._buffer_sizes[protocol] // STEPS) for slot in range(STEPS))
        flags = [self.snapshot.read_integer(GLOBAL, slot + offset, size) for slot in slots]
        return None if None in flags else max(flag or 0 for flag in flags)

    def awaited_flag(self, match: Match) -> int | None:
        """The step that a polled line is to bring: the first in its slot that has not been read."""
        assert match.protocol
        connection = match.connection
        head, newest = self._word(connection.head), self.newest_flag(connection, match.protocol)
        if head is None and newest is None:
            return None
        read = max(connection.step, head or 0, (newest or 0) - (STEPS - 1))
        return read + (match.slot - read) % STEPS + 1

    def posted_step(self, connection: Connection) -> int | None:
        """What this rank has last written to the connection's counter."""
        return self._word(connection.tail if connection.direction == "send" else connection.head)

    def _word(self, address: int) -> int | None:
        return self.snapshot.read_integer(GLOBAL, address, 8) if address else None


def has_shared_memory(snapshot: Snapshot, shared: Space) -> bool:
    layout = LAYOUTS[0]
    return any(snapshot.read(shared, start + layout.start, layout.shared.sizeof()) for start in SHARED_STARTS)


def plausible_channels(snapshot: Snapshot, shared: Space) -> Iterator[Channel]:
    """The CTA's channel as each layout reads it, where that makes sense. Those with a ring come first."""
    doubtful = []
    for start, layout in product(SHARED_STARTS, LAYOUTS):
        data = snapshot.read(shared, start + layout.start, layout.shared.sizeof())
        if not data or not (channel := Channel(snapshot, layout, data)).is_plausible:
            continue
        if channel.has_ring:
            yield channel
        else:
            doubtful.append(channel)
    yield from doubtful
