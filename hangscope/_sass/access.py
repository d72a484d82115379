"""What each memory opcode reads and writes."""

from dataclasses import dataclass
from typing import NamedTuple

from hangscope._sass import abi
from hangscope._sass import expression as x
from hangscope._sass.expression import Expr, constant, make
from hangscope._sass.instruction import Instruction
from hangscope._sass.opcodes import OPCODES, effects_of
from hangscope._sass.operands import Operands, bank_word, is_predicate
from hangscope._sass.results import unknown
from hangscope._sass.semantics import bank_part, narrow

MEMORY_OPCODES = frozenset(name for name, effects in OPCODES.items() if effects.memory)
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "U64": 8, "S64": 8, "F64": 8, "128": 16, "256": 32}
_OPERATIONS = ("ADD", "INC", "DEC", "MIN", "MAX", "AND", "OR", "XOR", "EXCH", "CAS", "CAST", "ARRIVE")
_BULK_UNIT = 16  # a bulk copy's length is given in these


class Loaded(NamedTuple):
    """The detail of a load atom, whose argument is the address."""

    site: int
    word: int
    space: str
    size: int
    strong: bool


@dataclass(eq=False)
class Access:
    """One instruction's use of memory."""

    site: int
    kind: str  # load, store, atomic, copy or unknown; for an mbarrier, try-wait, arrive or init
    space: str
    address: Expr | None  # None where the instruction names it only through a descriptor
    guard: Expr
    size: int = 8
    operation: str | None = None
    value: Expr | None = None
    compare: Expr | None = None
    strong: bool = True
    system_scope: bool = False
    results: tuple[Expr, ...] = ()
    words: tuple[Expr, ...] = ()  # all of the value, which may be wider than `value` is
    source: Expr | None = None  # a bulk copy's address to read
    length: Expr | None = None  # and its bytes

    @property
    def is_on_mbarrier(self) -> bool:
        return self.kind in ("try-wait", "arrive", "init")

    @property
    def only_reads(self) -> bool:
        """True also for an atomic that leaves memory as it is, such as adding 0."""
        if self.kind != "atomic":
            return self.kind in ("load", "try-wait")
        if self.operation in ("ADD", "OR", "XOR", "MAX"):
            return self.value is x.ZERO
        if self.operation == "AND":
            return self.value is constant((1 << 8 * self.size) - 1)
        return self.operation == "CAS" and self.value is self.compare

    @property
    def increments(self) -> bool:
        return self.operation in ("ADD", "INC", "DEC") and not self.only_reads


def touches_memory(instruction: Instruction) -> bool:
    """Also where an opcode that is not in the table has an address among its operands."""
    return instruction.opcode in MEMORY_OPCODES or (
        "[" in instruction.operand_text and bool(instruction.memory_operand)
    )


def perform(step: Operands) -> list[Access]:
    """Applies a memory instruction to the registers. Traffic to the thread's own stack is no access."""
    effects = effects_of(step.instruction)
    try:
        found = _arrival(step) if effects.arrives else []
        if effects.memory == "mbarrier":
            found += _mbarrier(step)
        elif effects.memory == "copy":
            found += _copy(step, effects.space)
        elif effects.memory and effects.space:
            found += _plain(step, effects.memory, effects.space)
        else:
            found += [] if effects.memory else _anywhere(step)
            unknown(step)
    except (IndexError, ValueError):
        found = [] if effects.memory == "load" else _anywhere(step)
        unknown(step)
    step.commit()
    return found


def _anywhere(step: Operands) -> list[Access]:
    return [Access(step.site, "unknown", space, None, step.guard) for space in ("global", "shared")]


def _arrival(step: Operands) -> list[Access]:
    opcode, named = step.instruction.opcode, step.instruction.memory_operand
    if step.modifiers[:1] == ("G",):
        return []
    address = None
    if opcode in ("ARRIVES", "UTCBAR") and named:
        address = step.address(named)
    elif opcode == "UBLKCP" and named:  # the register after the destination's
        address = step.word(named, 1)
    return [Access(step.site, "arrive", "shared", address, step.guard)]


def _copy(step: Operands, space: str | None) -> list[Access]:
    """Data that does not pass through the registers, or not as whole words."""
    if space == "global":
        return [Access(step.site, "copy", space, None, step.guard)]
    target = step.instruction.memory_operand or ""
    if space:
        return [
            Access(step.site, "copy", space, step.address(target), step.guard, _size(step, _BULK_UNIT), strong=False)
        ]
    to_global, from_global = (side == "G" for side in step.modifiers[:2])
    length = make("mul", step.word(step.operands[2]), constant(_BULK_UNIT))
    access = Access(step.site, "copy", "global" if to_global else "shared", step.address(target, to_global), step.guard)
    access.size, access.length = x.value_of(length) or _BULK_UNIT, length
    if step.instruction.opcode == "UBLKCP":
        access.source = step.address(step.operands[1].strip("[]"), from_global)
    return [access]


def _size(step: Operands, default: int) -> int:
    return next((_SIZES[modifier] for modifier in step.modifiers if modifier in _SIZES), default)


def _mbarrier(step: Operands) -> list[Access]:
    unknown(step)
    kind = {"PHASECHK": "try-wait", "ARRIVE": "arrive", "EXCH": "init"}.get(step.modifiers[0])
    if not kind or not step.instruction.memory_operand:
        return []
    address = step.address(step.instruction.memory_operand)
    access = Access(step.site, kind, "shared", address, step.guard, value=step.word(step.operands[-1]))
    access.words = tuple(step.word(step.operands[-1], word) for word in range(1 + (kind == "init")))
    if kind == "try-wait":
        access.results = (x.atom("phase", step.site, x.LOAD, (), boolean=True),)
        step.put(step.operands[0], access.results[0])
    return [access]


def _plain(step: Operands, kind: str, space: str) -> list[Access]:
    modifiers, size = step.modifiers, _size(step, 4)
    before, after = _around_the_address(step.operands)
    address = step.address(step.instruction.memory_operand or "", wide="E" in modifiers and space != "local")
    if make("low", address).flags & x.STACK and space in ("local", "generic"):
        _stack(step, kind, make("low", address), size, (before if kind != "store" else after)[0])
        return []
    if space == "generic" and kind == "load" and (offset := _parameter_offset(step, address)):
        _load_parameter(step, before[0], offset, size)
        return []
    if space == "generic":
        space, address = _resolve_generic(address)
    strong = kind == "atomic" or "STRONG" in modifiers or "MMIO" in modifiers
    access = Access(step.site, kind, space, address, step.guard, size, strong=strong, system_scope="SYS" in modifiers)
    if kind != "load":
        _describe_write(step, access, after)
    _put_results(step, access, address, before)
    return [access]


def _around_the_address(operands: list[str]) -> tuple[list[str], list[str]]:
    """The results and the sources, less any predicates."""
    at = next((index for index, operand in enumerate(operands) if operand.endswith("]")), len(operands))
    before, after = ([o for o in part if not is_predicate(o)] for part in (operands[:at], operands[at + 1 :]))
    return before, after


def _put_results(step: Operands, access: Access, address: Expr, before: list[str]) -> None:
    modifiers, space, size, strong = step.modifiers, access.space, access.size, access.strong
    unknown(step)
    if step.instruction.opcode == "ATOM" and space == "global" and "CAST" not in modifiers:
        # The predicate says that no fallback for shared or local memory is needed.
        step.put(step.operands[0] if is_predicate(step.operands[0]) else "PT", x.TRUE)
    if before and not before[0].startswith("RZ"):
        details = (Loaded(step.site, word, space, size, strong) for word in range(max(1, min(size, 16) // 4)))
        access.results = tuple(x.atom("load", detail, x.LOAD, (address,)) for detail in details)
        for word, result in enumerate(access.results):
            step.put(before[0], _extended(result, modifiers, unsigned=False), word)


def _load_parameter(step: Operands, register: str, offset: Expr, size: int) -> None:
    kinds = [modifier for modifier in step.modifiers if modifier in ("U8", "S8", "U16", "S16")]
    for word in range(max(1, size // 4)):
        part = bank_part(0, offset, kinds[0]) if kinds else bank_word(0, x.add(offset, constant(4 * word)))
        step.put(register, part, word)


def _describe_write(step: Operands, access: Access, sources: list[str]) -> None:
    read, modifiers = step.pair if access.size >= 8 else step.word, step.modifiers
    access.value = read(sources[-1]) if sources else x.ONE
    words = range(max(1, min(access.size, 16) // 4))
    access.words = tuple(step.word(sources[-1] if sources else "0x1", word) for word in words)
    if access.kind != "atomic":
        return
    access.operation = next((name for name in _OPERATIONS if name in modifiers), None)
    if any(modifier.startswith(("F", "BF")) for modifier in modifiers):
        access.operation = "FLOAT"
    elif "POPC" in modifiers:  # every active lane adds one
        access.operation, access.value, access.words = "ARRIVE" if "ARRIVE" in modifiers else "ADD", x.ONE, (x.ONE,)
    elif access.operation in ("CAS", "CAST"):
        access.compare = read(sources[0])


def _extended(value: Expr, modifiers: tuple[str, ...], unsigned: bool) -> Expr:
    kinds = ("S8", "S16", "U8", "U16") if unsigned else ("S8", "S16")
    return next((narrow(value, kind) for kind in kinds if kind in modifiers), value)


def _stack(step: Operands, kind: str, address: Expr, size: int, register: str) -> None:
    """A stack slot is one more register. Its base is the same whether it is named as local or as generic."""
    terms, offset = x.linear_form(address)
    bases = [term for term in terms if term.flags & x.STACK]
    if kind != "store":
        unknown(step)
    if len(bases) != 1:
        return
    index = {
        term: weight for term, weight in terms.items() if term is not bases[0] and not _is_window(step, term, weight)
    }
    for word in range(max(1, size // 4)):
        slot = (bases[0], x.signed(offset) + 4 * word)
        if kind == "store":
            step.writes.update({} if index else {slot: step.word(register, word)})
        elif value := _indexed_parameter(step, slot, index) if index else step.state.get(slot):
            step.put(register, _extended(x.assuming(step.guard, value), step.modifiers, unsigned=True), word)


def _is_window(step: Operands, term: Expr, weight: int) -> bool:
    """The driver's own words come before the parameters; one of them makes a local address generic."""
    first_parameter = abi.parameters_offset(step.architecture or abi.NEWEST)
    return term.op == "bank" and abs(x.signed(weight)) == 1 and 0 < (x.value_of(term.args[0]) or 0) < first_parameter


def _indexed_parameter(step: Operands, slot: tuple[Expr, int], index: dict[Expr, int]) -> Expr | None:
    """To index an array among its parameters, a kernel may first copy them to its stack."""
    first, second = step.state.get(slot), step.state.get((slot[0], slot[1] + min(index.values())))
    if not (first and second and first.op == second.op == "bank"):
        return None
    if second.args[0] is not x.add(first.args[0], constant(min(index.values()))):
        return None
    steps = (make("mul", term, constant(weight)) for term, weight in index.items())
    return bank_word(first.detail, x.add(first.args[0], *steps))


def _parameter_offset(step: Operands, address: Expr) -> Expr | None:
    """The place in bank 0 that a pointer to a __grid_constant__ parameter names."""
    layout = abi.bank_zero(step.architecture)
    window, low = bank_word(0, constant(layout.own_address)), make("low", address)
    if x.linear_form(low)[0].get(window) != 1:
        return None
    return x.substitute(low, {window: constant(layout.own_address_points_at)})


def _resolve_generic(address: Expr) -> tuple[str, Expr]:
    start = abi.bank_zero(None).shared_window  # later targets have special registers for it
    window = {
        node: x.ZERO
        for node in x.walk(address, into=lambda node: node.op != "load")
        if (node.op == "special" and node.detail.startswith("SWIN"))
        or (node.op == "bank" and node.detail == 0 and x.value_of(node.args[0]) in (start, start + 4))
    }
    return ("shared", x.substitute(make("low", address), window)) if window else ("global", address)
