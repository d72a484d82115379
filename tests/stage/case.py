"""What a case consists of, and the memory layout that all cases share."""

import enum
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

KERNELS = Path(__file__).parent / "kernels"
# Only reads of SYNC, and of shared memory, can be waits. TABLES holds pointer tables and abort flags.
IN, OUT, LENGTHS, TABLES, SYNC = 0x7F9C7C000000, 0x7F9C7C100000, 0x7F9C7C200000, 0x7F9C7C300000, 0x7F9C7CD3A600
SYNC_SIZE = 0x10000
BATCH = (IN, OUT, LENGTHS)
OTHER_BATCH = (IN, OUT, LENGTHS + 64)  # for a second launch: its tiles begin at 16
DATA = 0x7F9C7C400000  # what a loop walks through, and does not wait on; a case allocates it through `memory`
# A tile so long that its CTA is still working when the core is written.
SLOW = 400
# The answers of "base" are exact in every wait. The others settle the cause and the certainty.
COLLECTIONS = ("base", "hard", "unseen")


class Expectation(enum.Enum):
    UNSETTLED = "the answer leaves the value out"
    SATISFIED = "the address is read in the loop, and is not what the CTA waits for"


UNSETTLED, SATISFIED = Expectation


class Wide(int):
    """A 64-bit parameter whose value would fit in 32 bits."""


def pack(*values):
    """Lays parameters out as C does. Addresses and Wide values take 64 bits."""
    data = b""
    for value in values:
        size = 8 if value >= 2**32 or isinstance(value, Wide) else 4
        data += bytes(-len(data) % size) + (value % (1 << 8 * size)).to_bytes(size, "little")
    return data


def words(*values):
    return struct.pack(f"<{len(values)}I", *(value % 2**32 for value in values))


def float_bits(value):
    return struct.unpack("<I", struct.pack("<f", value))[0]


def builds(optimised="", debug=""):
    """`builds("75 90", debug="90")` is sm_75 and sm_90 with -O3, and sm_90 with -G."""
    return tuple([(int(sm), "-O3") for sm in optimised.split()] + [(int(sm), "-G") for sm in debug.split()])


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: int | tuple
    block: int | tuple
    parameters: bytes
    device: int = 0
    shared: int = 0  # dynamic shared memory
    cluster: int = 1  # CTAs in a cluster, along x
    is_dependent: bool = False  # a programmatic dependent of the launch before it
    cooperative_workspace: int = 0
    initial_shared: dict = field(default_factory=dict)  # offset: bytes that are there before the kernel starts


@dataclass(frozen=True)
class Poll:
    """An address that a stuck CTA keeps reading."""

    sm: int
    cta: tuple
    space: str
    address: int
    value: int


def run_to_rest(machine):
    assert machine.run(), "the kernel never came to rest"


@dataclass(frozen=True)
class Case:
    name: str
    description: str
    cause: str | None  # None: busy, not hung
    source: str  # a file in kernels/
    launches: Launch | list[Launch]  # the first is the root cause's, where there is one root
    builds: tuple
    expected: int | Expectation | Callable[[Poll], int | Expectation | None] | None = UNSETTLED
    signed: bool = False  # whether the wait's comparison is
    lengths: dict = field(default_factory=dict)  # tile: its length, where that is not 2
    memory: dict = field(default_factory=dict)  # address: initial bytes, where they are not zero
    schedule: Callable = run_to_rest
    sms: int | None = None  # a smaller GPU keeps the occupancy cases quick
    has_memory: bool = True  # False: dumped as vLLM and SGLang do, with no memory at all
    has_one_root: bool = True
    unsettled: tuple = ()  # fields that the answer leaves out: "observed" or "suspect_stores"
    also_fits: tuple = ()  # causes that the table of causes allows as well
    twin_of: str | None = None  # of a healthy case, the hung case that it resembles
    report: str | None = None  # the public hang report that it imitates
    architecture_suffix: str = ""  # "a", as in sm_100a
    on_request: bool = False  # too large for `variants()`
    collection: str = "base"  # one of COLLECTIONS
    highest_certainty: str = "proven"  # the most that one capture of it can honestly show
    outsider_will_write: bool = False  # healthy, though it cannot move here: the core lacks the writer
    counters: dict | None = None  # the `base` and `length` of the array that is polled

    def __post_init__(self):
        if isinstance(self.launches, Launch):
            object.__setattr__(self, "launches", [self.launches])

    @property
    def is_healthy(self):
        return self.cause is None or self.outsider_will_write

    @property
    def source_path(self):
        return KERNELS / self.source

    def allocations(self):
        blocks = {
            IN: bytearray(words(*range(256))),
            OUT: bytearray(0x8000),
            LENGTHS: bytearray(words(*(self.lengths.get(tile, 2) for tile in range(256)))),
            TABLES: bytearray(256),
            SYNC: bytearray(SYNC_SIZE),
        }
        for address, data in self.memory.items():
            base = next((base for base in blocks if 0 <= address - base < len(blocks[base])), address)
            blocks.setdefault(base, bytearray())[address - base : address - base + len(data)] = data
        return blocks
