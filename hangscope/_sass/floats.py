"""Floating-point opcodes. Only running a capture needs them: a symbolic run passes over them, for speed."""

import struct
from collections.abc import Callable

from hangscope._sass import expression as x
from hangscope._sass.expression import Expr, constant, make
from hangscope._sass.operands import Handler, Operands, register_name
from hangscope._sass.semantics import HANDLERS, put_joined

_SIGN = 1 << 31
_SPELLED = {"QNAN": "nan", "SNAN": "nan", "INF": "inf"}
_MODELLED = frozenset({"FTZ", "RN"})


def _source(step: Operands, operand: str, wide: bool) -> Expr:
    """A literal, or a value that may be made absolute and negated."""
    name = operand.strip("+-|")
    if not name.startswith(("R", "UR", "c[")):
        number = float(operand.replace(name, _SPELLED.get(name, name)))
        return constant(int.from_bytes(struct.pack("<d" if wide else "<f", number), "little"))
    top = step.word(name, int(wide))
    if "|" in operand:
        top = make("and", top, constant(_SIGN - 1))
    if operand.startswith("-"):
        top = make("xor", top, constant(_SIGN))
    if wide:
        return make("pack", step.word(name), top)
    return make("flush", top) if "FTZ" in step.modifiers else top


def _arithmetic(combine: Callable[..., Expr], wide: bool = False) -> Handler:
    def handle(step: Operands) -> None:
        if not _MODELLED.issuperset(step.modifiers):
            raise ValueError("a rounding or scaling that is not modelled")
        result = combine(*(_source(step, operand, wide) for operand in step.operands[1:]))
        if wide:
            return step.put_pair(step.operands[0], result)
        result = make("narrow_float", result)
        step.put(step.operands[0], make("flush", result) if "FTZ" in step.modifiers else result)

    return handle


def _in_double(op: str) -> Callable[[Expr, Expr], Expr]:
    """A double holds enough bits for one operation on floats to round as it should."""
    return lambda left, right: make(op, make("widen_float", left), make("widen_float", right))


def _compare(step: Operands) -> None:
    wide = step.instruction.opcode == "DSETP"
    left, right = (_source(step, operand, wide) for operand in step.operands[2:4])
    if not wide:
        left, right = make("widen_float", left), make("widen_float", right)
    less, equal, greater = make("ltd", left, right), make("eqd", left, right), make("ltd", right, left)
    ordered = make("or", make("or", less, greater), equal)
    tests = {"LT": less, "EQ": equal, "GT": greater, "NE": make("or", less, greater), "NUM": ordered}
    tests |= {"LE": make("or", less, equal), "GE": make("or", greater, equal)}
    tests |= {f"{name}U": make("or", test, x.negate(ordered)) for name, test in tests.items()}
    put_joined(step, (tests | {"NAN": x.negate(ordered)})[step.modifiers[0]])


def _extreme(step: Operands) -> None:
    """Of a number and a NaN, it is the number."""
    if not _MODELLED.issuperset(step.modifiers):
        raise ValueError("a form that is not modelled")
    result, first, second, smaller = step.operands
    left, right = _source(step, first, False), _source(step, second, False)
    beats = x.select(step.predicate(smaller), make("ltf", right, left), make("ltf", left, right))
    step.put(result, x.select(make("or", beats, x.negate(make("eqf", left, left))), right, left))


def _select(step: Operands) -> None:
    result, chosen, other, condition = step.operands
    if any("NAN" in operand for operand in (chosen, other)):
        raise ValueError("the listing does not show a NaN's bits")
    step.put(result, x.select(step.predicate(condition), _source(step, chosen, False), _source(step, other, False)))


def _convert(step: Operands) -> None:
    result, source = step.operands
    if step.modifiers == ("F64", "F32"):
        return step.put_pair(result, make("widen_float", _source(step, source, False)))
    if step.modifiers != ("F32", "F64"):
        raise ValueError("a conversion that is not modelled")
    step.put(result, make("narrow_float", _source(step, source, True)))


def _from_integer(step: Operands) -> None:
    if set(step.modifiers) - {"F32", "S32", "U32"} or not register_name(step.operands[1]):
        return HANDLERS["I2F"](step)
    value = step.word(step.operands[1])
    high = x.ZERO if "U32" in step.modifiers else make("sar", value, constant(31))
    step.put(step.operands[0], make("narrow_float", make("integer_to_double", make("pack", value, high))))


FLOAT_HANDLERS: dict[str, Handler] = {
    "FADD": _arithmetic(_in_double("addd")),
    "FMUL": _arithmetic(_in_double("muld")),
    "FFMA": _arithmetic(lambda a, b, c: make("addd", _in_double("muld")(a, b), make("widen_float", c))),
    "DADD": _arithmetic(lambda a, b: make("addd", a, b), wide=True),
    "DMUL": _arithmetic(lambda a, b: make("muld", a, b), wide=True),
    "DFMA": _arithmetic(lambda a, b, c: make("addd", make("muld", a, b), c), wide=True),
    **dict.fromkeys(("FSETP", "DSETP"), _compare),
    "FMNMX": _extreme,
    "FSEL": _select,
    "F2F": _convert,
    **dict.fromkeys(("I2F", "I2FP"), _from_integer),
}
# Their last bit can differ from a GPU's.
APPROXIMATED = frozenset({"DFMA", "MUFU"})
