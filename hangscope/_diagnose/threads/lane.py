"""Evaluates expressions in one stopped thread: from its registers where they still hold a value, else from the code."""

from functools import cache, lru_cache

from hangscope._diagnose.launch import Launch
from hangscope._sass import expression as x
from hangscope._sass.abi import WINDOW_OFFSET_MASK
from hangscope._sass.address import high_word
from hangscope._sass.arithmetic import MASK32
from hangscope._sass.evaluate import UNKNOWN, Evaluator, Value
from hangscope._sass.expression import Expr
from hangscope._sass.flow import Loop
from hangscope._sass.kernel import Kernel
from hangscope._sass.operands import Location
from hangscope._snapshot.model import GLOBAL, Dim3, Space, Thread

Holders = dict[Expr, tuple[Location, int]]  # where a value is held, and what was added to it there


@lru_cache(maxsize=4096)
def holders(kernel: Kernel, site: int, fresh_in: Loop | None) -> Holders:
    """Values computed from what `fresh_in` loads are left out: its next turn replaces them."""
    found: Holders = {}
    state = kernel.operands_at(site).state

    @cache
    def is_stale(node: Expr) -> bool:
        if node.op in ("load", "phase"):
            made_at = node.detail.site if node.op == "load" else node.detail
            return fresh_in is not None and kernel.flow.block_of[made_at] in fresh_in.body
        return bool(node.flags & x.LOAD) and any(map(is_stale, node.args))

    # Later entries win. A uniform register is shared with lanes that are elsewhere, and a stack slot costs a read.
    for location in sorted(state, key=lambda at: (isinstance(at, str), str(at)[0] != "U")):
        value = state[location]
        if (
            value.op != "constant"
            and " " not in (location if isinstance(location, str) else "")
            and not is_stale(value)
        ):
            found[value] = location, 0
            if value.op == "add" and value.args[1].op == "constant":
                found.setdefault(value.args[0], (location, value.args[1].detail))
            if value.op == "select" and fresh_in:  # a waiting loop leaves what it carries as it is
                found.update((arm, (location, 0)) for arm in value.args[1:] if arm.op == "carried" and arm not in found)
    return found


class Lane(Evaluator):
    """One captured thread, as an evaluator of its kernel's expressions."""

    def __init__(
        self, launch: Launch, cta: Dim3, number: int, kernel: Kernel, site: int, fresh_in: Loop | None = None
    ) -> None:
        super().__init__()
        self.launch, self.kernel, self.site, self.fresh_in = launch, kernel, site, fresh_in
        self.thread = Thread(launch.number, cta, number)
        self.holders = holders(kernel, site, fresh_in)

    def register(self, name: str) -> int | None:
        return self.launch.snapshot.register(self.thread, name)

    def as_captured(self) -> "Lane":
        """The same thread, with its registers taken as they are even where its loop would load them anew."""
        return Lane(self.launch, self.thread.cta, self.thread.number, self.kernel, self.site)

    def from_code(self, node: Expr) -> int | None:
        """With no look at the register that holds it."""
        value = super()._compute(node)
        return int(value.number) if value.known else None

    def held(self, node: Expr) -> int | None:
        location, added = self.holders.get(node, (None, 0))
        if node.op == "entry" and node.detail not in self.kernel.operands_at(self.site).state:
            location = node.detail
        if location is None:
            return None
        value = self.register(location) if isinstance(location, str) else self._slot(*location)
        return None if value is None else (value - added) & MASK32

    def _slot(self, base: Expr, offset: int) -> int | None:
        frame, pointer = self.kernel.operands_at(self.site).state.get("R1"), self.register("R1")
        terms, depth = x.linear_form(frame) if frame else ({}, 0)
        if pointer is None or terms != {base: 1}:
            return None
        space = Space("local", self.thread.grid, cta=self.thread.cta, thread=self.thread.number)
        return self.launch.snapshot.read_integer(space, (pointer - depth + offset) & MASK32, 4)

    def _compute(self, node: Expr) -> Value:
        """Parameters and indices need no register, which keeps a live capture short."""
        from_code = super()._compute(node) if not node.flags & ~(x.PARAMETER | x.CTA | x.THREAD) else None
        if from_code and from_code.known:
            return from_code
        held = self.held(node)
        return Value(held, True) if held is not None else from_code or super()._compute(node)

    def atom(self, node: Expr) -> Value:
        number = None
        if node.op == "special":
            number = self.launch.special(node.detail, self.thread.cta, self.thread.number)
        elif node.op == "symbol":
            number = self.launch.symbol_value(node)
        elif node.op == "bank" and (offset := self.integer(node.args[0])) is not None:
            number = self.launch.bank_word(self.kernel, node, offset)
        elif node.op == "load" and self._may_reread(node) and (address := self.integer(node.args[0])) is not None:
            number = self.read(node.detail.space, address + 4 * node.detail.word, min(4, node.detail.size))
        elif (
            node.op == "collective"
            and node.detail[1] == "broadcast"
            and (source := self.integer(node.args[1])) is not None
        ):
            number = self._in_lane(source, node.args[0])
        return UNKNOWN if number is None else Value(number, True)

    def _may_reread(self, load: Expr) -> bool:
        if self.fresh_in is None:
            return False
        return not load.detail.strong or self.kernel.flow.block_of[load.detail.site] in self.fresh_in.body

    def _in_lane(self, lane: int, node: Expr) -> int | None:
        if node.flags & ~(x.PARAMETER | x.CTA | x.THREAD):
            return None
        return Lane(self.launch, self.thread.cta, self.thread.number & ~31 | lane & 31, self.kernel, self.site).integer(
            node
        )

    def space(self, kind: str) -> Space:
        return GLOBAL if kind == "global" else Space(kind, self.thread.grid, cta=self.thread.cta)

    def read(self, kind: str, address: int, size: int) -> int | None:
        address = address & WINDOW_OFFSET_MASK if kind == "shared" else address
        return None if kind == "local" else self.launch.snapshot.read_integer(self.space(kind), address, size)

    def infer_constants(self, address: Expr, others: list[Expr]) -> None:
        """Works out parameters that were not captured from the registers that were, for the threads that have none."""
        for node in x.walk(address, *others):
            if node.op == "bank" and not self.atom(node).known and (held := self.held(node)) is not None:
                self.launch.inferred[node] = held
        actual, parts = self.integer(address), self.kernel.parts(address)
        index = self.integer(x.linear_sum(parts.index))
        for base in parts.bases if actual is not None and index is not None and len(parts.bases) == 1 else ():
            high = high_word(base)
            if base.op == "bank" and high and not self.atom(high).known:
                assert actual is not None and index is not None
                pointer = actual - x.signed(index) - parts.offset
                self.launch.inferred |= {base: pointer & MASK32, high: pointer >> 32 & MASK32}
