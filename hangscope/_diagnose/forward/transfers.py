"""Executes loads, stores, atomics, mbarrier operations and copies."""

from collections.abc import Callable, Iterator

from hangscope._diagnose.forward.lanes import Lanes, Varying, gathered, listed, numbers_of
from hangscope._diagnose.forward.memory import Cells
from hangscope._diagnose.forward.plan import Step
from hangscope._diagnose.forward.strand import Gap, Strand
from hangscope._diagnose.forward.warp import Warp
from hangscope._sass import abi
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.arithmetic import MASK32
from hangscope._sass.describe import bank_layout
from hangscope._sass.expression import Expr
from hangscope._sass.mbarrier import FIRST_ARCHITECTURE, after_arrivals
from hangscope._sass.operands import bank_word
from hangscope._snapshot.model import GLOBAL, Dim3, Space, unflatten, volume

_LONGEST_COPY_OF_A_SIGNAL = 64  # bytes; a longer one moves the user's data, which the run does not read
_UPDATES: dict[str | None, Callable[[int, int], int]] = {
    "ADD": lambda old, value: old + value,
    "INC": lambda old, limit: 0 if old >= limit else old + 1,
    "DEC": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "MIN": min,
    "MAX": max,
    "AND": lambda old, value: old & value,
    "OR": lambda old, value: old | value,
    "XOR": lambda old, value: old ^ value,
    "ARRIVE": lambda old, value: after_arrivals(old, FIRST_ARCHITECTURE, 1),
}
# By modifier: the arrivals and the announced bytes, given the instruction's operand.
_ARRIVALS: dict[str, Callable[[int], tuple[int, int]]] = {
    "A1T0": lambda operand: (1, 0),
    "ART0": lambda operand: (operand, 0),
    "A0TR": lambda operand: (0, operand),
    "A0T1": lambda operand: (0, 1),
    "A0TX": lambda operand: (0, -operand),
}


class Transfer:
    """One memory instruction, in the lanes that execute it."""

    def __init__(self, warp: Warp, strand: Strand, step: Step, lanes: Lanes) -> None:
        self.warp, self.strand, self.step, self.lanes = warp, strand, step, lanes
        self.origin, self.modifiers = warp.origin, step.instruction.modifiers

    def perform(self) -> None:
        if self.step.instruction.opcode == "QSPC":
            return self._query_space()
        given: dict[Expr, Varying] = {}
        for access in reversed(self.step.effect.accesses):  # an arrival follows its copy
            given |= _KINDS.get(access.kind, Transfer._unknown)(self, access) or {}
        results = {name: self.strand.evaluate(value, given) for name, value in self.step.effect.results.items()}
        if self.step.opcode.memory == "mbarrier" and _TOKEN in given:
            results = dict(zip(results, given[_TOKEN], strict=False))
        self.strand.assign(results, self.lanes)

    def _unknown(self, access: Access) -> None:
        raise Gap(f"{self.step.instruction.opcode} is not modelled")

    def _load(self, access: Access) -> dict[Expr, Varying]:
        found: dict[tuple[Cells, int], int | None] = {}
        readers: dict[tuple[Cells, int], Lanes] = {}
        places = self._places(access.address, access.space)
        for lane, place in zip(numbers_of(self.lanes), places, strict=True):
            if place:
                readers[place] = readers.get(place, 0) | 1 << lane
        for place, lanes in readers.items():
            found[place] = self.warp.read(self.step, lanes, *place, access.size)
        return self._as_results(access, [found[place] if place else None for place in places])

    def _store(self, access: Access) -> None:
        for place, value in dict(zip(self._known_places(access), self._values(access), strict=True)).items():
            self.warp.write(self.step, *place, access.size, value)

    def _atomic(self, access: Access) -> dict[Expr, Varying]:
        if access.operation == "CAST":
            self._unknown(access)
        compared = listed(self.strand.evaluate(access.compare or x.ZERO), self.lanes)
        found = []
        columns = numbers_of(self.lanes), self._known_places(access), self._values(access), compared
        for lane, place, value, expected in zip(*columns, strict=True):
            old = None if access.operation == "FLOAT" else self.warp.read(self.step, 1 << lane, *place, access.size)
            new = self._updated(access, old, value, expected)
            if new is None or new != old:
                self.warp.write(self.step, *place, access.size, new)
            found.append(old)
        return self._as_results(access, found)

    def _updated(self, access: Access, old: int | None, value: int | None, expected: int | None) -> int | None:
        if access.operation == "EXCH":
            return value
        if old is None or value is None or expected is None:
            return None
        if access.operation == "CAS":
            return value if old == expected else old
        if access.operation in ("MIN", "MAX") and {"S32", "S64"} & set(self.modifiers):
            old, value = x.signed(old, 8 * access.size), x.signed(value, 8 * access.size)
        update = _UPDATES.get(access.operation)
        return update(old, value) % (1 << 8 * access.size) if update else None

    def _try_wait(self, access: Access) -> dict[Expr, Varying]:
        """It succeeds once the phase with the given parity is over."""
        tops = listed(
            self._load(Access(0, "load", "shared", access.address, x.TRUE, 8, results=_BOTH))[_TOP], self.lanes
        )
        parities = listed(self.strand.evaluate(access.words[0]), self.lanes)
        done = [None if a is None or b is None else (a ^ b) >> 31 for a, b in zip(tops, parities, strict=True)]
        return {access.results[0]: gathered(done, self.lanes)}

    def _arrive(self, access: Access) -> dict[Expr, Varying]:
        found = []
        architecture = self.step.plan.flow.root.architecture or abi.NEWEST
        for lane, place, amounts in zip(
            numbers_of(self.lanes), self._known_places(access), self._amounts(access), strict=False
        ):
            old = self.warp.read(self.step, 1 << lane, *place, 8)
            self.warp.write(self.step, *place, 8, None if old is None else after_arrivals(old, architecture, *amounts))
            found.append(old)
        halves = ([None if old is None else old >> shift & MASK32 for old in found] for shift in (0, 32))
        return {_TOKEN: [gathered(half, self.lanes) for half in halves]} if self.step.effect.results else {}

    def _amounts(self, access: Access) -> Iterator[tuple[int, int]]:
        """For each lane that arrives. A copy or a commit is made once for the warp, and completes at once."""
        opcode = self.step.instruction.opcode
        if "MULTICAST" in self.modifiers:
            self._unknown(access)
        if opcode in ("UBLKCP", "UTCBAR"):
            length = self.step.effect.accesses[-1].length
            yield (0, -self.strand.integer(length, self.lanes)) if length else (1, 0)
            return
        kind = next((_ARRIVALS[name] for name in self.modifiers if name in _ARRIVALS), lambda operand: (1, operand))
        for lane in numbers_of(self.lanes):
            if opcode == "ARRIVES":
                yield (0, -1) if "TRANSCNT" in self.modifiers else (1, 0)
            else:
                yield kind(self.strand.integer(access.words[0], 1 << lane))

    def _copy(self, access: Access) -> None:
        places = self._known_places(access)
        if not access.length:
            for place in places:
                self.warp.write(self.step, *place, access.size, None)
            return
        length, data = self.strand.integer(access.length, self.lanes), None
        source = self._places(access.source, "global" if self.modifiers[1] == "G" else "shared")[0]
        if source and length <= _LONGEST_COPY_OF_A_SIGNAL:
            data = self.warp.read(self.step, self.lanes, *source, length)
        self.warp.write(self.step, *places[0], length & abi.WINDOW_OFFSET_MASK, data)

    def _query_space(self) -> None:
        wanted = {"S": "shared", "L": "local", "G": "global"}.get(self.modifiers[-1])
        windows, operand = self._windows(), self.step.instruction.memory_operand or ""
        high = self.strand.register(f"R{int(operand[1:]) + 1}") if operand[1:].isdigit() else None
        if not windows or high is None:
            return self.strand.set_results(self.step, self.lanes)
        found = [None if top is None else int(windows.get(top, "global") == wanted) for top in listed(high, self.lanes)]
        self.strand.assign({self.step.instruction.operands[0]: gathered(found, self.lanes)}, self.lanes)

    def _values(self, access: Access) -> list[int | None]:
        if self.step.site not in self.step.plan.stored and not access.is_on_mbarrier:
            return [None] * self.lanes.bit_count()
        rows = zip(*(listed(self.strand.evaluate(word), self.lanes) for word in access.words), strict=True)
        if access.size > 4 * len(access.words):
            return [None for _ in rows]
        return [None if None in row else sum(word << 32 * at for at, word in enumerate(row)) for row in rows]

    def _as_results(self, access: Access, values: list[int | None]) -> dict[Expr, Varying]:
        return {
            result: gathered([None if value is None else value >> 32 * at & MASK32 for value in values], self.lanes)
            for at, result in enumerate(access.results)
        }

    def _known_places(self, access: Access) -> list[tuple[Cells, int]]:
        places = list(filter(None, self._places(access.address, access.space)))
        if len(places) < self.lanes.bit_count():
            raise Gap("it writes to an unknown address")
        return places

    def _places(self, address: Expr | None, kind: str) -> list[tuple[Cells, int] | None]:
        addresses = listed(self.strand.evaluate(address), self.lanes) if address else [None] * self.lanes.bit_count()
        places: list[tuple[Cells, int] | None] = []
        resolved: dict[int, tuple[Cells, int]] = {}
        for lane, at in zip(numbers_of(self.lanes), addresses, strict=True):
            if at is not None and (at not in resolved or resolved[at][0].space.kind == "local"):
                resolved[at] = self._place(self._kind_of(at) if self.step.opcode.space == "generic" else kind, at, lane)
            places.append(None if at is None else resolved[at])
        return places

    def _place(self, kind: str, address: int, lane: int) -> tuple[Cells, int]:
        if kind == "global":
            return self.warp.memory[GLOBAL], address
        grid, offset = self.origin.launch.number, address & abi.WINDOW_OFFSET_MASK
        if kind == "shared":
            return self.warp.memory[Space(kind, grid, cta=self._owner(address >> abi.RANK_SHIFT & 0xFF))], offset
        return self.warp.memory[Space(kind, grid, cta=self.origin.cta, thread=self.origin.first_thread + lane)], offset

    def _owner(self, rank: int) -> Dim3:
        """The CTA that has this rank in the cluster."""
        launch, cta = self.origin.launch, self.origin.cta
        if not launch.uses_clusters:
            return cta
        size = launch.grid.cluster
        if not size or rank >= volume(size):
            raise Gap("its cluster is unknown")
        first, within = launch.cluster_of(cta), unflatten(rank, size)
        return first[0] * size[0] + within[0], first[1] * size[1] + within[1], first[2] * size[2] + within[2]

    def _kind_of(self, generic: int) -> str:
        """By the windows if the capture has them, and else by what the code shows of the pointer."""
        if kind := self._windows().get(generic >> 32):
            return kind
        known = self.step.plan.accesses.get(self.step.site)
        return known.space if known else "local"

    def _windows(self) -> dict[int, str]:
        """By the high word of a generic address."""
        layout = bank_layout(self.step.plan.kernel.program)
        starts = {"shared": layout.shared_window, "local": layout.local_window}
        found = {self.origin.integer(bank_word(0, x.constant(start + 4))): kind for kind, start in starts.items()}
        return {high: kind for high, kind in found.items() if high}


_TOKEN, _TOP = x.atom("token", None), x.atom("half", 1)
_BOTH = (x.atom("half", 0), _TOP)
_KINDS: dict[str, Callable[[Transfer, Access], dict[Expr, Varying] | None]] = {
    "load": Transfer._load,
    "store": Transfer._store,
    "init": Transfer._store,
    "atomic": Transfer._atomic,
    "try-wait": Transfer._try_wait,
    "arrive": Transfer._arrive,
    "copy": Transfer._copy,
}
