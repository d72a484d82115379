"""Which instructions, and which bits of which registers, decide where threads go and what they write to."""

from collections.abc import Collection, Iterator
from functools import lru_cache

from hangscope._sass import abi
from hangscope._sass import expression as x
from hangscope._sass.arithmetic import MASK32, MASK64
from hangscope._sass.effect import Effect, effect_of
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Block, Flow
from hangscope._sass.instruction import Instruction
from hangscope._sass.opcodes import effects_of
from hangscope._sass.results import destinations

Bits = dict[str, int]  # by register
_CROSSING = {"call": abi.ARGUMENTS, "return": abi.KEPT_BY_A_CALL}
_HIDDEN_RESULTS = frozenset({"R2P", "UR2UP"})


class Demand:
    """A backward slice of some blocks, from their branches, their syncs and the addresses that they write to.

    What is written counts only at the sites in `stored`.
    """

    def __init__(self, flow: Flow, blocks: Collection[Block], stored: Collection[int]) -> None:
        self._flow, self._stored = flow, set(stored)
        self.needed: set[int] = set()  # sites that must be executed
        self.used: set[int] = set()  # those of them whose results are demanded
        self._entering: dict[Block, Bits] = {block: {} for block in sorted(blocks, key=lambda block: -block.start)}
        self._at: dict[int, Bits] = {}
        self._settle(set(blocks))

    def add_stored(self, sites: Collection[int]) -> None:
        self._stored.update(sites)
        self._at.clear()
        self._settle({self._flow.block_of[site] for site in sites})

    def _settle(self, pending: set[Block]) -> None:
        while pending:
            for block in (block for block in self._entering if block in pending):
                pending.remove(block)
                bits = self._before(block, block.start)
                if bits != self._entering[block]:
                    self._entering[block] = bits
                    pending.update(earlier for earlier in block.predecessors if earlier in self._entering)

    def at(self, site: int) -> Bits:
        """Just before the instruction."""
        if site not in self._at:
            self._at[site] = self._before(self._flow.block_of[site], site)
        return self._at[site]

    def _before(self, block: Block, first: int) -> Bits:
        bits: Bits = {}
        for successor in block.successors:
            following = self._entering.get(successor, {})
            bits = _joined(bits, following) if bits else dict(following)
        bits.update(dict.fromkeys(_CROSSING.get(block.end, ()), MASK32))
        for site in range(block.sites[-1], first - 1, -1):
            instruction = self._flow.instructions[site]
            if _always_matters(instruction) or not bits.keys().isdisjoint(destinations(instruction)[0]):
                self._pass_back(site, effect_of(instruction, self._flow.root.architecture), bits)
        return bits

    def _pass_back(self, site: int, effect: Effect, bits: Bits) -> None:
        self.needed.add(site)
        sources = [(value, bits[name]) for name, value in effect.results.items() if name in bits]
        if sources:
            self.used.add(site)
        if effect.guard is x.TRUE:
            for name in effect.results:
                bits.pop(name, None)
        for value, mask in sources:
            _joined(bits, bits_feeding(value, mask))
        _joined(bits, _inputs(effect, site in self._stored))


def _always_matters(instruction: Instruction) -> bool:
    effects = effects_of(instruction)
    if effects.control or effects.sync or effects.arrives or instruction.opcode in _HIDDEN_RESULTS:
        return True
    if effects.memory:
        return effects.memory not in ("load", "none")
    return "[" in instruction.operand_text and instruction.memory_operand is not None


@lru_cache(maxsize=2**15)
def _inputs(effect: Effect, with_values: bool) -> Bits:
    roots = [effect.guard, *effect.operands]
    for access in effect.accesses:
        roots += filter(None, (access.address, access.source, access.length))
        roots += filter(None, (*access.words, access.compare)) if with_values or access.is_on_mbarrier else ()
    bits: Bits = {}
    for root in roots:
        _joined(bits, bits_feeding(root, MASK64))
    return bits


def _joined(bits: Bits, more: Bits) -> Bits:
    for name, mask in more.items():
        bits[name] = bits.get(name, 0) | mask
    return bits


@lru_cache(maxsize=2**15)
def bits_feeding(node: Expr, mask: int) -> Bits:
    """The bits of registers on which these bits of a value depend."""
    if node.op == "entry":
        return {node.detail: mask & MASK32} if mask & MASK32 else {}
    bits: Bits = {}
    for argument, demanded in _demands_on_arguments(node, mask) if mask and node.op != "opaque" else ():
        _joined(bits, bits_feeding(argument, demanded))
    return bits


def _demands_on_arguments(node: Expr, mask: int) -> Iterator[tuple[Expr, int]]:
    number = x.value_of(node.args[-1]) if node.args else None
    carried_from = (1 << mask.bit_length()) - 1  # a sum's or a product's bits depend on those below
    masks = {"add": (carried_from,) * 2, "mul": (carried_from,) * 2, "low": (mask & MASK32,)}
    masks |= {"select": (1, mask, mask), **dict.fromkeys(x.BITWISE, (mask, mask))}
    if number is not None and node.op in _WITH_A_CONSTANT:
        masks[node.op] = _WITH_A_CONSTANT[node.op](mask, number), 0
    return zip(node.args, masks.get(node.op, (MASK64,) * len(node.args)), strict=True)


def _permuted(mask: int, selector: int) -> int:
    bytes_wanted = {selector >> 4 * position & 7 for position in range(4) if mask >> 8 * position & 0xFF}
    return sum(0xFF << 8 * byte for byte in bytes_wanted)


_WITH_A_CONSTANT = {
    "and": lambda mask, number: mask & number,
    "mul": lambda mask, number: ((1 << (mask & MASK32).bit_length()) - 1) // ((number & -number) or 1),
    "shr": lambda mask, number: mask << min(number, 32) & MASK32,
    "sar": lambda mask, number: mask << min(number, 32) & MASK32 | 1 << 31,
    "permute": _permuted,
}
