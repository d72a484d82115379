"""Conditions as decision diagrams over their tests, so that two spellings of one condition are equal."""

from collections.abc import Iterable

from hangscope._sass import expression as x
from hangscope._sass.expression import Expr

NEVER, ALWAYS = 0, 1
_MAX_STEPS = 20_000
_MAX_TESTS = 200


class TooComplex(Exception):
    pass


def is_connective(node: Expr) -> bool:
    return node.boolean and node.op in ("and", "or", "xor", "select")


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
        elif is_connective(node):
            pending += ((argument, wanted) for argument in node.args)
        else:
            found[node] = wanted
    return found


class Logic:
    """A condition is a number. Tests are taken to be independent of each other."""

    def __init__(self) -> None:
        self._ranks: dict[Expr, int] = {}
        self._tests: list[Expr] = []
        self._nodes = [(_MAX_TESTS, NEVER, NEVER), (_MAX_TESTS, ALWAYS, ALWAYS)]  # rank, if true, if false
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._choices: dict[tuple[int, int, int], int] = {}
        self._converted: dict[Expr, int] = {x.FALSE: NEVER, x.TRUE: ALWAYS}

    def of(self, condition: Expr) -> int:
        if condition not in self._converted:
            self._converted[condition] = self._convert(condition)
        return self._converted[condition]

    def as_expression(self, condition: int) -> Expr:
        done = {NEVER: x.FALSE, ALWAYS: x.TRUE}
        for number in sorted(self._below(condition)):
            rank, when_true, when_false = self._nodes[number]
            done[number] = x.select(self._tests[rank], done[when_true], done[when_false])
        return done[condition]

    def tests(self, condition: int) -> list[Expr]:
        """Those that its value really depends on."""
        return [self._tests[rank] for rank in sorted({self._nodes[number][0] for number in self._below(condition)})]

    def both(self, first: int, second: int) -> int:
        return self._choose(first, second, NEVER)

    def either(self, first: int, second: int) -> int:
        return self._choose(first, ALWAYS, second)

    def opposite(self, condition: int) -> int:
        return self._choose(condition, NEVER, ALWAYS)

    def given(self, condition: int, test: Expr, holds: bool) -> int:
        fixed, done = self._ranks.get(test), {NEVER: NEVER, ALWAYS: ALWAYS}
        for number in sorted(self._below(condition)):
            rank, when_true, when_false = self._nodes[number]
            arms = done[when_true], done[when_false]
            done[number] = arms[not holds] if rank == fixed else self._node(rank, *arms)
        return done[condition]

    def for_some(self, condition: int, tests: Iterable[Expr]) -> int:
        """True where some outcome of these tests makes it true."""
        for test in tests:
            condition = self.either(self.given(condition, test, True), self.given(condition, test, False))
        return condition

    def _convert(self, node: Expr) -> int:
        if not is_connective(node):
            if len(self._tests) == _MAX_TESTS:
                raise TooComplex
            self._ranks[node] = len(self._tests)
            self._tests.append(node)
            return self._node(self._ranks[node], ALWAYS, NEVER)
        first, second, *third = map(self.of, node.args)
        if node.op == "select":
            return self._choose(first, second, third[0])
        if node.op == "xor":
            return self._choose(first, self.opposite(second), second)
        return self.both(first, second) if node.op == "and" else self.either(first, second)

    def _node(self, rank: int, when_true: int, when_false: int) -> int:
        if when_true == when_false:
            return when_true
        number = self._numbers.setdefault((rank, when_true, when_false), len(self._nodes))
        if number == len(self._nodes):
            self._nodes.append((rank, when_true, when_false))
        return number

    def _choose(self, condition: int, chosen: int, other: int) -> int:
        if condition in (NEVER, ALWAYS) or chosen == other:
            return other if condition == NEVER else chosen
        key = (condition, chosen, other)
        if key not in self._choices:
            if len(self._choices) > _MAX_STEPS:
                raise TooComplex
            rank = min(self._nodes[number][0] for number in key)
            arms = [self._nodes[number][1:] if self._nodes[number][0] == rank else (number, number) for number in key]
            self._choices[key] = self._node(rank, *(self._choose(*side) for side in zip(*arms, strict=True)))
        return self._choices[key]

    def _below(self, condition: int) -> set[int]:
        found, pending = {NEVER, ALWAYS}, [condition]
        while pending:
            if (number := pending.pop()) not in found:
                found.add(number)
                pending += self._nodes[number][1:]
        return found - {NEVER, ALWAYS}
