"""A loop in its steady state: every turn polls, and finds what the last turn found.

That view sees through the ways a polled value travels to the branch: around the back edge, through a
vote or a barrier, or by way of shared memory.
"""

from collections.abc import Iterator
from functools import cached_property

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.expression import Expr, make
from hangscope._sass.flow import Loop
from hangscope._sass.program import Program

_MAX_DEPTH = 160


class SteadyState:
    def __init__(self, program: Program, loop: Loop, reads: list[Access], stores: list[Access]) -> None:
        self.program, self.loop = program, loop
        self.uses_other_threads = False
        self._settled: dict[Expr, Expr] = {}
        self._relayed: dict[Expr, Expr] = {}
        self._open: set[Expr] = set()
        self._depth = 0
        # Reads of one address see one value, so the first stands for them all.
        self.first_read: dict[Access, Access] = {}
        firsts: dict[tuple[Expr | None, int], Access] = {}
        relays = {store.address: store for store in stores if store.space == "shared" and store.kind == "store"}
        for read in reads:
            relay = relays.get(read.address) if read.space == "shared" else None
            if relay and relay.value and relay.value.flags & (x.LOAD | x.CARRIED):
                self._relayed.update(
                    zip(read.results, (make(half, relay.value) for half in ("low", "high")), strict=False)
                )
            else:
                first = self.first_read[read] = firsts.setdefault((read.address, read.size), read)
                self._settled.update(zip(read.results, first.results, strict=False))
        self._results = set(self._settled)
        self._guards = {result: x.negated(read.guard) or read.guard for read in reads for result in read.results}
        self._tickets = {result for write in stores if write not in reads for result in write.results}
        self._addresses = [read.address for read in reads if read.address]
        self._polls: dict[Expr, frozenset[Expr]] = {}

    @cached_property
    def _in_addresses(self) -> set[Expr]:
        return set(x.walk(*self._addresses, into=lambda node: bool(node.flags & x.CARRIED)))

    def is_carried(self, node: Expr) -> bool:
        return node.op == "carried" and node.detail[0] == self.loop.header.start

    def carried_in(self, root: Expr) -> list[Expr]:
        return [node for node in x.walk(root, into=self._may_hold_carried) if self.is_carried(node)]

    def _may_hold_carried(self, node: Expr) -> bool:
        return bool(node.flags & x.CARRIED) and (node.op != "load" or node.detail.site >= self.loop.header.start)

    def polls_in(self, root: Expr) -> frozenset[Expr]:
        if not root.flags & x.LOAD:
            return frozenset()
        if root not in self._polls:
            if root.op in ("load", "phase"):
                self._polls[root] = frozenset({root} & self._results)
            else:
                self._polls[root] = frozenset().union(*map(self.polls_in, root.args))
        return self._polls[root]

    def inside(self, site: int) -> bool:
        return self.program.flow.block_of[site] in self.loop.body

    def draws_a_ticket(self, test: Expr) -> bool:
        return not self._tickets.isdisjoint(self.leaves(test))

    def reads_the_clock(self, test: Expr) -> bool:
        return any(node.op == "clock" and self.inside(node.detail[0]) for node in self.leaves(test))

    def leaves(self, root: Expr) -> Iterator[Expr]:
        """What it is computed from, as far back as the loop's top."""
        return x.walk(root, into=lambda node: node.op != "load" or self.inside(node.detail.site))

    def settle(self, node: Expr) -> Expr:
        if node in self._open or not node.flags & (x.LOAD | x.CARRIED):
            return node
        if node not in self._settled:
            # Only a carried value closes a cycle: any other node may be met again inside its own last turn.
            self._open.update([node] if node.op == "carried" else ())
            self._depth += 1
            self._settled[node] = self._rewrite(node) if self._depth < _MAX_DEPTH else node
            self._depth -= 1
            self._open.discard(node)
        return self._settled[node]

    def unchanged(self, carried: Expr) -> Expr:
        """The condition under which a turn leaves a carried value as it is."""
        done: dict[Expr, Expr] = {carried: x.TRUE}

        def visit(value: Expr) -> Expr:
            if value not in done:
                done[value] = x.FALSE
                if value.op == "select":
                    done[value] = x.select(self.settle(value.args[0]), visit(value.args[1]), visit(value.args[2]))
                elif value.op == "add" and carried in value.args:
                    step = self.settle(value.args[value.args[0] is carried])
                    done[value] = make("eq", step, x.ZERO) if self.polls_in(step) else x.FALSE
            return done[value]

        return visit(self.program.next_value(carried, self.loop))

    def _rewrite(self, node: Expr) -> Expr:
        if node in self._relayed:
            self.uses_other_threads = True
            return self.settle(self._relayed[node])
        if node.op == "load":
            return node
        if node.op == "carried":
            return self._previous_turn(node)
        if node.op == "select" and (
            arm := next((a for a in node.args[1:] if self._guards.get(a) is node.args[0]), None)
        ):
            return self.settle(arm)
        args = tuple(map(self.settle, node.args))
        if node.op == "collective" and self.polls_in(args[0]):
            self.uses_other_threads = True
            return x.select(args[0], x.ONES, x.ZERO) if node.detail[1] == "ballot" else args[0]
        if node.op == "select" and not self.polls_in(args[0]):
            polled = [arm for arm in args[1:] if self.polls_in(arm)]
            if len(polled) == 1:
                return polled[0]
        if node.op in x.COMPARISONS and (vote := self._tally_as_vote(node, args)):
            return vote
        if len(args) == 2 and node.op in x.COMPARISONS | x.BITWISE:
            return self._distributed(node.op, *args)
        return x.rebuild(node, args)

    def _tally_as_vote(self, comparison: Expr, settled: tuple[Expr, ...]) -> Expr | None:
        """A count of the threads whose poll succeeded reaches its goal when they all succeed."""
        for side, tally in enumerate(comparison.args):
            tally = tally.args[0] if tally.op == "popcount" else tally
            counts = tally.op == "collective" and (tally.detail[1] == "count" or tally is not comparison.args[side])
            if counts and self.polls_in(settled[side]) and settled[1 - side] is not x.ZERO:
                vote = self.settle(tally.args[0])
                return x.negate(vote) if side == 0 and comparison.op != "eq" else vote
        return None

    def _distributed(self, op: str, left: Expr, right: Expr, depth: int = 0) -> Expr:
        """A test of a flag that a poll chose becomes a choice between tests."""
        if left.op == "select" and right.op == "constant" and depth < 6 and self.polls_in(left.args[0]):
            return x.select(left.args[0], *(self._distributed(op, arm, right, depth + 1) for arm in left.args[1:]))
        return make(op, left, right)

    def _previous_turn(self, carried: Expr) -> Expr:
        header = self.program.header_of(carried)
        if header not in self.loop.body or not header.loop or carried in self._in_addresses:
            return carried
        following = self.program.next_value(carried, self.loop if self.is_carried(carried) else header.loop)
        terms = [term for arm in x.arms(following) if arm is not carried for term in x.linear_form(arm)[0]]
        if carried in terms:  # it counts or sums; it does not hand a result on
            return carried
        if not self.is_carried(carried):  # an inner loop gathers its polls in it, and one turn stands for all
            following = x.substitute(following, {carried: self.program.initial_value(carried)})
        value = self.settle(following)
        return value if self.polls_in(value) else carried
