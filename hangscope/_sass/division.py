"""Recognises the twenty or so steps that an integer division compiles to, by trying them on numbers."""

from hangscope._sass import expression as x
from hangscope._sass.evaluate import Evaluator, Value
from hangscope._sass.expression import Expr

_TRIALS = ((1000, 7), (41, 41), (5, 9), (2_000_003, 611))
_MAX_NODES = 400


def as_division(node: Expr) -> tuple[Expr, str, Expr] | None:
    """The dividend, `/` or `%`, and the divisor."""
    if node.op != "select" or node.depth < 12:
        return None
    for count, part in enumerate(x.walk(node, into=lambda part: part.op not in ("mul64", "load"))):
        if count > _MAX_NODES:
            break
        for inverse, dividend in (part.args, part.args[::-1]) if part.op == "mul64" else ():
            if divisor := _inverted(inverse):
                operands = _without_sign(dividend), _without_sign(divisor)
                if symbol := _operator(node, *operands):
                    return operands[0], symbol, operands[1]
    return None


def _inverted(estimate: Expr) -> Expr | None:
    nearby = x.walk(estimate, into=lambda part: part.depth > estimate.depth - 16 and part.op != "to_float")
    return max((part.args[0] for part in nearby if part.op == "to_float"), key=lambda part: part.depth, default=None)


def _without_sign(value: Expr) -> Expr:
    is_absolute = value.op == "select" and value.args[0] is x.make("lts", value.args[2], x.ZERO)
    return value.args[2] if is_absolute else value


def _operator(node: Expr, dividend: Expr, divisor: Expr) -> str | None:
    results = [Evaluator({dividend: Value(a, True), divisor: Value(b, True)}).integer(node) for a, b in _TRIALS]
    if results == [a // b for a, b in _TRIALS]:
        return "/"
    return "%" if results == [a % b for a, b in _TRIALS] else None
