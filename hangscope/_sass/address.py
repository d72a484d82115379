"""Takes an address apart into the pointer that it comes from and the index added to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import gcd

from hangscope._sass import expression as x
from hangscope._sass.expression import Expr, make
from hangscope._sass.program import Program


@dataclass(frozen=True)
class Parts:
    """Only the low word is taken apart: it holds the whole index, free of carries."""

    bases: frozenset[Expr]  # the low words of the pointers that it may start from
    index: dict[Expr, int]
    offset: int

    @cached_property
    def pointers(self) -> frozenset[object]:
        """Its bases, where two loads of one table entry are one pointer."""
        return frozenset((base.args, base.detail.word) if base.op == "load" else base for base in self.bases)


def split_address(program: Program, address: Expr) -> Parts:
    terms, offset = x.linear_form(make("low", address))
    summands = (node for term, weight in terms.items() if weight == 1 for node in _summands(program, term, set()))
    by_high_word = {high: node for node in summands if (high := high_word(node))}
    bases: set[Expr] = set()
    for node in _through_loops(program, make("high", address)) if by_high_word else ():
        if node in by_high_word:
            bases.add(by_high_word[node])
            if len(bases) == len(by_high_word):
                break
    index = {term: weight for term, weight in terms.items() if term not in bases}
    return Parts(frozenset(bases), index, x.signed(offset))


def high_word(low: Expr) -> Expr | None:
    """The other half, if `low` can be the low word of a pointer."""
    if low.op == "bank":
        offset = low.args[0]
        return (
            x.atom("bank", low.detail, x.PARAMETER, (x.add(offset, x.constant(4)),))
            if not (x.value_of(offset) or 0) % 8
            else None
        )
    if low.op == "load" and low.detail.size >= 8 and low.detail.word % 2 == 0:
        return x.atom("load", low.detail._replace(word=low.detail.word + 1), x.LOAD, low.args)
    if low.op == "entry" and low.detail[1:].isdigit():
        return x.atom("entry", f"R{int(low.detail[1:]) + 1}", x.OPAQUE)
    if low.op == "symbol":
        return x.atom("symbol", (low.detail[0].replace("@lo", "@hi"), 0), x.OPAQUE)
    return None


def share_a_base(first: Parts, second: Parts) -> bool:
    """Different pointer parameters are assumed not to alias."""
    return not first.pointers.isdisjoint(second.pointers)


def may_overlap(first: Parts, second: Parts, size: int) -> bool:
    if not share_a_base(first, second):
        return False
    if first.index == second.index:
        return abs(first.offset - second.offset) < size
    # An index only adds, so a fixed field that lies before an array is not in it.
    return not any(
        not fixed.index and fixed.offset + size <= array.offset for fixed, array in ((first, second), (second, first))
    )


def are_neighbours(first: Parts, second: Parts) -> bool:
    """As flags[i] and flags[i - 1] are, which different threads reach as one word."""
    return first.index == second.index and abs(first.offset - second.offset) == _stride(first, second) > 0


def are_different_fields(first: Parts, second: Parts, size: int) -> bool:
    """No values of the indices bring the two to one place."""
    stride, distance = _stride(first, second), abs(first.offset - second.offset)
    return size <= distance % stride <= stride - size if stride else size <= distance


def _stride(first: Parts, second: Parts) -> int:
    return gcd(*(x.signed(weight) for weight in (*first.index.values(), *second.index.values())))


def _summands(program: Program, term: Expr, seen: set[Expr]) -> Iterator[Expr]:
    """What `term` adds up from, looking through choices and back to where a loop starts."""
    if term in seen or len(seen) > 200:
        return
    seen.add(term)
    sources = term.args[1:] if term.op == "select" else (program.initial_value(term),) if term.op == "carried" else ()
    if not sources:
        yield term
    for source in sources:
        for inner, weight in x.linear_form(source)[0].items():
            if weight == 1:
                yield from _summands(program, inner, seen)


def _through_loops(program: Program, root: Expr) -> Iterator[Expr]:
    """What it is computed from, the nearest first, back to where its loops start."""
    seen, pending = {root}, [root]
    for node in pending:
        yield node
        if node.op != "load":
            sources = (program.initial_value(node),) if node.op == "carried" else node.args
            pending += (source for source in sources if source not in seen)
            seen.update(sources)
