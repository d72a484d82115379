"""One instruction by itself: its results and accesses as expressions over the registers before it."""

from dataclasses import dataclass
from functools import lru_cache

from hangscope._sass import expression as x
from hangscope._sass.access import Access, perform, touches_memory
from hangscope._sass.expression import Expr, make
from hangscope._sass.floats import FLOAT_HANDLERS
from hangscope._sass.instruction import Instruction, parse_instruction
from hangscope._sass.opcodes import effects_of
from hangscope._sass.operands import Operands, State, is_predicate, on_entry
from hangscope._sass.semantics import BARRIER_RESULT, barrier_operands, execute

# With no flag to say that R1 is the stack pointer, stack traffic is an access like any other.
_BEFORE: State = {"R1": x.atom("entry", "R1", x.OPAQUE), BARRIER_RESULT: on_entry(BARRIER_RESULT)}


@dataclass(frozen=True, eq=False)
class Effect:
    """What one instruction does in the threads whose `guard` holds."""

    guard: Expr  # for a branch, the whole condition
    results: dict[str, Expr]
    accesses: list[Access]
    operands: tuple[Expr, ...]  # of a sync or a branch: ids, counts, masks or a target


def effect_of(instruction: Instruction, architecture: int | None) -> Effect:
    return _effect(instruction.text, architecture)


@lru_cache(maxsize=2**15)
def _effect(text: str, architecture: int | None) -> Effect:
    instruction = parse_instruction("", 0, text)
    assert instruction
    effects, state = effects_of(instruction), dict(_BEFORE)
    step = Operands(instruction, 0, state, architecture)
    guard, step.guard = step.guard, x.TRUE
    if effects.control and step.operands and is_predicate(step.operands[0]):
        guard = make("and", guard, step.predicate(step.operands[0]))
    operands = _operands(step) if effects.control or effects.sync else ()
    accesses = []
    if touches_memory(instruction):
        accesses = perform(step)
    else:
        execute(step, FLOAT_HANDLERS.get(instruction.opcode))
    written = {name: state[name] for name in step.writes if isinstance(name, str) and not name.endswith("compared")}
    return Effect(guard, written, accesses, operands)


def _operands(step: Operands) -> tuple[Expr, ...]:
    if step.instruction.opcode == "BAR":
        return barrier_operands(step)
    values = [operand for operand in step.operands if not is_predicate(operand) and operand[0] not in "`B"]
    if effects_of(step.instruction).control in ("call", "return"):
        return tuple(step.pair(operand) for operand in values if operand[0] in "RU")
    return tuple(map(step.word, values))
