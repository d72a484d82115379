"""Loops that the code shows cannot end, however long a run would take to see them repeat."""

from functools import lru_cache
from typing import NamedTuple

from hangscope._diagnose.threads.lane import Lane
from hangscope._diagnose.threads.party import Party, State
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Loop, loops_around
from hangscope._sass.kernel import Kernel
from hangscope._sass.opcodes import resource_asked_by
from hangscope._sass.ranges import Ranges

_MAX_BLOCKS = 200
_LONGEST_RETRY = 32  # instructions
_MADE_AT_A_SITE = ("load", "opaque", "clock", "collective", "carried")


class _Turn(NamedTuple):
    """What one turn of a loop does to the values that its exit depends on."""

    steps: dict[Expr, Expr]  # by how much it moves each value that it carries
    fresh: frozenset[Expr]  # what it loads, or otherwise makes anew


def endless_loop(party: Party) -> Loop | None:
    """The loop whose exit, for the party's first thread, is out of reach of all that changes."""
    assert party.position
    for loop in loops_around(party.position.block):
        turn = _turn_of(party.position.kernel, loop)
        if turn and _Outlook(party.lane(), turn).always_holds(party.position.kernel.continues(loop)):
            return loop
    return None


def is_counted(kernel: Kernel, loop: Loop) -> bool:
    """Its exit depends only on indices that move by fixed steps, so a run has nothing to add to `endless_loop`."""
    turn = _turn_of(kernel, loop)
    return bool(turn and not turn.fresh and turn.steps.keys().isdisjoint(x.walk(*turn.steps.values())))


@lru_cache(maxsize=1024)
def moves_by_itself(kernel: Kernel, loop: Loop) -> bool:
    """Something besides what it polls changes from turn to turn and feeds its exit: a clock, or a count anywhere."""
    turn = _turn_of(kernel, loop)
    if not turn or any(node.op == "clock" or _is_unknown_number(node) for node in turn.fresh):
        return True
    following = ((node, kernel.program.next_value(node, loop)) for node in turn.steps)
    if any(arm is not node and node in x.linear_form(arm)[0] for node, value in following for arm in x.arms(value)):
        return True
    stores = (found for found in kernel.writes if kernel.flow.block_of[found.site] in loop.body)
    counted = {found.address for found in stores if found.increments or _adds_to_its_word(found)}
    return any(node.op == "load" and node.args[0] in counted for node in turn.fresh)


def stays_whatever_moves(lane: Lane, loop: Loop, polled: frozenset[Expr]) -> bool:
    """While its polls find what they do now, as in a wait whose count only sets how long it sleeps."""
    turn = _turn_of(lane.kernel, loop)
    if not turn:
        return False
    return _Outlook(lane, _Turn(turn.steps, turn.fresh - polled)).always_holds(lane.kernel.continues(loop))


def _is_unknown_number(node: Expr) -> bool:
    """Such as a float, or a word of an array on the stack; but not which lanes are converged."""
    return node.op == "opaque" and node.detail[-1] not in ("diverged", "differs")


def _adds_to_its_word(store: Access) -> bool:
    return any(node.op == "load" and node.args[0] is store.address for node in x.walk(store.value or x.ZERO))


def allocation_request(party: Party) -> tuple[Loop, int] | None:
    """The loop in which the party asks again and again for a resource of its SM, and the site that asks."""
    position = party.position
    loop = position.block.loop if position else None
    site = _request_in(position.kernel, loop) if position and loop else None
    if not position or not loop or site is None:
        return None
    # A warp sync inside the loop is passed on every turn.
    is_at_its_sync = party.state is State.WARP_SYNC and any(position.sync_site in block.sites for block in loop.body)
    return (loop, site) if party.state is State.RUNNING or is_at_its_sync else None


@lru_cache(maxsize=1024)
def _request_in(kernel: Kernel, loop: Loop) -> int | None:
    sites = sorted(site for block in loop.body for site in block.sites)
    requests = (site for site in sites if resource_asked_by(kernel.instruction(site)))
    return next(requests, None) if len(sites) <= _LONGEST_RETRY else None


class _Outlook:
    """What holds in every turn to come, in one thread."""

    def __init__(self, lane: Lane, turn: _Turn) -> None:
        self._lane, self._turn = lane, turn
        self._changing = set(turn.fresh)
        while moving := {node for node in turn.steps.keys() - self._changing if self._fixed(turn.steps[node]) != 0}:
            self._changing |= moving

    def always_holds(self, condition: Expr) -> bool:
        return Ranges(self._value).unsigned(condition) == (1, 1)

    def _fixed(self, node: Expr) -> int | None:
        return self._lane.integer(node) if self._changing.isdisjoint(x.walk(node)) else None

    def _value(self, node: Expr) -> int | None:
        return 0 if node.op == "eq" and self._steps_over(*node.args) else self._fixed(node)

    def _steps_over(self, left: Expr, right: Expr) -> bool:
        """Their difference moves by steps that keep its low bits, and those are not zero."""
        terms, offset = x.linear_form(x.subtract(x.make("low", left), x.make("low", right)))
        strides = [2**32]
        for term in (term for term in terms if self._fixed(term) is None):
            step = self._fixed(self._turn.steps[term]) if term in self._turn.steps else None
            if step is None:
                return False
            strides.append(step * terms[term] | 2**32)
        first, second = self._lane.integer(left), self._lane.integer(right)
        now = self._lane.integer(x.linear_sum(terms, offset)) if first is None or second is None else first - second
        return now is not None and now % min(stride & -stride for stride in strides) != 0


@lru_cache(maxsize=1024)
def _turn_of(kernel: Kernel, loop: Loop) -> _Turn | None:
    """None for a loop that is too large to judge, or that serves."""
    if len(loop.body) > _MAX_BLOCKS or any(block.end == "call" for block in loop.body):
        return None
    reads = (access for access in kernel.program.accesses if access.results and access.strong)
    if kernel.continues(loop) is x.TRUE and any(kernel.flow.block_of[read.site] in loop.body for read in reads):
        return None  # a persistent kernel that takes work as it comes
    steps, fresh, pending = {}, set(), [kernel.continues(loop)]
    while pending:
        for node in (node for node in x.walk(pending.pop()) if node not in steps and _is_made_in(kernel, loop, node)):
            if node.op == "carried" and node.detail[0] == loop.header.start:
                pending.append(kernel.program.next_value(node, loop))
                steps[node] = x.linear_sum(*x.linear_form(x.subtract(pending[-1], node)))
            else:
                fresh.add(node)
    return _Turn(steps, frozenset(fresh))


def _is_made_in(kernel: Kernel, loop: Loop, node: Expr) -> bool:
    if node.op == "phase":
        return kernel.flow.block_of[node.detail] in loop.body
    return node.op in _MADE_AT_A_SITE and kernel.flow.block_of[node.detail[0]] in loop.body
