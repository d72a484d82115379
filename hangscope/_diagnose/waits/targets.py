"""Where one write goes in each thread of a grid."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.threads.population import Population
from hangscope._sass import expression as x
from hangscope._sass.abi import WINDOW_OFFSET_MASK
from hangscope._sass.access import Access
from hangscope._sass.evaluate import turns

_MAX_TURNS, _TURN_BUDGET = 2048, 20_000_000  # the second in threads times turns
_WIDEST_WORD = 16
_BLIND_TURNS = 8  # followed in a loop whose end is not known


class Targets:
    """Only the addresses that touch a watched word are kept. Threads are flat positions in the census."""

    def __init__(self, population: Population, access: Access, watched: NDArray[np.uint64]) -> None:
        self._population, self._access, census = population, access, population.census
        self._unknown = np.zeros(census.shape, bool)
        found = [(np.empty(0, np.uint64), np.empty(0, np.intp))]
        for evaluator, active in self._turns(census.unpack(population.would_run(access))):
            numbers, known = population.everywhere(evaluator.value(access.address or x.ZERO))
            self._unknown |= active & ~known
            threads = np.flatnonzero(active & known)
            addresses = numbers[np.divmod(threads, census.width)]
            addresses = addresses & WINDOW_OFFSET_MASK if access.space == "shared" else addresses
            # The first watched word that ends after the write starts must start before it ends.
            earliest = np.maximum(addresses, _WIDEST_WORD - 1) - (_WIDEST_WORD - 1)
            nearest = watched[np.minimum(watched.searchsorted(earliest), len(watched) - 1)]
            close = (nearest + _WIDEST_WORD > addresses) & (nearest < addresses + access.size)
            found.append((addresses[close], threads[close]))
        addresses, threads = (np.concatenate(column) for column in zip(*found, strict=True))
        order = np.argsort(addresses, kind="stable")
        self.addresses, self._threads = addresses[order], threads[order]
        self.unresolved = np.flatnonzero(self._unknown)

    def hitting(self, address: int, size: int) -> tuple[NDArray[np.intp], bool]:
        """The threads that write to these bytes, and whether all do so from the first byte."""
        span = (max(0, address - self._access.size + 1), min(address + size, 2**64 - 1))
        first, last = self.addresses.searchsorted(np.array(span, np.uint64))
        if first == last:
            return self._threads[:0], True
        return np.unique(self._threads[first:last]), bool((self.addresses[first:last] == address).all())

    def _turns(self, runs: NDArray[np.bool_]) -> Iterator[tuple[Any, NDArray[np.bool_]]]:
        """A store in a loop, such as one that zeroes an array, is followed turn by turn."""
        population, access, kernel = self._population, self._access, self._population.kernel
        block, address = kernel.flow.block_of[access.site], access.address
        if not address or (access.length and access.length.op != "constant"):
            self._unknown |= runs
            return
        headers = {node.detail[0] for node in x.walk(address, into=_has_carried) if node.op == "carried"}
        if not block.loop or headers != {block.loop.header.start}:
            yield population, runs
            return
        reaches = x.make("and", kernel.program.reaches(block.loop, block), access.guard)
        limit = max(4, min(_MAX_TURNS, _TURN_BUDGET // runs.size))
        every_turn = turns(kernel.program, block.loop, population, [address, reaches], limit + 1)
        for number, (evaluator, active) in enumerate(every_turn):
            is_blind = number > _BLIND_TURNS and not np.any(evaluator.value(kernel.continues(block.loop)).known)
            if number == limit or is_blind:
                self._unknown |= runs & active
            if not (runs & active).any() or self._unknown.any():
                return
            yield evaluator, runs & active & evaluator.value(reaches).may_be(True)


def _has_carried(node: x.Expr) -> bool:
    return bool(node.flags & x.CARRIED)
