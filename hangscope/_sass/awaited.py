"""Puts a poll's exit condition in the form `value RELATION target`, where it has one."""

from dataclasses import dataclass

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.arithmetic import MASK32
from hangscope._sass.expression import Expr, make

_MIRRORED = {"<": ">", ">=": "<=", "==": "==", "!=": "!="}


@dataclass(frozen=True)
class Awaited:
    """What a poll waits for."""

    relation: str | None = None
    target: Expr | None = None
    is_signed: bool = False
    whole: bool = False  # the whole value is compared, not some of its bits
    gap: Expr | None = None  # zero where the two sides meet
    wraps: bool = False  # compared by the sign of the difference, so the counter may wrap around
    flips_top_bit: bool = False  # cooperative groups' grid barrier

    @property
    def is_flag(self) -> bool:
        return (
            self.relation is not None
            and self.target in (x.ZERO, x.ONE)
            and (self.relation, self.target) != ("==", x.ZERO)
        )


def awaited_by(read: Access, pending: Expr) -> Awaited:
    if read.kind == "try-wait":
        return Awaited(target=make("shr", read.value or x.ZERO, x.constant(31)))
    test = x.negated(pending) or pending
    if test.op not in x.COMPARISONS:
        return Awaited()
    ends_when_true = test is not pending
    relation = ("!=", "==")[ends_when_true] if test.op == "eq" else (">=", "<")[ends_when_true]
    polled, other = test.args
    if _mentions(other, read):
        polled, other, relation = other, polled, _MIRRORED[relation]
    if _mentions(other, read):
        return Awaited()
    is_signed = test.op.startswith("lts")
    if read.size < 4:
        mask = x.constant((1 << 8 * read.size) - 1)
        polled = x.substitute(polled, {make("and", read.results[0], mask): read.results[0]})
    return _of_the_whole(read, polled, other, relation, is_signed) or _of_some_bits(
        read, polled, other, relation, is_signed
    )


def _of_the_whole(read: Access, polled: Expr, other: Expr, relation: str, is_signed: bool) -> Awaited | None:
    """Where the polled side is the value, or minus the value, plus something fixed."""
    terms, offset = x.linear_form(make("low", polled))
    weight = terms.pop(read.results[0], 0)
    if weight not in (1, MASK32) or any(_mentions(term, read) for term in terms):
        return None
    rest = x.linear_sum(terms, offset)
    target = other if rest is x.ZERO and weight == 1 else x.subtract(make("low", other), rest)
    if weight != 1:
        target = make("mul", target, x.ONES)
        relation = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}.get(relation, relation)
    inverse = make("pack", *(make("xor", make(half, other), x.ONES) for half in ("low", "high")))
    gap = make("add64", polled, make("add64", inverse, x.ONE)) if x.is_wide(polled) else x.subtract(polled, other)
    return Awaited(relation, target, is_signed, whole=True, gap=gap, wraps=is_signed and bool(terms))


def _of_some_bits(read: Access, polled: Expr, other: Expr, relation: str, is_signed: bool) -> Awaited:
    flips = any(node.op == "xor" and read.results[0] in node.args for node in x.walk(polled))
    top_bit = is_signed or x.constant(1 << 31) in x.walk(polled)
    return Awaited(relation, other, is_signed and not flips, flips_top_bit=flips and top_bit)


def _mentions(root: Expr, read: Access) -> bool:
    return any(node in read.results for node in x.walk(root))
