"""Everything that is known of one kernel from its code alone."""

from collections.abc import Iterator
from functools import cache, cached_property

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.address import Parts, may_overlap, split_address
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Block, Flow, Loop, loops_around
from hangscope._sass.instruction import Instruction
from hangscope._sass.operands import Operands
from hangscope._sass.program import Program
from hangscope._sass.spin import Poll, SpinLoop, find_spin_loops


class Kernel:
    """A function's control flow, its symbolic run and its spin loops."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.program = Program(flow)
        self.operands_at = cache(self._operands_at)
        self.parts = cache(self._parts)
        self.is_lock = cache(self._is_lock)
        self.gate_of = cache(self._gate_of)
        self.waits_before = cache(self._waits_before)
        self.continues = cache(self.program.continues)
        self._later = cache(self._blocks_after)

    @cached_property
    def spin_loops(self) -> list[SpinLoop]:
        return find_spin_loops(self.program)

    @cached_property
    def writes(self) -> list[Access]:
        """All that can change memory, less the polls themselves."""
        polls = {twin for spin in self.spin_loops for poll in spin.polls for twin in poll.twins}
        attempts = {_as_attempt(poll) for poll in polls}
        return [found for found in self.program.accesses if not found.only_reads and _as_attempt(found) not in attempts]

    @cached_property
    def written_pointers(self) -> frozenset[object]:
        """Those through which it writes to global memory."""
        addresses = (write.address for write in self.writes if write.address and write.space == "global")
        return frozenset(pointer for address in addresses for pointer in self.parts(address).pointers)

    @cached_property
    def barrier_sites(self) -> list[int]:
        return [
            site for sites in self.program.sites_at.values() for site in sites if self.instruction(site).opcode == "BAR"
        ]

    @cached_property
    def cluster_barrier_sites(self) -> list[int]:
        return [
            site for site, found in enumerate(self.flow.instructions) if found.opcode in ("UCGABAR_ARV", "UCGABAR_WAIT")
        ]

    @cached_property
    def has_shared_arrivals(self) -> bool:
        return any(write.operation == "ARRIVE" or write.kind == "arrive" for write in self.writes)

    @cached_property
    def _spin_of(self) -> dict[object, SpinLoop]:
        return {spin.loop: spin for spin in self.spin_loops}

    def spin_loop_of(self, loop: Loop) -> SpinLoop | None:
        return self._spin_of.get(loop)

    def spin_loop_at(self, site: int) -> SpinLoop | None:
        return next(filter(None, map(self._spin_of.get, loops_around(self.flow.block_of[site]))), None)

    def instruction(self, site: int) -> Instruction:
        return self.flow.instructions[site]

    def leads_to(self, first: int, second: int, *, round_loops: bool = False) -> bool:
        """Whether control can pass from one site to another; by default without going back round a loop."""
        start, end = self.flow.block_of[first], self.flow.block_of[second]
        # A loop with its test at the top is left by going back there.
        left = [loop.header for loop in loops_around(start) if end not in loop.body]
        return (start is end and first < second) or any(
            end in self._later(block, round_loops) for block in (start, *left)
        )

    def conditions_for(self, access: Access) -> list[Expr]:
        """The branch conditions that decide whether it runs, nearest first."""
        conditions, block = [access.guard], self.flow.block_of[access.site]
        while block.dominator:
            if [earlier for earlier in block.predecessors if earlier.start < block.start] == [block.dominator]:
                conditions += (test for target, test in self.program.edges(block.dominator) if target is block)
            block = block.dominator
        return [condition for condition in conditions if condition is not x.TRUE]

    def _is_lock(self, poll: Poll) -> bool:
        """The wait ends in taking the word, which is then given back."""
        takers = [
            access
            for access in self.program.accesses
            if access.address is poll.address and access.results and not access.only_reads
            if access.operation in ("CAS", "EXCH", "OR") and self._in_a_loop(access)
        ]
        awaited = poll.awaited
        if not takers or awaited.relation == "!=":
            return any(taker.value is awaited.target is not x.ZERO for taker in takers)
        returned = any(write.address is poll.address and write.value is awaited.target for write in self.writes)
        return awaited.target in (x.ZERO, None) or returned or not awaited.whole

    def _gate_of(self, poll: Poll) -> tuple[Access, Expr] | None:
        """The increment before the wait whose result decides who writes the polled flag, and that condition."""
        increments = (write for write in self.writes if write.increments and write.address is not poll.address)
        earlier = (write for write in increments if self.leads_to(write.site, poll.access.site))
        tickets = {write.results[0]: write for write in earlier if write.results}
        found = [
            (tickets[node], condition)
            for condition in (self._conditions_for_writing(poll) if tickets else ())
            for node in x.walk(condition, into=lambda node: node.op != "load")
            if node in tickets
        ]
        return max(found, key=lambda pair: pair[0].site, default=None)

    def _conditions_for_writing(self, poll: Poll) -> Iterator[Expr]:
        """All but the wait's own exit, which decides the write in a ticket lock."""
        flag = self.parts(poll.address)
        results = {result for read in self.program.accesses if read.address is poll.address for result in read.results}
        for write in self.writes:
            if write.address and (write.address is poll.address or may_overlap(flag, self.parts(write.address), 4)):
                yield from (test for test in self.conditions_for(write) if results.isdisjoint(x.walk(test)))

    def _waits_before(self, write: Access) -> list[tuple[Poll, tuple[int, ...]]]:
        """The waits on the word that `write` writes which come before it, each with the sites that read it."""
        polls = (
            poll for spin in self.spin_loops if not spin.bound for poll in spin.polls if poll.address is write.address
        )
        reads = [access.site for access in self.program.accesses if access.address is write.address and access.results]
        return [
            (
                poll,
                tuple(
                    site
                    for site in reads
                    if site != write.site and (site == poll.access.site or self.leads_to(site, write.site))
                ),
            )
            for poll in polls
            if poll.access.kind != "try-wait" and self.leads_to(poll.access.site, write.site)
        ]

    def _in_a_loop(self, access: Access) -> bool:
        return access not in self.writes or self.flow.block_of[access.site].loop is not None

    def _operands_at(self, site: int) -> Operands:
        return self.program.operands_at(site)

    def _parts(self, address: Expr) -> Parts:
        return split_address(self.program, address)

    def _blocks_after(self, start: Block, round_loops: bool) -> set[Block]:
        found, pending = set(), [start]
        while pending:
            block = pending.pop()
            for target, _ in self.program.edges(block):
                if target not in found and (round_loops or target.start > block.start):
                    found.add(target)
                    pending.append(target)
        return found


def _as_attempt(access: Access) -> tuple[object, ...]:
    """Equal for a poll and for the copy of it that the compiler puts before its loop."""
    return access.kind, access.address, access.operation, access.value, access.compare
