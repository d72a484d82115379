"""All the threads of a grid at once: which of them can reach an instruction, and what they compute there.

A set of threads is a Mask: a row for each CTA, a word for each warp, a bit for each lane.
"""

import heapq
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.launch import Launch
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.evaluate import UNKNOWN, Evaluator, Value
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Block
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import tests_in
from hangscope._snapshot.model import GLOBAL, WARP_SIZE, Dim3, flatten, unflatten, volume

Mask = NDArray[np.uint32]
MAX_THREADS = 2**20  # of a larger grid, the resident CTAs and those nearest to them are considered
_MAX_ADDRESSES_OF_A_LOAD = 4096


class Census:
    """The CTAs that are considered, and their rows."""

    def __init__(self, launch: Launch) -> None:
        self.launch, size = launch, launch.grid.size
        resident = [flatten(cta.index, size) for cta in launch.grid.ctas]
        total, room = volume(size), MAX_THREADS // (launch.warps * WARP_SIZE)
        self.is_whole = total <= max(room, len(resident))
        lowest, highest = min(resident, default=0), max(resident, default=0)
        nearby = (
            range(total)
            if self.is_whole
            else {*range(max(0, lowest - room // 3), lowest), *range(highest, min(total, highest + room // 3))}
        )
        self.numbers = sorted({*resident, *nearby})
        self.ctas = [unflatten(number, size) for number in self.numbers]
        self.row_of = {cta: row for row, cta in enumerate(self.ctas)}
        self.width = launch.warps * WARP_SIZE
        self.shape = (len(self.ctas), self.width)
        self.nobody: Mask = np.zeros((len(self.ctas), launch.warps), np.uint32)
        self.everybody = self.pack(np.arange(self.width) < launch.threads)
        self._populations: dict[Kernel, Population] = {}

    def population(self, kernel: Kernel) -> "Population":
        if kernel not in self._populations:
            self._populations[kernel] = Population(self, kernel)
        return self._populations[kernel]

    def pack(self, truth: Any) -> Mask:
        if not np.ndim(truth):
            return self.everybody if truth else self.nobody
        rows = np.broadcast_to(truth, (np.shape(truth)[0] if np.ndim(truth) == 2 else 1, self.width))
        words = np.ascontiguousarray(np.packbits(rows, axis=1, bitorder="little")).view(np.uint32)
        return np.broadcast_to(words, self.nobody.shape)

    def unpack(self, mask: Mask) -> NDArray[np.bool_]:
        return np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), axis=1, bitorder="little").view(np.bool_)

    def row_words(self, threads: int) -> Mask:
        return np.frombuffer(threads.to_bytes(self.width // 8, "little"), np.uint32)

    def threads_in(self, mask: Mask, cta: Dim3) -> int:
        return int.from_bytes(mask[self.row_of[cta]].tobytes(), "little")

    def ctas_of(self, threads: NDArray[Any]) -> list[Dim3]:
        """From flat positions in the census."""
        return [self.ctas[row] for row in np.unique(threads // self.width).tolist()]


class Reach:
    """Where threads can get to from their starting sites. `stops` holds threads back at some sites."""

    def __init__(self, nobody: Mask, kernel: Kernel, starts: dict[int, Mask], stops: dict[int, Mask]) -> None:
        self._nobody, self._kernel, self._starts, self._stops = nobody, kernel, starts, stops
        self._marked: dict[Block, list[int]] = {}
        for site in sorted({*starts, *stops}):
            self._marked.setdefault(kernel.flow.block_of[site], []).append(site)
        self._entering: dict[Block, Mask] = {}
        self.exits = nobody

    def spread(self, may_hold: Callable[[Expr], Mask]) -> "Reach":
        program = self._kernel.program
        queue = sorted({self._kernel.flow.block_of[site].start for site in self._starts})
        while queue:
            block = self._kernel.flow.block_of[heapq.heappop(queue)]
            leaving = self.at(block.sites[-1]) & ~self._stops.get(block.sites[-1], self._nobody)
            if block.end == "exit":
                self.exits = self.exits | leaving & may_hold(program.conditions[block])
            for target, condition in program.edges(block):
                before, arriving = self._entering.get(target, self._nobody), leaving & may_hold(condition)
                if (arriving & ~before).any():
                    self._entering[target] = before | arriving
                    if target.start not in queue:
                        heapq.heappush(queue, target.start)
        return self

    def at(self, site: int) -> Mask:
        block = self._kernel.flow.block_of[site]
        mask = self._entering.get(block, self._nobody)
        for marked in self._marked.get(block, ()):
            if marked <= site:
                mask = mask | self._starts.get(marked, self._nobody)
            if marked < site:
                mask = mask & ~self._stops.get(marked, self._nobody)
        return mask


def _tells_ctas_apart(test: Expr) -> bool:
    return bool(test.flags & (x.CTA | x.LOAD)) and not test.flags & x.THREAD


class Population(Evaluator):
    """Evaluates a kernel's expressions in every thread of the census at once, from the code and the launch alone."""

    def __init__(self, census: Census, kernel: Kernel) -> None:
        super().__init__()
        self.census, self.kernel, self.launch = census, kernel, census.launch
        self._indices = tuple(np.array(census.ctas, np.uint64).reshape(-1, 3).T[:, :, None])
        self._threads = np.arange(census.width, dtype=np.uint64)[None, :]
        self._may_hold: dict[Expr, Mask] = {}
        # Loads and votes ask who runs them while this spreads; by then it has passed their site.
        self.ever = Reach(census.nobody, kernel, {0: census.everybody}, {})
        self.ever.spread(self.may_hold)

    def may_hold(self, condition: Expr) -> Mask:
        if condition not in self._may_hold:
            self._may_hold[condition] = self.census.pack(self.value(condition).may_be(True))
        return self._may_hold[condition]

    def must_hold(self, condition: Expr) -> Mask:
        return ~self.may_hold(x.negate(condition))

    def reach(self, starts: dict[int, Mask], stops: dict[int, Mask] | None = None) -> Reach:
        return Reach(self.census.nobody, self.kernel, starts, stops or {}).spread(self.may_hold)

    def may_run(self, access: Access) -> Mask:
        return self.ever.at(access.site) & self.may_hold(access.guard)

    def would_run(self, access: Access) -> Mask:
        """Those whose part it is, had their CTA's index or input not sent it another way."""
        guard = self._may_hold_unless(_tells_ctas_apart, access.guard)
        return self._by_role.at(access.site) & guard | self.may_run(access)

    def would_run_in_some_launch(self, access: Access) -> Mask:
        """Also whatever the parameters are, but for those that decide who waits."""
        return self._by_any_launch.at(access.site) & self._may_hold_unless(self._is_a_setting, access.guard)

    @cached_property
    def _by_role(self) -> Reach:
        return self._from_the_start().spread(partial(self._may_hold_unless, _tells_ctas_apart))

    @cached_property
    def _by_any_launch(self) -> Reach:
        return self._from_the_start().spread(partial(self._may_hold_unless, self._is_a_setting))

    def _from_the_start(self) -> Reach:
        return Reach(self.census.nobody, self.kernel, {0: self.census.everybody}, {})

    @cached_property
    def _tests_before_waits(self) -> set[Expr]:
        polls = (poll.access for spin in self.kernel.spin_loops for poll in spin.polls)
        return {
            test for poll in polls for condition in self.kernel.conditions_for(poll) for test in tests_in(condition)
        }

    def _is_a_setting(self, test: Expr) -> bool:
        return _tells_ctas_apart(test) or (test.flags == x.PARAMETER and test not in self._tests_before_waits)

    def _may_hold_unless(self, is_waived: Callable[[Expr], bool], condition: Expr) -> Mask:
        waived = {test: x.constant(int(wanted)) for test, wanted in tests_in(condition).items() if is_waived(test)}
        return self.may_hold(x.substitute(condition, waived) if waived else condition)

    def everywhere(self, value: Value) -> tuple[NDArray[Any], NDArray[Any]]:
        """Numbers and their known-ness, with a row for each CTA and a column for each thread."""
        shape = self.census.shape
        return np.broadcast_to(np.asarray(value.number, np.uint64), shape), np.broadcast_to(value.known, shape)

    def atom(self, node: Expr) -> Value:
        number = None
        if node.op == "special":
            number = self.launch.special(node.detail, self._indices, self._threads)
        elif node.op == "symbol":
            number = self.launch.symbol_value(node)
        elif node.op == "bank":
            return self._look_up(
                self.value(node.args[0]), None, lambda at: self.launch.bank_word(self.kernel, node, at)
            )
        elif node.op == "load" and self._is_input(node):
            at, size, read = 4 * node.detail.word, min(4, node.detail.size), self.launch.snapshot.read_integer
            return self._look_up(
                self.value(node.args[0]), node.detail.site, lambda address: read(GLOBAL, address + at, size)
            )
        elif node.op == "collective":
            return self._across_the_warp(node)
        return UNKNOWN if number is None else Value(number, True)

    def _is_input(self, load: Expr) -> bool:
        """A pointer, or a CTA's or a warp's setting, that the kernel never writes is taken to be as it was."""
        detail, address = load.detail, load.args[0]
        if (
            detail.strong
            or detail.space != "global"
            or self.kernel.parts(address).pointers & self.kernel.written_pointers
        ):
            return False
        return detail.size >= 8 or not self._differs_within_a_warp(address)

    def _differs_within_a_warp(self, node: Expr) -> bool:
        if not node.flags & x.THREAD:
            return False
        numbers = self.everywhere(self.value(node))[0].reshape(-1, WARP_SIZE)
        return bool((numbers != numbers[:, :1]).any())

    def _look_up(self, key: Value, site: int | None, read: Callable[[int], int | None]) -> Value:
        if not np.ndim(key.number) and not np.ndim(key.known):
            found = read(int(key.number)) if key.known else None
            return UNKNOWN if found is None else Value(found, True)
        keys, known = self.everywhere(key)
        asked = known if site is None else known & self.census.unpack(self.ever.at(site))
        distinct = np.unique(keys[asked])
        if not 0 < len(distinct) <= _MAX_ADDRESSES_OF_A_LOAD:
            return UNKNOWN
        answers = [read(at) for at in distinct.tolist()]
        where = np.minimum(distinct.searchsorted(keys), len(distinct) - 1)
        present = np.array([answer is not None for answer in answers])[where] & (distinct[where] == keys) & known
        return Value(np.array([answer or 0 for answer in answers], np.uint64)[where], present)

    def _across_the_warp(self, node: Expr) -> Value:
        (site, kind), shape = node.detail, self.census.shape
        if kind not in ("ballot", "any", "all", "sum", "broadcast") or not np.any(self.value(node.args[0]).known):
            return UNKNOWN
        numbers, known = (part.reshape(shape[0], -1, WARP_SIZE) for part in self.everywhere(self.value(node.args[0])))
        if kind == "broadcast":
            lanes, lane_known = (part.reshape(numbers.shape) for part in self.everywhere(self.value(node.args[1])))
            source = (lanes % WARP_SIZE).astype(np.intp)
            picked = np.take_along_axis(numbers, source, 2), np.take_along_axis(known, source, 2) & lane_known
            return Value(*(part.reshape(shape) for part in picked))
        active = self.census.unpack(self.ever.at(site) & self.may_hold(node.args[-1])).reshape(numbers.shape)
        if kind == "all":
            result = ((numbers != 0) | ~active).all(axis=2)
        else:
            weighted = numbers << np.arange(WARP_SIZE, dtype=np.uint64) if kind == "ballot" else numbers
            result = (weighted * active).sum(axis=2) & 0xFFFFFFFF
            result = result != 0 if kind == "any" else result
        settled = (known | ~active).all(axis=2) & active.any(axis=2)
        spread = (np.repeat(part, WARP_SIZE, axis=1) for part in (result.astype(np.uint64), settled))
        return Value(*spread)
