"""What a warp's registers held when it was captured. Each is fetched when the run first needs it."""

from dataclasses import dataclass, field
from functools import lru_cache

from hangscope._diagnose.forward.lanes import LANE_NUMBERS, Lanes, Varying, gathered, merged, numbers_of, simplest
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.threads.party import FULL_WARP, Party
from hangscope._sass import expression as x
from hangscope._sass.evaluate import UNKNOWN, Evaluator, Value
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._snapshot.model import WARP_SIZE, Thread

_FROM_THE_LAUNCH = x.PARAMETER | x.CTA | x.THREAD | x.STACK


@dataclass
class Allowance:
    """How many threads' registers a run may ask for. On a live process each costs a few milliseconds."""

    most: int
    asked: set[Thread] = field(default_factory=set)

    def grants(self, thread: Thread) -> bool:
        if len(self.asked) < self.most:
            self.asked.add(thread)
        return thread in self.asked


class Origin(Evaluator):
    """One warp as captured. As an evaluator it knows what follows from the launch alone."""

    def __init__(self, parties: list[Party], warp: int, kernel: Kernel, allowance: Allowance) -> None:
        super().__init__()
        self.launch: Launch = parties[0].launch
        self.cta, self.first_thread = parties[0].cta, WARP_SIZE * warp
        self.starts = [(party, party.threads >> self.first_thread & FULL_WARP) for party in parties]
        self._kernel, self._allowance = kernel, allowance

    def atom(self, node: Expr) -> Value:
        number = None
        if node.op == "special":
            number = self.launch.special(node.detail, self.cta, LANE_NUMBERS + self.first_thread)
        elif node.op == "symbol":
            number = self.launch.symbol_value(node)
        elif node.op == "bank" and type(offset := simplest(self.value(node.args[0]), FULL_WARP)) is int:
            number = self.bank_word(node, offset)
        return UNKNOWN if number is None else Value(number, True)

    def bank_word(self, node: Expr, offset: int) -> int | None:
        return self.launch.bank_word(self._kernel, node, offset)

    def register(self, name: str, lanes: Lanes) -> Varying:
        found: Varying = UNKNOWN
        for party, own in self.starts:
            if own & lanes == lanes:
                return self._held_by(party, name, lanes)
            if own & lanes:
                found = merged(own, self._held_by(party, name, own & lanes), found)
        return simplest(found, lanes)

    def _held_by(self, party: Party, name: str, lanes: Lanes) -> Varying:
        assert party.position
        expected = party.position.kernel.operands_at(party.position.site).state.get(name)
        if expected and not expected.flags & ~_FROM_THE_LAUNCH:
            value = simplest(self.value(expected), lanes)
            if type(value) is not Value:
                return value
        if name.startswith("U") or (expected and _is_alike_in_a_warp(expected)):
            value = self._captured(name, numbers_of(lanes)[0])
            return UNKNOWN if value is None else value
        return gathered([self._captured(name, lane) for lane in numbers_of(lanes)], lanes)

    def _captured(self, name: str, lane: int) -> int | None:
        thread = Thread(self.launch.number, self.cta, self.first_thread + lane)
        return self.launch.snapshot.register(thread, name) if self._allowance.grants(thread) else None


@lru_cache(maxsize=4096)
def _is_alike_in_a_warp(value: Expr) -> bool:
    if value.flags & ~(x.PARAMETER | x.CTA | x.LOAD | x.STACK):
        return False
    return not any(node.op == "phase" or (node.op == "load" and node.detail.strong) for node in x.walk(value))
