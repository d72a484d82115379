"""Gives expressions their values, for one thread or for an array of them. What is not known stays unknown."""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hangscope._sass import expression as x
from hangscope._sass.arithmetic import OPERATIONS, Number
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Loop
from hangscope._sass.program import Program


class Value(NamedTuple):
    """A number, or an array with one for each thread, that may be unknown."""

    number: Number  # meaningless where not known
    known: Any  # a bool, or an array of them

    def may_be(self, truth: bool) -> Any:
        return np.logical_or(np.logical_not(self.known), (self.number != 0) == truth)


UNKNOWN = Value(0, False)
_Self = TypeVar("_Self", bound="Evaluator")


class Evaluator:
    """Subclasses say what the atoms are worth. `given` overrides any node."""

    def __init__(self, given: dict[Expr, Value] | None = None) -> None:
        self._given = given or {}
        self._values = dict(self._given)

    def atom(self, node: Expr) -> Value:
        return UNKNOWN

    def supposing(self: _Self, given: dict[Expr, Value]) -> _Self:
        other = copy(self)
        other._given = self._given | given
        flags = 0
        for node in given:
            flags |= node.flags & (x.LOAD | x.CARRIED) or ~0
        other._values = {node: value for node, value in self._values.items() if not node.flags & flags} | other._given
        return other

    def integer(self, node: Expr) -> int | None:
        """None if it is unknown, or differs between the threads or supposed values."""
        number, known = self.value(node)
        is_single = known is True or (not np.ndim(known) and known)
        return int(number) if is_single and (type(number) is int or not np.ndim(number)) else None

    def value(self, node: Expr) -> Value:
        found = self._values.get(node)
        if found is None:
            found = self._values[node] = self._compute(node)
        return found

    def _compute(self, node: Expr) -> Value:
        if node.op == "constant":
            return Value(node.detail, True)
        if node.op not in OPERATIONS:
            return self.atom(node)
        if node.op == "select":
            return self._select(*node.args)
        operands = [self.value(argument) for argument in node.args]
        known = operands[0].known & operands[-1].known
        if known is not True and (node.op in ("and", "mul") or (node.op == "or" and node.boolean)):
            decisive = int(node.op == "or")
            for operand in operands:
                known = known | (operand.known & (operand.number == decisive))
        return (
            UNKNOWN if known is False else Value(OPERATIONS[node.op](*[operand.number for operand in operands]), known)
        )

    def _select(self, condition: Expr, chosen: Expr, other: Expr) -> Value:
        test = self.value(condition)
        if test.known is True and not isinstance(test.number, np.ndarray):
            return self.value(chosen if test.number else other)
        first, second = self.value(chosen), self.value(other)
        agree = first.known & second.known & (first.number == second.number)
        known = agree | test.known & ((test.number != 0) & first.known | (test.number == 0) & second.known)
        return Value(OPERATIONS["select"](test.number, first.number, second.number), known)


def turns(program: Program, loop: Loop, start: _Self, roots: list[Expr], limit: int) -> Iterator[tuple[_Self, Any]]:
    """An evaluator for each turn of a loop, with the threads that may take that turn."""
    continues = program.continues(loop)
    following: dict[Expr, Expr] = {}
    pending = [*roots, continues]
    while pending:
        for node in x.walk(pending.pop()):
            if node.op == "carried" and node.detail[0] == loop.header.start and node not in following:
                following[node] = program.next_value(node, loop)
                pending.append(following[node])
    current, active = start.supposing({node: start.value(program.initial_value(node)) for node in following}), np.True_
    for _ in range(limit):
        yield current, active
        active = active & current.value(continues).may_be(True)
        if not active.any():
            return
        current = start.supposing({node: current.value(value) for node, value in following.items()})
