"""What a diagnosis says. These are plain data: the JSON report is their fields."""

from dataclasses import dataclass, field

from hangscope._diagnose.libraries.nccl_facts import NcclState
from hangscope._diagnose.policy import Cause, Certainty, Premise
from hangscope._snapshot.model import Dim3


@dataclass
class Wait:
    """One CTA's unsatisfied poll of one address."""

    cta: Dim3
    space: str
    address: int | None
    observed: int | None
    expected: int | None
    relation: str | None
    bits: int
    observed_from: str | None
    offset: int  # the polling instruction's


@dataclass
class Code:
    """One instruction."""

    offset: int
    instruction: str
    function: str | None = None  # None in the kernel itself
    source: list[str] = field(default_factory=list)  # file:line, then where that was inlined


@dataclass
class SuspectStore(Code):
    """A write that may have wiped a counter."""

    ctas: list[Dim3] = field(default_factory=list)  # those in which it hits a stuck counter
    hits: bool | None = None  # None where its address is not known
    after_wait: bool = False
    separated: bool = False  # by a grid-wide sync, or because only the last to arrive runs it


@dataclass
class Line(Code):
    """An instruction in a listing."""

    role: str | None = None  # increment, poll, abort-check, back-edge, store, sync or fault
    threads: int = 0  # how many stand here
    target: int | None = None  # the offset that a branch goes to
    in_loop: bool = False


@dataclass
class Threads:
    """Threads of a CTA that stand at one place."""

    threads: list[tuple[int, int]]  # first and last, flat within the CTA
    state: str
    at: Code | None
    barrier: int | None = None
    barrier_count: int | None = None
    gives_up: bool = False
    cta: Dim3 | None = None  # in a chain of waits
    source: str | None = None  # file:line, where a log shows it


@dataclass
class Layout:
    """CTAs whose threads stand alike."""

    ctas: list[Dim3]
    state: str  # stuck, waiting or running
    threads: list[Threads]


@dataclass
class CounterRun:
    """Neighbouring counters that read alike."""

    first: int
    last: int
    value: int | None
    expected: int | None
    arrivals: int | None
    state: str  # stuck, finished, in-use or unknown


@dataclass
class Counters:
    """The array that a polled word belongs to."""

    base: int | None
    base_from: str | None
    index: str | None
    stride: int
    bits: int
    length: int | None
    runs: list[CounterRun]


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a finding's sentences are made from. Each module in `causes` adds its own."""

    cycle: bool = False  # the threads that could end the wait are among those that it blocks


@dataclass(frozen=True, kw_only=True)
class Victim(Facts):
    """Of a grid that another grid's fault blocks."""

    blocked_by_grid: int
    shares_the_word: bool


@dataclass(frozen=True)
class WhatIf:
    """With the awaited value put in each stuck word, a run saw this many CTAs leave the wait, and none stay."""

    value: int | None  # None if the words await different values
    words: int
    ctas: int


@dataclass
class Finding:
    """The CTAs of one grid that are stuck for one cause."""

    cause: Cause
    certainty: Certainty
    kernel: str
    ctas: list[Dim3]
    waits: list[Wait]
    suspect_stores: list[SuspectStore]
    victim: bool = False
    blocked_by: str | None = None  # the root cause's kernel
    grid: int = 0  # index into Diagnosis.kernels
    signature: str = ""
    facts: Facts = field(default_factory=Facts)
    counters: Counters | None = None
    chain: list[Threads] = field(default_factory=list)  # from the furthest victim in a CTA to the root
    code: list[Line] = field(default_factory=list)
    nccl: NcclState | None = None
    lacks: list[Premise] = field(default_factory=list)  # for `proven`
    what_if: WhatIf | None = None
    all_waits_listed: bool = True  # False where one wait stands for those of its neighbours


@dataclass
class LoopNote:
    """Threads of which it is not known whether their loop is slow or endless. This is no finding."""

    ctas: list[Dim3]
    at: Code
    code: list[Line]
    reason: str  # budget, unknown or weak-load


@dataclass
class KernelState:
    """One launch, and where its threads are."""

    kernel: str
    demangled: str
    device: int
    grid_id: int
    grid: Dim3
    block: Dim3
    cluster: Dim3 | None
    target: str | None
    complete: bool
    resident: int
    # Absent CTAs before this flat index have exited, and the rest have not started; None if that is not known.
    started: int | None
    inferred_from: str | None  # all-resident, free-sms or launch-order
    layouts: list[Layout]
    code_problem: str | None
    invalid_for_device: list[str]  # opcodes that this device cannot run
    unanalysed_warps: int = 0  # they stand in code that was not analysed
    loops: list[LoopNote] = field(default_factory=list)


@dataclass
class ListedLine:
    """An instruction of a pasted listing."""

    offset: int
    instruction: str


@dataclass
class ListedLoop:
    """A spin loop in code that no captured thread is known to run."""

    kernel: str
    offset: int
    address: str
    until: str
    after_own_increment: bool
    code: list[ListedLine]


@dataclass
class Diagnosis:
    """All that is said of one capture's kernels. The root cause comes first."""

    findings: list[Finding]
    kernels: list[KernelState]
    spin_loops: list[ListedLoop] = field(default_factory=list)
