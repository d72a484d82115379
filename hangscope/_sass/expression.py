"""Symbolic values. Equal expressions are one object, so `is` compares them and dicts key on them.

A value is an unsigned integer of 32 bits, or of 64 for the wide operations; a predicate is 0 or 1.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any
from weakref import ref

from hangscope._sass.arithmetic import MASK32, OPERATIONS

# What a value depends on. Each node carries the union for everything below it.
PARAMETER, THREAD, CTA, LOAD, CARRIED, OPAQUE, STACK, CLOCK, COLLECTIVE = (1 << bit for bit in range(9))

_WIDE = frozenset({"pack", "add64", "mul64", "shl64", "shr64", "sar64", "truncate64"})
_WIDE |= {"widen_float", "integer_to_double", "addd", "muld"}
COMPARISONS = frozenset({"eq", "lt", "lts", "lts64"})
FLOAT_COMPARISONS = frozenset({"ltf", "lef", "eqf", "ltd", "eqd"})
BITWISE = frozenset({"and", "or", "xor"})
_BYTEWISE = frozenset({"constant", "permute", "and", "or", "select"})
_COMMUTATIVE = BITWISE | {"add", "mul", "eq", "add64", "mul64"}


class Expr:
    """An operation on `args`, or an atom such as a constant, a parameter or a loaded word."""

    __slots__ = ("__weakref__", "args", "boolean", "depth", "detail", "flags", "op")
    op: str
    args: tuple["Expr", ...]
    detail: Any  # a constant's value, or what tells an atom from the others of its kind
    flags: int
    depth: int
    boolean: bool

    def __repr__(self) -> str:
        return f"{self.op}({self.detail})" if self.op not in OPERATIONS else f"{self.op}{self.args}"


# A WeakValueDictionary does the same in twice the time.
_interned: dict[tuple[Any, ...], "ref[Expr]"] = {}


def atom(op: str, detail: Any, flags: int = 0, args: tuple[Expr, ...] = (), boolean: bool = False) -> Expr:
    """A node as given, with no simplification."""
    key = (op, detail, args, flags, boolean)
    reference = _interned.get(key)
    node = reference() if reference else None
    if node is None:
        node = Expr()
        _interned[key] = ref(node, partial(_interned.pop, key))
        depth = 0
        for argument in args:
            flags |= argument.flags
            depth = max(depth, argument.depth)
        node.op, node.detail, node.args, node.depth, node.boolean = op, detail, args, depth + 1, boolean
        node.flags = flags & ~STACK if op in ("load", "opaque") or boolean else flags
    return node


@lru_cache(maxsize=2**12)
def constant(value: int) -> Expr:
    return atom("constant", value, boolean=value in (0, 1))


FALSE = ZERO = constant(0)
TRUE = ONE = constant(1)
ONES = constant(MASK32)


def value_of(node: Expr) -> int | None:
    return node.detail if node.op == "constant" else None


def is_wide(node: Expr) -> bool:
    if node.op == "select":
        return is_wide(node.args[1]) or is_wide(node.args[2])
    return node.op in _WIDE or (node.op == "constant" and node.detail > MASK32)


@lru_cache(maxsize=2**15)  # unrolled code, a second pass and a sibling kernel ask for much the same
def make(op: str, *args: Expr) -> Expr:
    """Applies an operation of the arithmetic table, simplified."""
    if op == "select":
        return select(*args)
    variable = [argument for argument in args if argument.op != "constant"]
    if not variable:
        return constant(int(OPERATIONS[op](*[argument.detail for argument in args])))
    if op in _COMMUTATIVE and args[0].op == "constant":
        args = args[::-1]
    if (rule := _RULES.get(op)) and (simpler := rule(*args)):
        return simpler
    if len(variable) == 1 and (choice := _two_constants(variable[0])) and not _is_negation(op, args):
        folded = (make(op, *[arm if argument is variable[0] else argument for argument in args]) for arm in choice[1:])
        return select(choice[0], *folded)
    boolean = op in COMPARISONS or op in FLOAT_COMPARISONS or (op in BITWISE and args[0].boolean and args[1].boolean)
    return atom(op, None, 0, args, boolean)


def negate(predicate: Expr) -> Expr:
    return make("xor", predicate, TRUE)


def negated(node: Expr) -> Expr | None:
    """The predicate of which `node` is the negation."""
    return node.args[0] if _is_negation(node.op, node.args) else None


def add(*terms: Expr) -> Expr:
    total = terms[0]
    for term in terms[1:]:
        total = make("add", total, term)
    return total


def subtract(left: Expr, right: Expr) -> Expr:
    return make("add", left, make("mul", right, ONES))


def select(condition: Expr, chosen: Expr, other: Expr) -> Expr:
    if condition.op == "constant":
        return chosen if condition.detail else other
    if inner := negated(condition):
        return select(inner, other, chosen)
    chosen, other = assuming(condition, chosen), assuming(condition, other, holds=False)
    if chosen is other:
        return chosen
    if chosen.boolean and other.boolean:
        if other.op == "constant":
            return make("or", negate(condition), chosen) if other.detail else make("and", condition, chosen)
        if chosen.op == "constant":
            return make("or", condition, other) if chosen.detail else make("and", negate(condition), other)
    return atom("select", None, 0, (condition, chosen, other), chosen.boolean and other.boolean)


def assuming(condition: Expr, node: Expr, holds: bool = True) -> Expr:
    """`node` where the condition is known, as it is for the operands of a predicated instruction."""
    if inner := negated(condition):
        condition, holds = inner, not holds
    if node is condition:
        return TRUE if holds else FALSE
    return node.args[1 if holds else 2] if node.op == "select" and node.args[0] is condition else node


def walk(*roots: Expr, into: Callable[[Expr], bool] = lambda node: True) -> Iterator[Expr]:
    """Each node once; the arguments of a node only if `into` accepts it."""
    seen, pending = set(roots), list(roots)
    while pending:
        node = pending.pop()
        yield node
        if node.args and into(node):
            for argument in node.args:
                if argument not in seen:
                    seen.add(argument)
                    pending.append(argument)


def arms(value: Expr) -> list[Expr]:
    """What a nest of choices chooses among."""
    found, pending = {}, [value]
    while pending:
        node = pending.pop()
        if node not in found:
            found[node] = node.op != "select"
            pending += node.args[1:] if node.op == "select" else ()
    return [node for node, is_arm in found.items() if is_arm]


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    if args == node.args:
        return node
    return make(node.op, *args) if node.op in OPERATIONS else atom(node.op, node.detail, node.flags, args, node.boolean)


def substitute(root: Expr, replacements: dict[Expr, Expr]) -> Expr:
    """Leaves the addresses of loads alone: a load stays the one that was made."""
    done = dict(replacements)

    def visit(node: Expr) -> Expr:
        if node not in done:
            done[node] = node if node.op == "load" else rebuild(node, tuple(map(visit, node.args)))
        return done[node]

    return visit(root)


def linear_form(root: Expr) -> tuple[dict[Expr, int], int]:
    """Terms with their coefficients, and a constant, modulo 2**32."""
    order = sorted(walk(root, into=_is_linear), key=lambda node: -node.depth)
    weights, terms, offset = {root: 1}, {}, 0
    for node in order:
        weight = weights.get(node, 0) & MASK32
        if node.op == "constant":
            offset += weight * node.detail
        elif not _is_linear(node):
            if weight:
                terms[node] = weight
        elif node.op == "xor":  # a complement is minus the value, less one
            weights[node.args[0]] = weights.get(node.args[0], 0) - weight
            offset -= weight
        elif node.op == "add":
            for argument in node.args:
                weights[argument] = weights.get(argument, 0) + weight
        else:
            weights[node.args[0]] = weights.get(node.args[0], 0) + weight * node.args[1].detail
    return terms, offset & MASK32


def linear_sum(terms: dict[Expr, int], offset: int = 0) -> Expr:
    """The inverse of `linear_form`."""
    return add(constant(offset), *(make("mul", term, constant(weight)) for term, weight in terms.items()))


def signed(value: int, bits: int = 32) -> int:
    return value - (1 << bits) if value >> (bits - 1) & 1 else value


def _is_linear(node: Expr) -> bool:
    if node.op == "xor":
        return node.args[1] is ONES
    return node.op == "add" or (node.op == "mul" and node.args[1].op == "constant")


def _is_negation(op: str, args: tuple[Expr, ...]) -> bool:
    return op == "xor" and args[1] is TRUE and args[0].boolean


def _two_constants(node: Expr) -> tuple[Expr, ...] | None:
    """Unoptimised code turns predicates into integers and back; folding through the choice undoes that."""
    if node.boolean:
        return node, ONE, ZERO
    if node.op == "select" and node.args[1].op == node.args[2].op == "constant":
        return node.args
    return None


def _has_constant(node: Expr, op: str) -> bool:
    return node.op == op and node.args[1].op == "constant"


def _add(left: Expr, right: Expr) -> Expr | None:
    """Keeps the constant outermost, so that stack slots and fields of one object share their first argument."""
    if right is ZERO:
        return left
    if _has_constant(left, "add"):
        if right.op == "constant":
            return make("add", left.args[0], make("add", left.args[1], right))
        return make("add", make("add", left.args[0], right), left.args[1])
    if _has_constant(right, "add"):
        return make("add", make("add", left, right.args[0]), right.args[1])
    return None


def _multiply(left: Expr, right: Expr) -> Expr | None:
    if right is ZERO or right is ONE:
        return left if right is ONE else ZERO
    if right.op == "constant" and _has_constant(left, "mul"):
        return make("mul", left.args[0], make("mul", left.args[1], right))
    if right is ONES and _has_constant(left, "xor") and left.args[1] is ONES:
        return make("add", left.args[0], ONE)
    return None


def _and(left: Expr, right: Expr) -> Expr | None:
    if right is ZERO or negated(left) is right or negated(right) is left:
        return ZERO
    if left is right or right is ONES or (right is TRUE and left.boolean):
        return left
    if right.op == "constant" and _has_constant(left, "and"):
        return make("and", left.args[0], make("and", left.args[1], right))
    if right.op == "constant" and _has_constant(left, "or") and left.args[1].detail & right.detail in (0, right.detail):
        return right if left.args[1].detail & right.detail else make("and", left.args[0], right)
    if _has_constant(left, "permute") and value_of(right) in (0xFF, 0xFFFF):
        return make("permute", left, constant(0x4440 if right.detail == 0xFF else 0x4410))
    return None


def _or(left: Expr, right: Expr) -> Expr | None:
    if left is right or right is ZERO:
        return left
    if (right is TRUE and left.boolean) or negated(left) is right or negated(right) is left:
        return TRUE
    if left.flags & STACK and right.op == "constant" and right.detail < 16:
        return make("add", left, right)  # how compilers add to an aligned pointer
    return ONES if right is ONES else None


def _xor(left: Expr, right: Expr) -> Expr | None:
    if left is right or right is ZERO:
        return ZERO if left is right else left
    for outer, other in ((left, right), (right, left)):  # compilers swap two registers by three xors
        if outer.op == "xor" and other in outer.args:
            return outer.args[outer.args[0] is other]
    if right.op == "constant" and _has_constant(left, "xor"):
        return make("xor", left.args[0], make("xor", left.args[1], right))
    return None


def _equal(left: Expr, right: Expr) -> Expr | None:
    if left is right:
        return TRUE
    if right is ZERO and left.op == "xor" and not left.boolean:
        return make("eq", *left.args)
    if _has_constant(left, "and") and left.args[1] is right and right.detail.bit_count() == 1:
        return negate(make("eq", left, ZERO))
    return None


def _low(value: Expr) -> Expr | None:
    if value.op in ("add64", "mul64"):
        return make(value.op[:3], *(make("low", argument) for argument in value.args))
    if value.op in ("shr64", "sar64") and value_of(value.args[1]) == 32:
        return make("high", value.args[0])
    if value.op == "select" and is_wide(value):
        return select(value.args[0], make("low", value.args[1]), make("low", value.args[2]))
    return value.args[0] if value.op == "pack" else None if is_wide(value) else value


def _pack(low: Expr, high: Expr) -> Expr | None:
    if low.op == "low" and high.op == "high" and low.args == high.args:
        return low.args[0]
    return low if high is ZERO else None


def _shift(value: Expr, amount: Expr) -> Expr | None:
    return value if amount is ZERO or value is ZERO else None


def _shift_right(value: Expr, amount: Expr) -> Expr | None:
    bits = value_of(amount)
    if bits and bits < 32 and _has_constant(value, "mul") and value.args[1].detail == 1 << bits:
        return make("and", value.args[0], constant(MASK32 >> bits))
    return _shift(value, amount)


@lru_cache(maxsize=4096)
def _byte(source: Expr, choice: int) -> tuple[Expr, int]:
    """The word and the selector that a byte comes from, through earlier permutes. Bit 3 asks for its sign."""
    word, sign = make("high" if choice & 4 else "low", source), choice & 8
    if _has_constant(word, "permute"):
        word, inner = _byte(word.args[0], word.args[1].detail >> 4 * (choice & 3) & 15)
        choice = inner | sign
    elif _has_constant(word, "and") and (mask := word.args[1].detail >> 8 * (choice & 3) & 0xFF) in (0, 0xFF):
        return _byte(word.args[0], choice & 11) if mask else (ZERO, 0)
    elif word.op == "or" and not word.boolean:
        sides = [side for side in (_byte(argument, choice & 11) for argument in word.args) if side[0] is not ZERO]
        if len(sides) < 2:
            return (*sides, (ZERO, 0))[0]
    is_zero = (word.boolean and choice & 11) or (word.op == "constant" and not word.detail >> 8 * (choice & 3) & 0xFF)
    return (ZERO, 0) if is_zero else (word, choice & 11)


@lru_cache(maxsize=4096)
def _permute(source: Expr, selector: Expr) -> Expr | None:
    """Unoptimised code keeps bools and chars in half a register, beside whatever was there before."""
    if selector.op != "constant":
        return None
    picks = [_byte(source, selector.detail >> 4 * position & 15) for position in range(4)]
    words = sorted(dict.fromkeys(word for word, _ in picks), key=lambda word: word is ZERO)
    if len(words) > 2:
        return None
    low, high = (*words, ZERO)[:2]
    if high is ZERO and all(word is ZERO or choice == position for position, (word, choice) in enumerate(picks)):
        return make("and", low, constant(sum(0xFF << 8 * at for at, (word, _) in enumerate(picks) if word is low)))
    chosen = constant(sum((choice | 4 * (word is not low)) << 4 * at for at, (word, choice) in enumerate(picks)))
    if high is ZERO and low.op == "select" and any(arm.op in _BYTEWISE or arm.boolean for arm in low.args[1:]):
        return select(low.args[0], make("permute", low.args[1], chosen), make("permute", low.args[2], chosen))
    simpler = make("pack", low, high)
    return None if (simpler, chosen) == (source, selector) else make("permute", simpler, chosen)


_RULES: dict[str, Callable[..., Expr | None]] = {
    "add": _add,
    "mul": _multiply,
    "and": _and,
    "or": _or,
    "xor": _xor,
    "eq": _equal,
    "low": _low,
    "high": lambda value: value.args[1] if value.op == "pack" else None if is_wide(value) else ZERO,
    "pack": _pack,
    "add64": lambda left, right: left if right is ZERO else None,
    "mul64": lambda left, right: left if right is ONE else ZERO if right is ZERO else None,
    **dict.fromkeys(("lt", "lts", "lts64"), lambda left, right: FALSE if left is right else None),
    **dict.fromkeys(("sar", "shl64", "shr64", "sar64"), _shift),
    "shr": _shift_right,
    "permute": _permute,
}
