"""Lanes of one warp that run together, with their registers."""

from collections.abc import Mapping
from copy import copy
from types import MappingProxyType

from hangscope._diagnose.forward.lanes import Lanes, Varying, as_value, gathered, listed, merged, simplest, where_true
from hangscope._diagnose.forward.origin import Origin
from hangscope._diagnose.forward.plan import Plan, Step, formula_of
from hangscope._sass import expression as x
from hangscope._sass.evaluate import UNKNOWN, Evaluator, Value
from hangscope._sass.expression import Expr

Given = Mapping[Expr, Varying]  # the values of an instruction's own atoms, such as what it loads
_NOTHING: Given = MappingProxyType({})


class Gap(Exception):
    """The run cannot say what a strand does next."""


class Strand:
    """Each has its own copy of the uniform registers, which is how the compiler reasons about them too."""

    def __init__(self, origin: Origin, lanes: Lanes, plan: Plan, site: int) -> None:
        self.origin, self.lanes, self.plan, self.site = origin, lanes, plan, site
        self.registers: dict[str, Varying] = {}
        self.callers: tuple[tuple[Plan, int], ...] = ()  # of functions called through a pointer
        self.held_at: Step | None = None  # the sync at which it waits
        self.gap: str | None = None  # why it runs no further

    @property
    def can_run(self) -> bool:
        return not self.held_at and not self.gap

    @property
    def place(self) -> tuple[object, ...]:
        return self.plan, self.site, self.callers, self.held_at is None, self.gap

    def register(self, name: str) -> Varying:
        value = self.registers.get(name)
        if value is None:
            value = self.registers[name] = self.origin.register(name, self.lanes)
        return value

    def evaluate(self, root: Expr, given: Given = _NOTHING) -> Varying:
        atoms, formula = formula_of(root)
        values = [self.register(atom.detail) if atom.op == "entry" else self._atom(atom, given) for atom in atoms]
        if Value not in map(type, values):
            return formula(values)
        partial = Evaluator(dict(zip(atoms, map(as_value, values), strict=True))).value(root)
        return UNKNOWN if partial.known is False else simplest(partial, self.lanes)

    def _atom(self, atom: Expr, given: Given) -> Varying:
        if atom in given:
            return given[atom]
        if atom.op == "bank" and atom.args[0].op != "constant":
            offsets = listed(self.evaluate(atom.args[0]), self.lanes)
            return gathered([None if at is None else self.origin.bank_word(atom, at) for at in offsets], self.lanes)
        value = self.origin.value(atom)
        return value.number if value.known else UNKNOWN

    def where(self, condition: Expr) -> Lanes | None:
        return self.lanes if condition is x.TRUE else where_true(self.evaluate(condition), self.lanes)

    def integer(self, value: Expr, lanes: Lanes) -> int:
        """In the first of these lanes."""
        number = listed(self.evaluate(value), lanes & -lanes)[0]
        if number is None:
            raise Gap("an operand is unknown")
        return number

    def set_results(self, step: Step, lanes: Lanes, given: Given = _NOTHING) -> None:
        results = {name: self.evaluate(value, given) for name, value in step.effect.results.items()}
        self.assign(results, lanes)

    def assign(self, results: dict[str, Varying], lanes: Lanes) -> None:
        if lanes != self.lanes:
            results = {name: merged(lanes, value, self.register(name)) for name, value in results.items()}
        self.registers.update(results)

    def split(self, lanes: Lanes) -> "Strand":
        """Hands these lanes to a new strand."""
        other = copy(self)
        other.lanes, self.lanes = lanes, self.lanes & ~lanes
        for part in (other, self):
            part.registers = {
                name: value if type(value) is int or value is UNKNOWN else simplest(value, part.lanes)
                for name, value in part.registers.items()
            }
        return other

    def absorb(self, other: "Strand") -> None:
        """Takes in a strand that is at the same place."""
        demanded = self.plan.demand.at(self.site)
        self.registers = {
            name: merged(self.lanes, self.register(name), other.register(name)) if name in demanded else UNKNOWN
            for name in {*self.registers, *other.registers}
        }
        self.lanes |= other.lanes
