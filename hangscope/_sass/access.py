"""What each memory opcode reads and writes."""

from dataclasses import dataclass
from typing import NamedTuple

from hangscope._sass import expression as x
from hangscope._sass.expression import Expr, constant, make
from hangscope._sass.operands import Operands, bank_word, is_predicate
from hangscope._sass.results import unknown
from hangscope._sass.semantics import bank_part, narrow

_SPACES = {"G": "global", "S": "shared", "L": "local", "": "generic"}
_KINDS = {"LD": "load", "ST": "store", "ATOM": "atomic", "RED": "atomic"}
_PLAIN = {prefix + suffix: (kind, space) for prefix, kind in _KINDS.items() for suffix, space in _SPACES.items()}
_PLAIN |= {"LDGMC": ("load", "global"), "STAS": ("store", "shared"), "REDAS": ("atomic", "shared")}
# These complete an mbarrier's transaction or arrive on it, later and from another unit.
_ASYNCHRONOUS = frozenset({"UTMALDG", "UBLKCP", "UBLKRED", "UTCBAR", "ARRIVES", "STAS", "REDAS", "UGETNEXTWORKID"})
MEMORY_OPCODES = frozenset(_PLAIN) | _ASYNCHRONOUS | {"SYNCS"}

_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "U64": 8, "S64": 8, "F64": 8, "128": 16}
_OPERATIONS = ("ADD", "INC", "DEC", "MIN", "MAX", "AND", "OR", "XOR", "EXCH", "CAS", "CAST", "ARRIVE")
_SHARED_WINDOW = (0x18, 0x1C)  # in bank 0; later targets have special registers for it
# By oldest architecture: where bank 0 holds a generic pointer to itself, and the offset that it points at.
_PARAMETER_WINDOWS = {100: (0x348, 0x380), 90: (0x198, 0x210), 0: (0x40, 0)}
SHARED_OFFSET_MASK = 0xFFFFFF  # the bits above hold the CTA's rank in its cluster


class Loaded(NamedTuple):
    """The detail of a load atom, whose argument is the address."""

    site: int
    word: int
    space: str
    size: int
    strong: bool


@dataclass(eq=False)
class Access:
    site: int
    kind: str  # load, store, atomic, or for an mbarrier try-wait, arrive or init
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


def perform(step: Operands) -> list[Access]:
    """Applies a memory instruction to the registers. Traffic to the thread's own stack is no access."""
    opcode, found = step.instruction.opcode, []
    try:
        if opcode in _ASYNCHRONOUS:
            named = step.instruction.memory_operand if opcode in ("ARRIVES", "UTCBAR") else None
            found.append(Access(step.site, "arrive", "shared", step.address(named) if named else None, step.guard))
        if opcode == "SYNCS":
            found += _mbarrier(step)
        elif opcode in _PLAIN:
            found += _plain(step, *_PLAIN[opcode])
    except (IndexError, ValueError):
        unknown(step)
    step.commit()
    return found


def _mbarrier(step: Operands) -> list[Access]:
    unknown(step)
    kind = {"PHASECHK": "try-wait", "ARRIVE": "arrive", "EXCH": "init"}.get(step.modifiers[0])
    if not kind or not step.instruction.memory_operand:
        return []
    address = step.address(step.instruction.memory_operand)
    access = Access(step.site, kind, "shared", address, step.guard, value=step.word(step.operands[-1]))
    if kind == "try-wait":
        access.results = (x.atom("phase", step.site, x.LOAD, (), boolean=True),)
        step.put(step.operands[0], access.results[0])
    return [access]


def _plain(step: Operands, kind: str, space: str) -> list[Access]:
    modifiers = step.modifiers
    at = next((index for index, operand in enumerate(step.operands) if operand.endswith("]")), len(step.operands))
    before, after = ([o for o in part if not is_predicate(o)] for part in (step.operands[:at], step.operands[at + 1 :]))
    size = next((_SIZES[modifier] for modifier in modifiers if modifier in _SIZES), 4)
    address = step.address(step.instruction.memory_operand or "", wide="E" in modifiers and space != "local")
    if make("low", address).flags & x.STACK and space in ("local", "generic"):
        _stack(step, kind, make("low", address), size, (before if kind != "store" else after)[0])
        return []
    if space == "generic" and kind == "load" and (offset := _parameter_offset(step, address)):
        for word in range(max(1, size // 4)):
            kinds = [modifier for modifier in modifiers if modifier in ("U8", "S8", "U16", "S16")]
            part = bank_part(0, offset, kinds[0]) if kinds else bank_word(0, x.add(offset, constant(4 * word)))
            step.put(before[0], part, word)
        return []
    if space == "generic":
        space, address = _resolve_generic(address)
    strong = kind == "atomic" or "STRONG" in modifiers or "MMIO" in modifiers
    access = Access(step.site, kind, space, address, step.guard, size, strong=strong, system_scope="SYS" in modifiers)
    read = step.pair if size >= 8 else step.word
    if kind != "load":
        access.value = read(after[-1]) if after else x.ONE
    if kind == "atomic":
        access.operation = next((name for name in _OPERATIONS if name in modifiers), None)
        if any(modifier.startswith(("F", "BF")) for modifier in modifiers):
            access.operation = "FLOAT"
        elif "POPC" in modifiers:  # every active lane adds one
            access.operation, access.value = "ARRIVE" if "ARRIVE" in modifiers else "ADD", x.ONE
        elif access.operation in ("CAS", "CAST"):
            access.compare = read(after[0])
    unknown(step)
    if step.instruction.opcode == "ATOM" and space == "global" and "CAST" not in modifiers:
        # The predicate says that no fallback for shared or local memory is needed.
        step.put(step.operands[0] if is_predicate(step.operands[0]) else "PT", x.TRUE)
    if before and not before[0].startswith("RZ"):
        words = range(max(1, size // 4))
        details = (Loaded(step.site, word, space, size, strong) for word in words)
        access.results = tuple(x.atom("load", detail, x.LOAD, (address,)) for detail in details)
        for word, result in enumerate(access.results):
            step.put(before[0], _extended(result, modifiers, unsigned=False), word)
    return [access]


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
    first_parameter = 0x160 if (step.architecture or 100) < 90 else _parameter_window(step.architecture or 100)[1]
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


def _parameter_window(architecture: int) -> tuple[int, int]:
    return next(pair for oldest, pair in _PARAMETER_WINDOWS.items() if architecture >= oldest)


def _parameter_offset(step: Operands, address: Expr) -> Expr | None:
    """The place in bank 0 that a pointer to a __grid_constant__ parameter names."""
    pointer, start = _parameter_window(step.architecture or 0)
    window, low = bank_word(0, constant(pointer)), make("low", address)
    if x.linear_form(low)[0].get(window) != 1:
        return None
    return x.substitute(low, {window: constant(start)})


def _resolve_generic(address: Expr) -> tuple[str, Expr]:
    window = {
        node: x.ZERO
        for node in x.walk(address, into=lambda node: node.op != "load")
        if (node.op == "special" and node.detail.startswith("SWIN"))
        or (node.op == "bank" and node.detail == 0 and x.value_of(node.args[0]) in _SHARED_WINDOW)
    }
    return ("shared", x.substitute(make("low", address), window)) if window else ("global", address)
