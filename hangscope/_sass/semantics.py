"""What each computing opcode does to the registers. An opcode that is not listed has unknown results."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache

from hangscope._sass import expression as x
from hangscope._sass.expression import Expr, constant, make
from hangscope._sass.operands import Handler, Operands, bank_word, is_predicate, register_name, special
from hangscope._sass.results import result_words, unknown

HANDLERS: dict[str, Handler] = {}
_31, _32 = constant(31), constant(32)
BARRIER_RESULT = "barrier result"


def handles(*opcodes: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(opcodes, handler))
        return handler

    return register


def execute(step: Operands, handler: Handler | None = None) -> None:
    try:
        (handler or HANDLERS.get(step.instruction.opcode, unknown))(step)
    except (IndexError, KeyError, ValueError, OverflowError, StopIteration):  # a form that the table does not know
        step.writes.clear()
        unknown(step)
    step.commit()


@lru_cache(maxsize=2**13)
def _split(*operands: str) -> tuple[Sequence[str], Sequence[str], Sequence[str]]:
    """After the result: the carries out, the values, the carries in."""
    values = [index for index, operand in enumerate(operands) if not is_predicate(operand)][1:]
    return operands[1 : values[0]], operands[values[0] : values[-1] + 1], operands[values[-1] + 1 :]


def _extend(value: Expr, is_signed: bool) -> Expr:
    return make("pack", value, make("sar", value, _31)) if is_signed else value


def _addend(step: Operands, operand: str) -> Expr:
    """A negated register counts as its complement plus one, which matters for the carry."""
    if operand.startswith("-") and not operand[1].isdigit():
        return make("add64", step.word("~" + operand[1:]), x.ONE)
    return step.word(operand)


def _sum(step: Operands, terms: list[Expr], carries_out: Sequence[str], carries_in: Sequence[str]) -> None:
    if "X" in step.modifiers:
        terms = terms + [step.predicate(operand) for operand in carries_in]
    step.put(step.operands[0], x.add(*[make("low", term) for term in terms]))
    if carries := [operand for operand in carries_out if register_name(operand)]:
        total = x.ZERO
        for term in terms:
            total = make("add64", total, term)
        for index, operand in enumerate(carries):
            step.put(operand, make("lt", constant(index), make("high", total)))


@handles("MOV", "UMOV", "MOV32I", "MOV64IUR", "S2R", "S2UR", "CS2R", "CS2UR", "R2UR", "LDC", "ULDC", "LDCU")
def _move(step: Operands) -> None:
    result, source = [operand for operand in step.operands if not is_predicate(operand)][:2]
    opcode, modifiers = step.instruction.opcode, step.modifiers
    for word in range(result_words(opcode, modifiers)):
        step.put(result, step.word(source, word), word)
    for kind in {"U8", "S8", "U16", "S16"} & set(modifiers):
        if (whole := step.word(source)).op != "bank":
            return unknown(step)
        step.put(result, bank_part(whole.detail, whole.args[0], kind))
    if is_predicate(step.operands[0]):
        step.put(step.operands[0], step.opaque("differs", boolean=True))


def bank_part(bank: int, offset: Expr, kind: str) -> Expr:
    whole = bank_word(bank, make("and", offset, constant(0xFFFFFFFC)))
    return narrow(make("shr", whole, make("mul", make("and", offset, constant(3)), constant(8))), kind)


def narrow(value: Expr, kind: str) -> Expr:
    """The low bits as a type such as U8 or S16."""
    bits = int(kind[1:])
    if kind[0] == "U":
        return make("and", value, constant((1 << bits) - 1))
    return make("sar", make("mul", value, constant(1 << 32 - bits)), constant(32 - bits))


@handles("IADD3", "UIADD3", "IADD", "UIADD", "VIADD", "UVIADD", "IADD32I")
def _add(step: Operands) -> None:
    carries_out, values, carries_in = _split(*step.operands)
    if any("x" in modifier for modifier in step.modifiers):  # packed halves or bytes
        return unknown(step)
    if "64" not in step.modifiers:
        return _sum(step, [_addend(step, value) for value in values], carries_out, carries_in)
    unknown(step)
    total = step.predicate(carries_in[0]) if "X" in step.modifiers else x.ZERO
    for value in values:
        total = make("add64", total, step.pair(value))
    step.put_pair(step.operands[0], total)


@handles("IMAD", "UIMAD", "IMUL", "UIMUL")
def _multiply_add(step: Operands) -> None:
    carries_out, values, carries_in = _split(*step.operands)
    left, right, addend = step.word(values[0]), step.word(values[1]), (*values, "RZ")[2]
    if "WIDE" not in step.modifiers and "HI" not in step.modifiers:
        return _sum(step, [make("mul", left, right), _addend(step, addend)], carries_out, carries_in)
    is_signed = "U32" not in step.modifiers
    product = make("mul64", _extend(left, is_signed), _extend(right, is_signed))
    total = make("add64", product, step.pair(addend))
    if "X" in step.modifiers:
        total = make("add64", total, step.predicate(carries_in[0]))
    if "WIDE" in step.modifiers:
        step.put_pair(step.operands[0], total)
    else:
        step.put(step.operands[0], make("high", total))
    for operand in carries_out:
        step.put(operand, make("lt", total, product))


@handles("LEA", "ULEA")
def _scaled_add(step: Operands) -> None:
    carries_out, values, carries_in = _split(*step.operands)
    shift = step.word(values[-1])
    if "HI" in step.modifiers:
        inverted = values[0][0] in "-~"
        low = step.word(values[0].lstrip("-~"))
        high = make("sar", low, _31) if "SX32" in step.modifiers else step.word(values[2])
        scaled = make("high", make("shl64", make("pack", low, high), shift))
        scaled = make("xor", scaled, x.ONES) if inverted else scaled
    else:
        scaled = _shift_left(step.word(values[0].lstrip("-")), shift)
        scaled = make("xor", scaled, x.ONES) if values[0][0] == "-" else scaled
    terms = [scaled, _addend(step, values[1]), constant(int(values[0][0] == "-"))]
    _sum(step, terms, carries_out, carries_in)


def _shift_left(value: Expr, amount: Expr) -> Expr:
    if (bits := x.value_of(amount)) is not None:
        return make("mul", value, constant(1 << bits if bits < 32 else 0))
    return make("low", make("shl64", value, amount))


@handles("SHF", "USHF")
def _funnel_shift(step: Operands) -> None:
    low, amount, high = map(step.word, step.operands[1:])
    modifiers = set(step.modifiers)
    bits = 64 if modifiers & {"U64", "S64"} else 32
    amount = make("and", amount, constant(bits - 1)) if "W" in modifiers else make("min", amount, constant(bits))
    is_signed = bool(modifiers & {"S32", "S64"})
    if "L" in modifiers:
        whole = make("high", make("shl64", make("pack", low, high), amount))
        result = whole if "HI" in modifiers else _shift_left(low, amount)
    elif "HI" in modifiers:
        result = make("sar" if is_signed else "shr", high, amount)
    else:
        result = make("low", make("sar64" if is_signed else "shr64", make("pack", low, high), amount))
    step.put(step.operands[0], result)


@lru_cache(maxsize=2**12)
def _truth_table(table: int, inputs: tuple[Expr, ...], ones: Expr) -> Expr:
    """Splits on the first input, which gives the usual tables their usual forms."""
    if not inputs:
        return ones if table & 1 else x.ZERO
    half = 1 << len(inputs) - 1
    when_set, when_clear = (_truth_table(part & (1 << half) - 1, inputs[1:], ones) for part in (table >> half, table))
    first, inverse = inputs[0], make("xor", inputs[0], ones)
    if when_set is when_clear:
        return when_set
    if when_set is make("xor", when_clear, ones):
        return make("xor", first, when_clear)
    if when_set is ones or when_clear is ones:
        return make("or", first, when_clear) if when_set is ones else make("or", inverse, when_set)
    return make("or", make("and", first, when_set), make("and", inverse, when_clear))


@handles("LOP3", "ULOP3")
def _logic(step: Operands) -> None:
    flag, operands = (step.operands[0], step.operands[1:]) if is_predicate(step.operands[0]) else ("PT", step.operands)
    result = _truth_table(int(operands[4], 16), tuple(map(step.word, operands[1:4])), x.ONES)
    step.put(operands[0], result)
    if flag != "PT":
        join = "and" if "PAND" in step.modifiers else "or"
        step.put(flag, make(join, x.negate(make("eq", result, x.ZERO)), step.predicate((*operands, "!PT")[5])))


@handles("PLOP3", "UPLOP3")
def _predicate_logic(step: Operands) -> None:
    inputs = [
        step.predicate(operand) if is_predicate(operand) else make("lts", step.word(operand), x.ZERO)
        for operand in step.operands[2:5]
    ]
    for result, table in zip(step.operands[:2], step.operands[5:], strict=False):
        step.put(result, _truth_table(int(table, 16), tuple(inputs), x.TRUE))


def _compare(test: str, left: Expr, right: Expr, less: str) -> Expr:
    if test in ("T", "F"):
        return constant(int(test == "T"))
    op = {"EQ": "eq", "NE": "eq", "LT": less, "GE": less, "GT": less, "LE": less}[test]
    result = make(op, right, left) if test in ("GT", "LE") else make(op, left, right)
    return x.negate(result) if test in ("NE", "GE", "LE") else result


@handles("ISETP", "UISETP")
def _set_predicate(step: Operands) -> None:
    first, _, left, right, _, *low_half = step.operands
    test, modifiers = step.modifiers[0], set(step.modifiers)
    read = step.pair if modifiers & {"U64", "S64"} else step.word
    less = "lt" if modifiers & {"U32", "U64"} else "lts64" if "S64" in modifiers else "lts"
    high = read(left), read(right)
    if "EX" not in modifiers:
        result = _compare(test, *high, less)
        step.writes[f"{first} compared"] = x.atom("compared", None, 0, high)
    elif low := _compared(step, low_half[0], test):
        pairs = make("pack", low[0], high[0]), make("pack", low[1], high[1])
        result = _compare(test, *pairs, "lt" if less == "lt" else "lts64")
    else:
        result = x.select(make("eq", *high), step.predicate(low_half[0]), _compare(test, *high, less))
    put_joined(step, result)


def put_joined(step: Operands, result: Expr) -> None:
    first, second, _, _, other, *_ = step.operands
    join = next(modifier.lower() for modifier in step.modifiers if modifier in ("AND", "OR", "XOR"))
    step.put(first, make(join, result, step.predicate(other)))
    if second not in ("PT", "UPT"):
        step.put(second, make(join, x.negate(result), step.predicate(other)))


def _compared(step: Operands, predicate: str, test: str) -> tuple[Expr, ...] | None:
    """The low words of a 64-bit comparison, if the predicate still holds their comparison."""
    record = step.state.get(f"{predicate} compared")
    record = record and x.assuming(step.guard, record)
    orders = (record.args, record.args[::-1]) if record and record.op == "compared" else ()
    return next((pair for pair in orders if _compare(test, pair[0], pair[1], "lt") is step.predicate(predicate)), None)


@handles("FSETP")
def _compare_floats(step: Operands) -> None:
    test = step.modifiers[0]
    if any(operand[0] in "-|" and not operand[1].isdigit() for operand in step.operands[2:4]):
        return unknown(step)
    left, right = (
        step.word(operand)
        if operand[0] in "RUc"
        else constant(int.from_bytes(struct.pack("<f", float(operand)), "little"))
        for operand in step.operands[2:4]
    )
    # A test that also holds for a NaN is the negation of one that does not.
    ordered = {"NEU": "EQ", "GEU": "LT", "GTU": "LE", "LEU": "GT", "LTU": "GE"}.get(test, test)
    op = {"EQ": "eqf", "LT": "ltf", "GT": "ltf", "LE": "lef", "GE": "lef"}[ordered]
    result = make(op, right, left) if ordered[0] == "G" else make(op, left, right)
    put_joined(step, result if ordered == test else x.negate(result))


@handles("SEL", "USEL", "FSEL")
def _select(step: Operands) -> None:
    result, chosen, other, condition = step.operands
    if step.instruction.opcode == "FSEL" and not (register_name(chosen) and register_name(other)):
        return unknown(step)
    for word in range(2 if "64" in step.modifiers else 1):
        step.put(result, x.select(step.predicate(condition), step.word(chosen, word), step.word(other, word)), word)


@handles("IMNMX", "UIMNMX", "VIMNMX", "UVIMNMX", "VIMNMX3", "VIADDMNMX")
def _extreme(step: Operands) -> None:
    unknown(step)
    if set(step.modifiers) - {"U32", "S32", "U64", "S64"}:
        return
    operands = step.operands[next(i for i, operand in enumerate(step.operands) if not is_predicate(operand)) :]
    _, names, (smaller, *_) = _split(*operands)
    wide = bool({"U64", "S64"} & set(step.modifiers))
    values = [step.pair(name) if wide else step.word(name) for name in names]
    if step.instruction.opcode == "VIADDMNMX":
        values = [x.add(values[0], values[1]), values[2]]
    less = "lt" if {"U32", "U64"} & set(step.modifiers) else "lts64" if wide else "lts"
    result = values[0]
    for value in values[1:]:
        first = make(less, result, value)
        result = x.select(step.predicate(smaller), x.select(first, result, value), x.select(first, value, result))
    (step.put_pair if wide else step.put)(operands[0], result)


@handles("IABS", "UIABS")
def _absolute(step: Operands) -> None:
    value = step.word(step.operands[1])
    step.put(step.operands[0], x.select(make("lts", value, x.ZERO), x.subtract(x.ZERO, value), value))


@handles("POPC", "UPOPC", "BREV", "UBREV")
def _rearrange_bits(step: Operands) -> None:
    op = "popcount" if step.instruction.opcode.endswith("POPC") else "reverse_bits"
    step.put(step.operands[0], make(op, step.word(step.operands[1])))


@handles("FLO", "UFLO")
def _find_leading_one(step: Operands) -> None:
    unknown(step)
    value = step.word(step.operands[-1])
    value = value if "U32" in step.modifiers else make("xor", value, make("sar", value, _31))
    position = make("highest_bit", value)
    if "SH" in step.modifiers:
        position = x.select(make("eq", value, x.ZERO), x.ONES, x.subtract(_31, position))
    step.put(step.operands[0], position)


@handles("PRMT", "UPRMT")
def _permute(step: Operands) -> None:
    if step.modifiers:
        return unknown(step)
    low, selector, high = map(step.word, step.operands[1:])
    step.put(step.operands[0], make("permute", make("pack", low, high), selector))


def _bit_count(step: Operands, operand: str) -> Expr:
    return make("and", step.word(operand), _31) if "W" in step.modifiers else step.word(operand)


def _low_bits(count: Expr) -> Expr:
    return x.add(_shift_left(x.ONE, count), x.ONES)


@handles("SGXT", "USGXT")
def _sign_extend(step: Operands) -> None:
    value, bits = step.word(step.operands[1]), _bit_count(step, step.operands[2])
    spare = x.subtract(_32, make("min", bits, _32))
    extended = make("sar", _shift_left(value, spare), spare)
    step.put(step.operands[0], make("and", value, _low_bits(bits)) if "U32" in step.modifiers else extended)


@handles("BMSK", "UBMSK")
def _bit_mask(step: Operands) -> None:
    position, bits = (_bit_count(step, operand) for operand in step.operands[1:])
    step.put(step.operands[0], _shift_left(_low_bits(bits), position))


@handles("P2R", "UP2UR")
def _pack_predicates(step: Operands) -> None:
    result, kind, old, mask = step.operands
    shift, bits = _byte_shift(step.modifiers), int(mask, 16) & 0x7F
    value = make("and", step.word(old), constant(~(bits << shift) & 0xFFFFFFFF))
    for bit in (bit for bit in range(7) if bits >> bit & 1):
        value = make("or", value, make("mul", step.held(f"{kind[:-1]}{bit}"), constant(1 << bit + shift)))
    step.put(result, value)


@handles("R2P", "UR2UP")
def _unpack_predicates(step: Operands) -> None:
    kind, source, mask = (*step.operands, "0xff")[:3]
    for bit in (bit for bit in range(7) if int(mask, 16) >> bit & 1):
        chosen = make("and", step.word(source), constant(1 << bit + _byte_shift(source.split("."))))
        step.put(f"{kind[:-1]}{bit}", x.negate(make("eq", chosen, x.ZERO)))


def _byte_shift(suffixes: tuple[str, ...] | list[str]) -> int:
    return next((8 * int(suffix[1]) for suffix in suffixes if suffix in ("B1", "B2", "B3")), 0)


@handles("HFMA2")
def _constant_as_halves(step: Operands) -> None:
    """Compilers load a constant as -0 * 0 plus two half floats."""
    if step.operands[1:3] != ["-RZ", "RZ"] or set(step.modifiers) - {"MMA"}:
        return unknown(step)
    high, low = map(float, step.operands[3:])
    step.put(step.operands[0], constant(int.from_bytes(struct.pack("<2e", low, high), "little")))


@handles("I2F", "UI2F", "MUFU", "F2I", "UF2I")
def _division_estimate(step: Operands) -> None:
    if step.modifiers == ("U64", "RP"):
        return step.put(step.operands[0], make("to_float", step.pair(step.operands[1])))
    if step.modifiers == ("U64", "TRUNC") and register_name(step.operands[1]):
        return step.put_pair(step.operands[0], make("truncate64", step.word(step.operands[1])))
    forms: dict[tuple[str, ...], str] = {("RP",): "to_float", ("U32", "RP"): "to_float", ("RCP",): "reciprocal"}
    op = (forms | {("FTZ", "U32", "TRUNC", "NTZ"): "truncate"}).get(step.modifiers)
    if not op or step.operands[1][0] in "-|":
        return unknown(step)
    step.put(step.operands[0], make(op, step.word(step.operands[1])))


def _collective(step: Operands, kind: str, *inputs: Expr, boolean: bool = False) -> Expr:
    """A value that other threads have a part in."""
    return x.atom("collective", (step.site, kind), x.COLLECTIVE | x.THREAD, (*inputs, step.guard), boolean)


@handles("VOTE", "VOTEU")
def _vote(step: Operands) -> None:
    *mask, result, vote = step.operands
    mine = step.predicate(vote)
    step.put(result, _collective(step, step.modifiers[0].lower(), mine, boolean=True))
    for operand in mask:
        step.put(operand, _collective(step, "ballot", mine))


@handles("SHFL")
def _shuffle(step: Operands) -> None:
    unknown(step)
    kind = "broadcast" if step.modifiers == ("IDX",) and step.operands[4] == "0x1f" else "shuffle"
    step.put(step.operands[1], _collective(step, kind, *map(step.word, step.operands[2:5])))


@handles("REDUX")
def _reduce(step: Operands) -> None:
    step.put(
        step.operands[0], _collective(step, "sum" if "SUM" in step.modifiers else "reduce", step.word(step.operands[1]))
    )


@handles("ELECT")
def _elect(step: Operands) -> None:
    unknown(step)
    step.put(step.operands[0], make("eq", special("LANEID"), x.ZERO))


def barrier_operands(step: Operands) -> tuple[Expr, Expr]:
    """A CTA barrier's id, and the threads that it counts: zero for the whole CTA."""
    values = [operand for operand in step.operands if not is_predicate(operand)]
    number, count = (*map(step.word, values), x.ZERO, x.ZERO)[:2]
    if len(values) == 2 and values[0] == values[1] and values[0].startswith("R"):  # both packed in one register
        count = make("and", make("shr", count, constant(16)), constant(0xFFF))
    return make("and", number, constant(15)), count


@handles("BAR")
def _barrier(step: Operands) -> None:
    if "RED" in step.modifiers:
        step.writes[BARRIER_RESULT] = _collective(step, "barrier", step.predicate(step.operands[-1]), boolean=True)


@handles("B2R")
def _barrier_result(step: Operands) -> None:
    unknown(step)
    if result := step.state.get(BARRIER_RESULT):
        step.put(step.operands[0], _collective(step, "count", result))
        for operand in step.operands[1:]:
            step.put(operand, result)
