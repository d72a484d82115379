"""A kernel made ready to run. Only what decides a branch, an address or a signal is executed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter

from hangscope._diagnose.threads.endless import moves_by_itself
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.arithmetic import OPERATIONS, Number
from hangscope._sass.demand import Demand
from hangscope._sass.effect import Effect, effect_of
from hangscope._sass.evaluate import UNKNOWN, Value
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Block
from hangscope._sass.instruction import Instruction
from hangscope._sass.kernel import Kernel
from hangscope._sass.opcodes import COMPUTES, Opcode, effects_of
from hangscope._sass.results import destinations
from hangscope._sass.spin import SpinLoop

_WIDEST_SIGNAL = 8  # a wider store to shared memory moves a tile
_NOTHING = Effect(x.TRUE, {}, [], ())


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """The next instruction to execute, or else the last of its block."""

    plan: "Plan"
    site: int
    block: Block
    instruction: Instruction
    opcode: Opcode
    effect: Effect
    skipped: dict[str, Value]  # the results of the instructions on the way to it
    spin: SpinLoop | None
    spin_is_understood: bool  # the matcher's word is taken that all its turns are alike
    ends_block: bool


class Plan:
    """One kernel's steps, made as they are reached."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.flow = kernel, kernel.flow
        self.accesses = {access.site: access for access in kernel.program.accesses}
        self.stored = {site for site in range(len(self.flow.instructions)) if self._may_signal(site)}
        self.demand = Demand(self.flow, self.flow.blocks, self.stored)
        read_back = self._read_back()
        self.stored |= read_back
        self.demand.add_stored(read_back)
        self._steps: dict[int, Step] = {}

    def step_from(self, site: int) -> Step:
        if site not in self._steps:
            self._steps[site] = self._make_step(site)
        return self._steps[site]

    def _make_step(self, start: int) -> Step:
        block, needed = self.flow.block_of[start], self.demand.needed
        site = next((at for at in range(start, block.sites.stop) if at in needed), block.sites[-1])
        passed = (self.flow.instructions[at] for at in range(start, site + (site not in needed)))
        skipped = {name: UNKNOWN for instruction in passed for name in destinations(instruction)[0]}
        instruction, opcode, effect = self.flow.instructions[site], COMPUTES, _NOTHING
        if site in needed:
            opcode, effect = effects_of(instruction), effect_of(instruction, self.flow.root.architecture)
        spin = self.kernel.spin_loop_at(site)
        is_understood = spin is not None and self._is_understood(spin)
        return Step(
            self, site, block, instruction, opcode, effect, skipped, spin, is_understood, site == block.sites[-1]
        )

    def _is_understood(self, spin: SpinLoop) -> bool:
        """A count that the matcher has missed, or a bounded wait that may be retried, must be run through."""
        if spin.is_counted:
            return spin.loop.parent is None
        return bool(spin.bound or spin.abort_checks) or not moves_by_itself(self.kernel, spin.loop)

    def _may_signal(self, site: int) -> bool:
        """What other stores write is the user's data, which the run leaves unknown and unread."""
        if effects_of(self.flow.instructions[site]).memory not in ("store", "atomic"):
            return False
        access = self.accesses.get(site)
        if not access or access.space == "local":  # the thread's stack
            return True
        is_fixed = access.value is not None and not access.value.flags & (x.LOAD | x.CARRIED | x.OPAQUE)
        return access.operation != "FLOAT" and (access.strong or is_fixed)

    def _read_back(self) -> set[int]:
        """The other stores that a deciding load may see."""
        loads = [found for site in self.demand.used if (found := self.accesses.get(site)) and found.kind == "load"]
        stores = [found for found in self.accesses.values() if found.kind == "store" and found.site not in self.stored]
        in_shared = (store for store in stores if store.space == "shared" and store.size <= _WIDEST_SIGNAL)
        seen = list(in_shared) if any(load.space == "shared" for load in loads) else []
        pointers = {pointer for load in loads for pointer in self._pointers(load)}
        seen += (store for store in stores if pointers & self._pointers(store)) if pointers else ()
        return {store.site for store in seen}

    def _pointers(self, access: Access) -> frozenset[object]:
        return (
            self.kernel.parts(access.address).pointers if access.address and access.space == "global" else frozenset()
        )


@lru_cache(maxsize=32)
def plan_of(kernel: Kernel) -> Plan:
    return Plan(kernel)


Formula = Callable[[Sequence[Number]], Number]


@lru_cache(maxsize=2**14)
def formula_of(root: Expr) -> tuple[list[Expr], Formula]:
    """An expression's atoms, and a function from their values to its own."""
    nodes = x.walk(root, into=lambda node: node.op in OPERATIONS)
    atoms = [node for node in nodes if node.op not in OPERATIONS and node.op != "constant"]
    return atoms, _compiled(root, atoms)


def _compiled(node: Expr, atoms: list[Expr]) -> Formula:
    if node.op == "constant":
        return lambda values: node.detail
    if node.op not in OPERATIONS:
        return itemgetter(atoms.index(node))
    operation, parts = OPERATIONS[node.op], [_compiled(argument, atoms) for argument in node.args]
    if len(parts) != 2:
        return lambda values: operation(*[part(values) for part in parts])
    left, right = parts
    return lambda values: operation(left(values), right(values))
