"""The one account of what can change a word: its writers, and the gaps where the analysis cannot tell."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.libraries.known_writers import polls_only_outside_words
from hangscope._diagnose.threads.roster import UNSTARTED, Roster
from hangscope._diagnose.waits.targets import Targets
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.address import are_different_fields, are_neighbours, high_word, may_overlap, share_a_base
from hangscope._sass.arithmetic import MASK64
from hangscope._sass.evaluate import UNKNOWN, Value
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._snapshot.model import Dim3

_NEARBY_BYTES = 2**28  # an index may lead this far from a pointer, either way
_MOST_RESOLVED = 256  # writes of one kernel through other pointers than the word's own; the rest are gaps
_MOST_ASKED = 256  # threads whose registers are read for one write's address
_TOP_BIT = 2**31


@dataclass(frozen=True, eq=False)
class Writing:
    """The threads whose part it is to run one write to one word."""

    roster: Roster
    kernel: Kernel
    access: Access
    threads: NDArray[np.intp]  # flat positions in the census
    certain: bool  # False where it uses the word's own pointer with an index that is not known
    aligned: bool = True  # it writes the word from its first byte

    @cached_property
    def status(self) -> NDArray[np.int32]:
        return self.roster.status[self.threads]

    @cached_property
    def _operands(self) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
        """What each thread writes or adds, and whether that is known."""
        population = self.roster.population(self.kernel)
        value = population.value(self.access.value) if self.access.value and self.aligned else UNKNOWN
        numbers, known = population.everywhere(value)
        places = np.divmod(self.threads, self.roster.census.width)
        return numbers[places], known[places]

    @cached_property
    def values(self) -> NDArray[np.uint64] | None:
        return self._operands[0] if self._operands[1].all() else None

    @cached_property
    def amounts(self) -> NDArray[np.int64] | None:
        """What each thread adds, with its sign; None if that is not known, or it is no increment."""
        if self.access.operation in ("INC", "DEC"):
            return np.full(len(self.threads), 1 if self.access.operation == "INC" else -1, np.int64)
        numbers, known = self._operands
        if self.access.operation != "ADD" or not known.any() or not (known.all() or known[self.possible].all()):
            return None
        # A CTA that was sent another way has no votes to add up. It would have added as the others do.
        numbers = np.where(known, numbers, numbers[known][0])
        if self.access.size == 8:
            return numbers.astype(np.int64)
        amounts = numbers.astype(np.uint32).astype(np.int32).astype(np.int64)
        # Adding about 2**31 is no step down: cooperative groups flip the top bit with it.
        return np.where(amounts < -_TOP_BIT // 2, amounts + 2 * _TOP_BIT, amounts)

    @cached_property
    def direction(self) -> int:
        """-1 for an increment that subtracts, and else 1."""
        return -1 if self.amounts is not None and (self.amounts <= 0).all() and self.amounts.any() else 1

    @cached_property
    def done(self) -> NDArray[np.bool_]:
        return self.roster.has(self.roster.passed(self.kernel, self.access.site, self.access.guard), self.threads)

    @cached_property
    def possible(self) -> NDArray[np.bool_]:
        """The launch's parameters let them run it."""
        return self.roster.has(self.roster.population(self.kernel).may_run(self.access), self.threads)

    def ahead(self, stops: tuple[int, ...] = ()) -> NDArray[np.bool_]:
        """Those that can still reach it, without passing any of `stops`."""
        ahead = self.roster.has(
            self.roster.may_reach(self.kernel, self.access.site, self.access.guard, stops), self.threads
        )
        # Threads that a fault or an endless loop has stopped would have come, had it not.
        return ahead | (np.isin(self.status, self.roster.derailed) & ~self.done) if self.roster.derailed else ahead

    def ctas(self, chosen: Any) -> list[Dim3]:
        return self.roster.census.ctas_of(self.threads[chosen])


@dataclass(frozen=True, eq=False)
class Gap:
    """A place where threads may write to any word, for all that the analysis can tell."""

    kind: str  # unresolved-address, unknown-opcode, call, return, jump, unanalysed-code or limit
    roster: Roster
    kernel: Kernel | None = None  # None for threads that stand in no analysed code, or were not considered
    site: int = 0
    guard: Expr = x.TRUE
    threads: NDArray[np.intp] | None = None  # those whose address is unresolved

    def reached_by(self) -> set[int]:
        """The statuses, in the roster, of the threads that can still get here."""
        roster = self.roster
        if self.kind == "limit":
            return {UNSTARTED} if roster.has_unstarted else set()
        if not self.kernel:
            return {index for index, party in enumerate(roster.parties) if not party.position}
        ahead = roster.may_reach(self.kernel, self.site, self.guard, ())
        threads = np.flatnonzero(roster.census.unpack(ahead)) if self.threads is None else self.threads
        return set(np.unique(roster.status[threads[roster.has(ahead, threads)]]).tolist())


@dataclass(frozen=True)
class Writers:
    """All that can change one word."""

    writings: tuple[Writing, ...] = ()
    gaps: tuple[Gap, ...] = ()  # the same object for all words that one instruction reads

    @property
    def increments(self) -> list[Writing]:
        return [writing for writing in self.writings if writing.access.increments]


@dataclass(frozen=True)
class _Candidate:
    """A write that may hit some word that one instruction reads."""

    roster: Roster
    kernel: Kernel
    access: Access
    targets: Targets
    is_related: bool  # it uses the same pointer

    @cached_property
    def held_addresses(self) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
        """Live threads whose registers give the address that the code alone does not, and those addresses."""
        roster, address, threads = self.roster, self.access.address, self.targets.unresolved
        live, found = threads[roster.status[threads] >= 0].tolist(), {}
        if (
            address
            and self.access.space == "global"
            and len(live) <= _MOST_ASKED
            and _is_set_once(self.kernel, address)
        ):
            parties = ((thread, roster.parties[roster.status[thread]]) for thread in live)
            with roster.launch.snapshot.wanting_nothing():
                found = {
                    thread: party.lane(thread % roster.census.width).integer(address)
                    for thread, party in parties
                    if party.position and party.position.kernel is self.kernel
                }
        known = {thread: at for thread, at in found.items() if at is not None}
        return np.array(list(known), np.intp), np.array(list(known.values()), np.uint64)

    @cached_property
    def unresolved(self) -> NDArray[np.intp]:
        return np.setdiff1d(self.targets.unresolved, self.held_addresses[0], assume_unique=True)


def _is_set_once(kernel: Kernel, address: Expr) -> bool:
    sites = (node.detail[0] for node in x.walk(address) if node.op in ("load", "opaque", "collective", "carried"))
    return not any(kernel.flow.block_of[site].loop for site in sites)


class WriterIndex:
    """Finds the writers of the watched words, in every grid of a capture."""

    def __init__(self, rosters: list[Roster], watched: dict[str, set[int]]) -> None:
        self._rosters = rosters
        self._watched = {space: np.array(sorted(addresses or {0}), np.uint64) for space, addresses in watched.items()}
        self._targets = cache(self._find_targets)
        self._survey = cache(self._survey_writes)

    def of(self, roster: Roster, kernel: Kernel, read: Access, address: int | None, cta: Dim3) -> Writers:
        """`read` is the poll or increment by which `cta` uses the word."""
        candidates, gaps = self._survey(roster, kernel, read)
        writings = []
        for found in candidates:
            for threads, certain, aligned in _threads_of(found, read, address):
                threads = _in_cluster_of(found.roster, cta, threads) if read.space == "shared" else threads
                if len(threads):
                    writings.append(Writing(found.roster, found.kernel, found.access, threads, certain, aligned))
        return Writers(tuple(writings), gaps)

    def _find_targets(self, roster: Roster, kernel: Kernel, write: Access) -> Targets:
        return Targets(roster.population(kernel), write, self._watched[write.space])

    def _survey_writes(self, roster: Roster, kernel: Kernel, read: Access) -> tuple[list[_Candidate], tuple[Gap, ...]]:
        owners = self._rosters if read.space == "global" else [roster]
        if read.space == "global" and polls_only_outside_words(roster.launch.grid.name):
            owners = [other for other in owners if other is not roster]  # a peer may be in the same capture
        found = [
            entry
            for owner in owners
            for code in owner.kernels
            for entry in self._writes_of(owner, code, _Pointer(roster, kernel, read))
        ]
        gaps = [entry for entry in found if isinstance(entry, Gap)]
        gaps += (gap for owner in owners for gap in _gaps_in_the_code(owner))
        return [entry for entry in found if isinstance(entry, _Candidate)], tuple(gaps)

    def _writes_of(self, owner: Roster, code: Kernel, word: "_Pointer") -> Iterator[_Candidate | Gap]:
        resolved = 0
        for write in (write for write in code.writes if _can_affect(write, word.access)):
            pointer = _Pointer(owner, code, write)
            is_related = word.is_shared_with(pointer)
            if not is_related and pointer.lies_apart_from(self._watched["global"]):
                continue
            is_hopeless = not is_related and (resolved >= _MOST_RESOLVED or pointer.is_unknown)
            resolved += not is_related and not is_hopeless
            if write.kind == "unknown" or is_hopeless:
                kind = "unknown-opcode" if write.kind == "unknown" else "unresolved-address"
                yield Gap(kind, owner, code, write.site, write.guard)
                continue
            targets = self._targets(owner, code, write)
            if is_related or len(targets.addresses):
                yield _Candidate(owner, code, write, targets, is_related)
            if len(targets.unresolved) and not is_related and not word.is_told_apart_from(pointer):
                yield Gap("unresolved-address", owner, code, write.site, write.guard, targets.unresolved)


class _Pointer:
    """What an access's address starts from."""

    def __init__(self, roster: Roster, kernel: Kernel, access: Access) -> None:
        self.roster, self.kernel, self.access = roster, kernel, access
        self.parts = kernel.parts(access.address) if access.address and access.space == "global" else None
        self.bases = self.parts.bases if self.parts else frozenset()

    @cached_property
    def _starts(self) -> list[Value]:
        population = self.roster.population(self.kernel)
        return [population.value(x.make("pack", base, high_word(base) or x.ZERO)) for base in self.bases]

    @property
    def is_unknown(self) -> bool:
        """No thread's address can be worked out, and the pointer is no parameter that could be told from others."""
        if not self.parts or self.is_a_parameter:
            return False
        is_loaded = (self.access.address or x.ZERO).flags & (x.LOAD | x.OPAQUE)
        return bool(is_loaded) and not any(np.any(start.known) for start in self._starts)

    @cached_property
    def values(self) -> set[int] | None:
        """The addresses that its bases hold, if each is known and the same in every thread."""
        values = self._starts
        if not values or any(np.ndim(value.number) or not np.all(value.known) for value in values):
            return None
        return {int(value.number) for value in values}

    @property
    def is_a_parameter(self) -> bool:
        return bool(self.bases) and all(base.op in ("bank", "symbol") for base in self.bases)

    def lies_apart_from(self, watched: NDArray[np.uint64]) -> bool:
        spans = ((max(0, start - _NEARBY_BYTES), start + _NEARBY_BYTES) for start in self.values or ())
        return bool(self.values) and not any(
            ((watched >= low) & (watched < min(high, MASK64))).any() for low, high in spans
        )

    def is_shared_with(self, write: "_Pointer") -> bool:
        """The write goes to this word's own array, whatever its index is."""
        first, second = self.access.address, write.access.address
        if self.access.space == "shared":
            return not first or not second or self.kernel is not write.kernel or _may_meet(self.access, write.access)
        if first is second and self.roster is write.roster and write.access.kind == "atomic":
            return True
        if not self.parts or not write.parts:
            return False
        size = max(self.access.size, write.access.size)
        if self.roster is write.roster and (self.is_a_parameter or self.values):
            is_next = share_a_base(self.parts, write.parts) and are_neighbours(self.parts, write.parts)
            return is_next or may_overlap(self.parts, write.parts, size)
        return bool((self.values or set()) & (write.values or set()))

    def is_told_apart_from(self, write: "_Pointer") -> bool:
        """Different pointer parameters are taken not to alias."""
        if self.access.space == "shared":
            return True
        if self.roster is not write.roster or not self.parts or not write.parts:
            return False
        if share_a_base(self.parts, write.parts):
            return are_different_fields(self.parts, write.parts, max(self.access.size, write.access.size))
        if self.values and write.values:
            return not self.values & write.values
        return self.is_a_parameter and write.is_a_parameter


def _can_affect(write: Access, read: Access) -> bool:
    if write.space != read.space or write.kind == "init":
        return False
    return write.kind == "unknown" or (read.kind == "try-wait") == (write.kind == "arrive")


def _may_meet(read: Access, write: Access) -> bool:
    terms, distance = x.linear_form(x.subtract(read.address or x.ZERO, write.address or x.ZERO))
    return bool(terms) or abs(x.signed(distance)) < max(read.size, write.size)


def _gaps_in_the_code(roster: Roster) -> Iterator[Gap]:
    for kernel in roster.kernels:
        for block in filter(kernel.program.is_live, kernel.flow.blocks):
            if block.end in ("call", "return"):
                yield Gap(block.end, roster, kernel, block.sites[-1])
            elif block.end in ("branch", "switch") and not block.taken:
                yield Gap("jump", roster, kernel, block.sites[-1])
    if not all(party.position for party in roster.parties):
        yield Gap("unanalysed-code", roster)
    if not roster.census.is_whole:
        yield Gap("limit", roster)


def _threads_of(found: _Candidate, read: Access, address: int | None) -> Iterator[tuple[NDArray[np.intp], bool, bool]]:
    """Each with whether it is certain, and aligned."""
    if address is not None:
        threads, aligned = found.targets.hitting(address, read.size)
        yield threads, True, aligned
    if address is not None and found.is_related:
        threads, addresses = found.held_addresses
        yield threads[addresses == address], True, True
        yield found.unresolved, False, True
    elif found.is_related:
        runs = found.roster.population(found.kernel).would_run(found.access)
        yield np.flatnonzero(found.roster.census.unpack(runs)), False, True


def _in_cluster_of(roster: Roster, cta: Dim3, threads: NDArray[np.intp]) -> NDArray[np.intp]:
    rows = threads // roster.census.width
    if not roster.launch.uses_clusters:
        return threads[np.equal(rows, roster.census.row_of[cta])]
    members = [roster.census.row_of[other] for other in roster.clusters[roster.launch.cluster_of(cta)]]
    return threads[np.isin(rows, members)]
