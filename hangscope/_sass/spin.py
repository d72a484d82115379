"""Finds spin loops: those whose exit depends on a read of memory that the loop itself does not move on."""

import re
from dataclasses import dataclass, field

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.awaited import Awaited, awaited_by
from hangscope._sass.expression import Expr, make
from hangscope._sass.flow import Block, Flow, Loop
from hangscope._sass.program import Program
from hangscope._sass.steady import SteadyState

_MAX_TESTS = 64
_MAX_BLOCKS = 2000
_LONGEST_WEAK_LOOP = 200
# These leave memory as their first turn did, whatever they find.
_IDEMPOTENT = frozenset({"CAS", "EXCH", "OR", "AND", "MIN", "MAX"})
_STRONG_READ = re.compile(r"(ATOM[GS]?|SYNCS\.PHASECHK|LDG?\.[\w.]*(STRONG|MMIO))\b")


@dataclass(eq=False)
class Poll:
    access: Access
    address: Expr
    pending: Expr  # true while this poll keeps the thread in the loop
    executes: Expr  # true in the threads that make the read
    awaited: Awaited
    alone: bool  # ends the loop without help from the loop's other polls
    twins: list[Access]  # the loop's reads of this address, this one included
    sweep: Loop | None = None  # an inner loop that takes it over several addresses


@dataclass(frozen=True)
class Bound:
    """A loop's own way out, after so many turns or clock ticks."""

    unit: str  # turns or ticks
    limit: Expr | None
    traps: bool


@dataclass(eq=False)
class SpinLoop:
    loop: Loop
    polls: list[Poll]
    collective: bool  # its threads leave together
    bound: Bound | None = None
    abort_checks: list[Poll] = field(default_factory=list)

    @property
    def is_counted(self) -> bool:
        """It gives up after some tries and carries on, so it cannot hang."""
        return bool(self.bound and self.bound.unit == "turns" and not self.bound.traps)


def may_spin(flow: Flow) -> bool:
    """A quick test that spares most kernels their symbolic run."""
    for loop in flow.loops:
        instructions = [instruction for block in loop.body for instruction in block.instructions]
        opcodes = {instruction.opcode for instruction in instructions}
        if any(
            _STRONG_READ.search(found.text) for found in instructions if found.opcode.startswith(("LD", "AT", "SY"))
        ):
            return True
        computes = any(
            opcode.endswith(("MMA", "FMA", "FMA2", "MUL")) or opcode in ("FADD", "DADD") for opcode in opcodes
        )
        if (
            len(instructions) <= _LONGEST_WEAK_LOOP
            and opcodes & {"LDS", "LD"}
            and not computes
            and not opcodes & {"STS", "STG"}
        ):
            return True
    return False


def find_spin_loops(program: Program) -> list[SpinLoop]:
    by_block: dict[Block, list[Access]] = {}
    for access in program.accesses:
        by_block.setdefault(program.flow.block_of[access.site], []).append(access)
    found: list[SpinLoop] = []
    claimed: set[Access] = set()
    for loop in program.flow.loops:
        if not program.is_live(loop.header) or len(loop.body) > _MAX_BLOCKS:
            continue
        accesses = sorted((access for block in loop.body for access in by_block.get(block, ())), key=lambda a: a.site)
        spin = _Recogniser(program, loop, accesses, claimed).recognise()
        if not spin:
            continue
        # Short bursts of polls inside a patient loop are one wait.
        reads = {twin for poll in spin.polls for twin in poll.twins}
        found = [inner for inner in found if not (inner.is_counted and inner.polls[0].access in reads)]
        found.append(spin)
        if not spin.is_counted:
            claimed.update(twin for poll in spin.polls + spin.abort_checks for twin in poll.twins)
    return sorted(found, key=lambda spin: spin.loop.header.start)


def tests_in(condition: Expr) -> dict[Expr, bool]:
    """The comparisons and flags that a condition is built from, each with the value that tends to make it true."""
    found: dict[Expr, bool] = {}
    seen, pending = set(), [(condition, True)]
    while pending:
        node, wanted = pending.pop()
        if node in seen or node.op == "constant":
            continue
        seen.add(node)
        if inner := x.negated(node):
            pending.append((inner, not wanted))
        elif node.boolean and node.op in ("and", "or", "xor", "select"):
            pending += ((argument, wanted) for argument in node.args)
        else:
            found[node] = wanted
    return found


class _Recogniser:
    def __init__(self, program: Program, loop: Loop, accesses: list[Access], claimed: set[Access]) -> None:
        self.program, self.loop, self.claimed = program, loop, claimed
        self.reads = [access for access in accesses if access.results and self._may_poll(access)]
        self.writes = [access for access in accesses if not access.only_reads]
        self.steady = SteadyState(program, loop, self.reads, self.writes)

    @staticmethod
    def _may_poll(access: Access) -> bool:
        return access.address is not None and (access.only_reads or access.operation in _IDEMPOTENT)

    def recognise(self) -> SpinLoop | None:
        candidates = [read for read in dict.fromkeys(self.steady.first_read.values()) if read not in self.claimed]
        size = sum(len(block.instructions) for block in self.loop.body)
        if not any(read.strong or size <= _LONGEST_WEAK_LOOP for read in candidates):
            return None
        stays = self.steady.settle(self.program.continues(self.loop))
        used = self.steady.polls_in(stays)
        polls = [poll for read in candidates if used & set(read.results) and (poll := self._poll(read, stays))]
        if not polls:
            return None
        aborts = [poll for poll in polls if poll.alone and poll.access.kind == "load" and poll.awaited.is_flag]
        if len(aborts) == len(polls):
            aborts.remove(max(aborts, key=self._likeness_to_a_wait))
        waits = [poll for poll in polls if poll not in aborts]
        spin = SpinLoop(self.loop, waits, self.steady.uses_other_threads, self._bound(stays), aborts)
        return None if spin.is_counted and not any(poll.access.strong for poll in waits) else spin

    def _poll(self, read: Access, stays: Expr) -> Poll | None:
        assert read.address
        twins = [twin for twin, first in self.steady.first_read.items() if first is read]
        sweep = self._sweep(read.address)
        if self._is_moved_on(read, twins) or sweep is self.loop:
            return None
        results = set(read.results)
        own = [test for test in tests_in(stays) if self.steady.polls_in(test) & results]
        if not read.strong and any(self._reads_strongly(test) for test in own):
            return None  # the awaited value, loaded afresh
        for carried in {node for root in (read.address, *own) for node in self.steady.carried_in(root)}:
            stays = make("and", stays, self.steady.unchanged(carried))
        tests = tests_in(stays)
        if len(tests) > _MAX_TESTS:
            return None
        alone = True
        for test, wanted in tests.items():
            others = self.steady.polls_in(test)
            if not others & results:
                narrowed = x.substitute(stays, {test: x.constant(int(wanted))})
                if not self.steady.polls_in(narrowed) & results:
                    narrowed, alone = x.substitute(stays, {test: x.constant(int(not wanted))}), alone and not others
                stays = narrowed
        if not self.steady.polls_in(stays) & results or self._changes_each_turn(stays):
            return None
        executes = x.FALSE
        for twin in twins:
            reached = self.program.reaches(self.loop, self.program.flow.block_of[twin.site])
            executes = make("or", executes, make("and", reached, twin.guard))
        return Poll(read, read.address, stays, executes, awaited_by(read, stays), alone, twins, sweep)

    def _reads_strongly(self, test: Expr) -> bool:
        return any(node.op == "load" and node.detail.strong for node in self.steady.polls_in(test))

    def _inside(self, site: int) -> bool:
        return self.program.flow.block_of[site] in self.loop.body

    def _changes_each_turn(self, pending: Expr) -> bool:
        """It compares with a fresh ticket or with the clock."""
        moving = {result for write in self.writes if write not in self.reads for result in write.results}
        return any(node in moving or (node.op == "clock" and self._inside(node.detail[0])) for node in x.walk(pending))

    def _is_moved_on(self, read: Access, twins: list[Access]) -> bool:
        assert read.address
        for twin in twins:
            # A retry hands back what it read; a lock offers the same every time.
            offered = [twin.compare] if twin.compare else [twin.value] if twin.value else []
            if any(self.steady.polls_in(value) or self.steady.carried_in(value) for value in offered):
                return True
        for write in self.writes:
            if write not in twins and write.space == read.space and write.kind in ("store", "atomic"):
                difference = x.linear_form(x.subtract(make("low", write.address or x.ZERO), make("low", read.address)))
                if difference == ({}, 0) or (not read.strong and difference[0]):
                    return True
        return False

    def _sweep(self, address: Expr) -> Loop | None:
        """The inner loop that steps the address; this very loop if something else in it does."""
        sweep = None
        for node in x.walk(address):
            if node.op == "load" and node.detail.strong and self._inside(node.detail.site):
                return self.loop
            if node.op in ("opaque", "clock") and self._inside(node.detail[0]) and not node.args:
                return self.loop
            if node.op == "carried" and not self.steady.is_carried(node) and self._inside(node.detail[0]):
                sweep = self.program.header_of(node).loop
                start = self.program.initial_value(node)
                if start.flags & x.LOAD or any(self._inside(n.detail[0]) for n in x.walk(start) if n.op == "carried"):
                    return self.loop
        return sweep

    def _likeness_to_a_wait(self, poll: Poll) -> tuple[int, ...]:
        """Among several flags, the awaited one is read on every turn, was tried before the loop, and is the CTA's own."""
        block = self.program.flow.block_of[poll.access.site]
        tried = any(
            access.address is poll.address and access.only_reads and 0 < self.loop.header.start - access.site < 64
            for access in self.program.accesses
        )
        on_every_turn = not poll.executes.flags & (x.CARRIED | x.CLOCK)
        gives_up = any(
            self._ends_soon(target, ("exit", "trap")) for target in block.successors if target not in self.loop.body
        )
        gives_up = gives_up or block.end in ("exit", "trap")
        indexed = bool(poll.address.flags & (x.CTA | x.THREAD))
        return on_every_turn, tried, indexed, poll.access.strong, not gives_up, -poll.access.site

    def _bound(self, stays: Expr) -> Bound | None:
        tests = tests_in(stays)
        waiting = {test: x.constant(int(wanted)) for test, wanted in tests.items() if self.steady.polls_in(test)}
        for test, wanted in tests.items():
            if test in waiting or len(test.args) != 2:
                continue
            ticks = any(node.op == "clock" and self._inside(node.detail[0]) for node in x.walk(test))
            steps = (
                x.substitute(self.program.next_value(node, self.loop), waiting) for node in self.steady.carried_in(test)
            )
            counts = any(step.op == "add" and self.steady.is_carried(step.args[0]) for step in steps)
            if ticks or (counts and x.substitute(stays, waiting | {test: x.constant(int(not wanted))}) is x.FALSE):
                limits = [side for side in test.args if not side.flags & (x.CLOCK | x.CARRIED) and side is not x.ZERO]
                exits = (target for block in self.loop.body for target in (block, *block.successors))
                traps = any(
                    block.end == "trap" if block in self.loop.body else self._ends_soon(block, ("trap",))
                    for block in exits
                )
                return Bound("ticks" if ticks else "turns", limits[0] if limits else None, traps)
        return None

    @staticmethod
    def _ends_soon(block: Block, ends: tuple[str, ...]) -> bool:
        """It ends with no choice on the way, and before any store: perhaps after a printf."""
        for _ in range(6):
            stores = any(instruction.opcode in ("STG", "BAR") for instruction in block.instructions)
            if len(block.successors) != 1 or stores:
                return block.end in ends and not block.successors and (block.end == "trap" or not stores)
            block = block.successors[0]
        return False
