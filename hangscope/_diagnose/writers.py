"""Which instructions can write a watched word, and which threads would run them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.roster import Roster
from hangscope._sass import expression as x
from hangscope._sass.access import SHARED_OFFSET_MASK, Access
from hangscope._sass.address import high_word, may_overlap
from hangscope._sass.evaluate import turns
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._snapshot.model import Dim3

_NEARBY_BYTES = 2**28  # a pointer this far before a word may be the start of its buffer
_MAX_FOREIGN_WRITES = 256
_MAX_TURNS, _TURN_BUDGET = 2048, 20_000_000  # the second in threads times turns


@dataclass(eq=False)
class Writing:
    """The threads whose part it is to run one write to one word."""

    roster: Roster
    kernel: Kernel
    access: Access
    threads: NDArray[np.intp]  # flat positions in the census
    certain: bool  # False where their address is not known, only that it may be this one
    aligned: bool = True  # it writes the word from its first byte

    @cached_property
    def status(self) -> NDArray[np.int32]:
        return self.roster.status[self.threads]

    @cached_property
    def values(self) -> NDArray[np.uint64] | None:
        population = self.roster.population(self.kernel)
        if self.access.value is None or not self.aligned:
            return None
        numbers, known = population.everywhere(population.value(self.access.value))
        rows, columns = np.divmod(self.threads, self.roster.census.width)
        return numbers[rows, columns] if known[rows, columns].all() else None

    @cached_property
    def done(self) -> NDArray[np.bool_]:
        return self.roster.has(self.roster.passed(self.kernel, self.access.site, self.access.guard), self.threads)

    @cached_property
    def possible(self) -> NDArray[np.bool_]:
        """The launch's parameters let them run it."""
        return self.roster.has(self.roster.population(self.kernel).may_run(self.access), self.threads)

    def ahead(self, stops: tuple[int, ...] = ()) -> NDArray[np.bool_]:
        guard = self.roster.population(self.kernel).may_hold(self.access.guard)
        ahead = self.roster.has(self.roster.ahead(self.kernel, stops).at(self.access.site) & guard, self.threads)
        # Threads that a fault or an endless loop has stopped would have come, had it not.
        return ahead | (np.isin(self.status, self.roster.derailed) & ~self.done) if self.roster.derailed else ahead

    def ctas(self, chosen: Any) -> list[Dim3]:
        return self.roster.census.ctas_of(self.threads[chosen])


class _Targets:
    """Where one write goes in each thread, kept for the watched words alone."""

    def __init__(self, roster: Roster, kernel: Kernel, access: Access, watched: NDArray[np.uint64]) -> None:
        population, census = roster.population(kernel), roster.census
        runs = census.unpack(population.would_run(access))
        self.unknown = np.zeros(census.shape, bool)
        found = [(np.empty(0, np.uint64), np.empty(0, np.intp))]
        for evaluator, active in self._turns(population, access, runs):
            if access.address is None:
                self.unknown |= active
                break
            numbers, known = population.everywhere(evaluator.value(access.address))
            self.unknown |= active & ~known
            threads = np.flatnonzero(active & known)
            addresses = numbers[np.divmod(threads, census.width)]
            addresses = addresses & SHARED_OFFSET_MASK if access.space == "shared" else addresses
            # The first watched word that ends after the write starts must start before it ends.
            nearest = watched[np.minimum(watched.searchsorted(np.maximum(addresses, 7) - 7), len(watched) - 1)]
            close = (nearest + 8 > addresses) & (nearest < addresses + access.size)
            found.append((addresses[close], threads[close]))
        addresses, threads = (np.concatenate(column) for column in zip(*found, strict=True))
        order = np.argsort(addresses, kind="stable")
        self.addresses, self.threads = addresses[order], threads[order]
        self.unknown_threads = np.flatnonzero(self.unknown)

    def _turns(
        self, population: Any, access: Access, runs: NDArray[np.bool_]
    ) -> Iterator[tuple[Any, NDArray[np.bool_]]]:
        """A store in a loop, such as one that zeroes an array, is followed turn by turn."""
        program, loop = population.kernel.program, population.kernel.flow.block_of[access.site].loop
        carried = [node for node in x.walk(access.address or x.ZERO) if node.op == "carried"]
        if not runs.any():
            return
        if (
            not loop
            or not carried
            or not access.address
            or any(node.detail[0] != loop.header.start for node in carried)
        ):
            yield population, runs
            return
        reaches = x.make("and", program.reaches(loop, population.kernel.flow.block_of[access.site]), access.guard)
        limit = max(4, min(_MAX_TURNS, _TURN_BUDGET // runs.size))
        for number, (evaluator, active) in enumerate(
            turns(program, loop, population, [access.address, reaches], limit + 1)
        ):
            if number == limit or (number > 8 and not np.any(evaluator.value(population.kernel.continues(loop)).known)):
                self.unknown |= runs & active
            if number == limit or not (runs & active).any() or self.unknown.any():
                return
            yield evaluator, runs & active & evaluator.value(reaches).may_be(True)


class Writers:
    def __init__(self, rosters: list[Roster], watched: dict[str, set[int]]) -> None:
        self._rosters = rosters
        self._watched = {space: np.array(sorted(addresses or {0}), np.uint64) for space, addresses in watched.items()}
        self._targets: dict[tuple[Roster, Access], _Targets] = {}
        self._candidates: dict[tuple[Any, ...], list[tuple[Roster, Kernel, Access, bool]]] = {}

    def to(self, roster: Roster, kernel: Kernel, read: Access, address: int | None, cta: Dim3) -> list[Writing]:
        """`read` is the poll or increment by which `cta` uses the word."""
        key = (roster, read)
        if key not in self._candidates:
            self._candidates[key] = list(self._find_candidates(roster, kernel, read))
        found = []
        for owner, code, write, related in self._candidates[key]:
            if (owner, write) not in self._targets:
                self._targets[owner, write] = _Targets(owner, code, write, self._watched[write.space])
            targets = self._targets[owner, write]
            if address is None:
                parts = (
                    [(np.flatnonzero(owner.census.unpack(owner.population(code).would_run(write))), False, True)]
                    if related
                    else []
                )
            else:
                span = (max(0, address - write.size + 1), min(address + min(read.size, 8), 2**64 - 1))
                first, last = targets.addresses.searchsorted(np.array(span, np.uint64))
                aligned = bool((targets.addresses[first:last] == address).all())
                parts = [
                    (targets.threads[first:last], True, aligned),
                    *([(targets.unknown_threads, False, True)] if related else []),
                ]
            for threads, certain, aligned in parts:
                threads = _in_cluster_of(owner, cta, threads) if read.space == "shared" else threads
                if len(threads):
                    found.append(Writing(owner, code, write, threads, certain, aligned))
        return found

    def _find_candidates(
        self, roster: Roster, kernel: Kernel, read: Access
    ) -> Iterator[tuple[Roster, Kernel, Access, bool]]:
        """Each with whether it may hit the word even where its address is not known."""
        for owner in self._rosters if read.space == "global" else [roster]:
            for code in owner.kernels:
                foreign = 0
                for write in code.writes:
                    if (
                        write.space != read.space
                        or (read.kind == "try-wait") != (write.kind == "arrive")
                        or write.kind == "init"
                    ):
                        continue
                    related = owner is roster and _may_alias(kernel, read, code, write)
                    if related or (foreign < _MAX_FOREIGN_WRITES and self._points_nearby(owner, code, write)):
                        foreign += not related
                        yield owner, code, write, related

    def _points_nearby(self, roster: Roster, kernel: Kernel, write: Access) -> bool:
        if write.address is None or write.space == "shared":
            return True
        watched = self._watched["global"]
        for base in kernel.parts(write.address).bases:
            if base.op == "load":
                return True
            value = roster.population(kernel).value(x.make("pack", base, high_word(base) or x.ZERO))
            if np.ndim(value.number) or (
                value.known and ((watched >= value.number) & (watched - np.uint64(value.number) < _NEARBY_BYTES)).any()
            ):
                return True
        return False


def _may_alias(kernel: Kernel, read: Access, other: Kernel, write: Access) -> bool:
    first, second = read.address, write.address
    if first is None or second is None or (first is second and kernel is other):
        return True
    if read.space == "shared":
        terms, distance = x.linear_form(x.subtract(first, second))
        return kernel is not other or bool(terms) or abs(x.signed(distance)) < max(read.size, write.size)
    parts = other.parts(second)
    return (kernel is other or _from_parameters(parts.bases)) and may_overlap(
        kernel.parts(first), parts, max(read.size, write.size)
    )


def _from_parameters(bases: frozenset[Expr]) -> bool:
    return all(base.op == "bank" for base in bases)


def _in_cluster_of(roster: Roster, cta: Dim3, threads: NDArray[np.intp]) -> NDArray[np.intp]:
    rows, launch = threads // roster.census.width, roster.launch
    if not launch.uses_clusters:
        return threads[np.equal(rows, roster.census.row_of[cta])]
    members = [roster.census.row_of[other] for other in roster.clusters[launch.cluster_of(cta)]]
    return threads[np.isin(rows, members)]
