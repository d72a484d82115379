"""Bounds on a value whose changing parts may be anything. They show that an index is too narrow for its limit."""

from collections.abc import Callable

from hangscope._sass import expression as x
from hangscope._sass.arithmetic import MASK32, MASK64, OPERATIONS
from hangscope._sass.expression import Expr

Span = tuple[int, int]  # the least and the greatest
_EITHER = (0, 1)


class Ranges:
    """`fixed` gives the value of a node that never changes, and None for any other."""

    def __init__(self, fixed: Callable[[Expr], int | None]) -> None:
        self._fixed = fixed
        self._spans: dict[Expr, Span] = {}

    def unsigned(self, node: Expr) -> Span:
        if node not in self._spans:
            value = self._fixed(node)
            self._spans[node] = self._changing(node) if value is None else (value, value)
        return self._spans[node]

    def signed(self, node: Expr, bits: int) -> Span:
        least, greatest = self.unsigned(node)
        if least >> bits - 1 == greatest >> bits - 1:
            return x.signed(least, bits), x.signed(greatest, bits)
        if node.op == "pack" and node.args[1] is x.make("sar", node.args[0], x.constant(31)):
            return self.signed(node.args[0], 32)
        width = _extended_from(node) or bits
        return -(1 << width - 1), (1 << width - 1) - 1

    def _changing(self, node: Expr) -> Span:
        if node.op in x.COMPARISONS:
            return self._compared(node)
        if node.op == "select":
            arms = [self.unsigned(node.args[1 if truth else 2]) for truth in set(self.unsigned(node.args[0]))]
            return min(arm[0] for arm in arms), max(arm[1] for arm in arms)
        if node.op == "pack" or (node.boolean and node.op in x.BITWISE):
            left, right = map(self.unsigned, node.args)
            corners = [OPERATIONS[node.op](a, b) for a in left for b in right]
            return min(corners), max(corners)
        return 0, self._greatest(node)

    def _greatest(self, node: Expr) -> int:
        if node.op == "and":
            return min(self.unsigned(argument)[1] for argument in node.args)
        if node.op == "shr":
            return self.unsigned(node.args[0])[1] >> min(self.unsigned(node.args[1])[0], 32)
        if node.op == "permute" and not x.is_wide(node.args[0]) and (selector := x.value_of(node.args[1])):
            return int(OPERATIONS["permute"](MASK32, selector))
        if node.boolean:
            return 1
        return MASK64 if x.is_wide(node) else MASK32

    def _compared(self, node: Expr) -> Span:
        bits = {"lts": 32, "lts64": 64}.get(node.op)
        left, right = (self.signed(side, bits) if bits else self.unsigned(side) for side in node.args)
        if node.op == "eq":
            return (0, 0) if left[1] < right[0] or right[1] < left[0] else _EITHER
        return int(left[1] < right[0]), int(left[0] < right[1])


def _extended_from(node: Expr) -> int | None:
    """The width of the value whose sign fills the rest of this one."""
    number = x.value_of(node.args[1]) if node.op in ("sar", "permute") else None
    if number is None:
        return None
    if node.op == "sar":
        return max(1, 32 - number)
    picks = [number >> 4 * position & 15 for position in range(4)]
    return next((8 * size for size in (1, 2) if set(picks[size:]) == {picks[size - 1] | 8}), None)
