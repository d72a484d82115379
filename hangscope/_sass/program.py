"""Runs a kernel on symbols, which gives every address, stored value and branch condition as an expression."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property

from hangscope._sass import abi
from hangscope._sass import expression as x
from hangscope._sass.access import Access, perform, touches_memory
from hangscope._sass.expression import Expr, make
from hangscope._sass.flow import Block, Flow, Loop, is_conditional
from hangscope._sass.operands import MAX_DEPTH, Location, Operands, State, is_predicate, on_entry
from hangscope._sass.results import destinations
from hangscope._sass.semantics import execute

_MAX_PASSES = 12
_MAX_GATED_BLOCKS = 1000
_COPIES = frozenset({"MOV", "LDL", "LD"})


class Program:
    """A kernel's accesses, branch conditions and registers, as expressions."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.conditions: dict[Block, Expr] = {}  # under which the last instruction transfers control
        self._edges: dict[Block, list[tuple[Block, Expr]]] = {}
        self._before: dict[Block, State] = {}
        self._after: dict[Block, State] = {}
        self._initial: dict[Block, State] = {}
        self._next_values: dict[tuple[Expr, Loop], Expr] = {}
        self._headers = {loop.header.start: loop.header for loop in flow.loops}
        self._carried: dict[Block, set[Location]] = {header: set() for header in self._headers.values()}
        self._accesses_in: dict[Block, list[Access]] = {}
        self._definitions_in: dict[Block, dict[Expr, Expr]] = {}
        self._guess_carried()
        self._run_until_settled()
        live = list(filter(self.is_live, flow.blocks))
        self.accesses = [access for block in live for access in self._accesses_in[block]]
        # What each opaque stand-in for a deep value stands for.
        self.definitions = {name: value for block in live for name, value in self._definitions_in[block].items()}

    def is_live(self, block: Block) -> bool:
        """False for code behind a branch that is never taken."""
        return block in self._before

    @cached_property
    def sites_at(self) -> dict[tuple[str, int], list[int]]:
        places: dict[tuple[str, int], list[int]] = {}
        for block in filter(self.is_live, self.flow.blocks):
            for site, instruction in zip(block.sites, block.instructions, strict=True):
                places.setdefault((instruction.function, instruction.offset), []).append(site)
        return places

    def operands_at(self, site: int) -> Operands:
        """The instruction, with the registers as they are just before it."""
        block = self.flow.block_of[site]
        state = dict(self._before[block])
        self._execute(range(block.start, site), state, {})
        return Operands(self.flow.instructions[site], site, state)

    def edges(self, block: Block) -> list[tuple[Block, Expr]]:
        """Each successor, with the condition for going there."""
        return self._edges[block]

    def _find_edges(self, block: Block) -> list[tuple[Block, Expr]]:
        condition = self.conditions[block]
        edges = [(target, condition) for target in block.taken]
        if len(edges) > 1:
            cases = (x.atom("opaque", (block.sites[-1], case), x.OPAQUE, boolean=True) for case in range(len(edges)))
            edges = [(target, make("and", condition, case)) for target, case in zip(block.taken, cases, strict=True)]
        if block.following:
            edges.append((block.following, x.negate(condition)))
        return [edge for edge in edges if edge[1] is not x.FALSE]

    def header_of(self, carried: Expr) -> Block:
        return self._headers[carried.detail[0]]

    def initial_value(self, carried: Expr) -> Expr:
        return _held(self._initial[self.header_of(carried)], carried.detail[1]) or carried

    def next_value(self, carried: Expr, loop: Loop) -> Expr:
        """What one more turn of the loop makes of a value that it carries."""
        if (carried, loop) not in self._next_values:
            self._next_values[carried, loop] = self._next_value(carried, loop)
        return self._next_values[carried, loop]

    def _next_value(self, carried: Expr, loop: Loop) -> Expr:
        def arriving(source: Block, target: Block) -> Expr | None:
            goes_round = target is loop.header and source in loop.latches
            return _held(self._after[source], carried.detail[1]) if goes_round else None

        return self.decide(loop.body, loop.header, arriving) or carried

    def continues(self, loop: Loop) -> Expr:
        """The condition, from the top of the loop, for going round once more."""

        def arriving(source: Block, target: Block) -> Expr | None:
            if target is loop.header:
                return x.TRUE if source in loop.latches else x.FALSE
            return None if target in loop.body else x.FALSE

        return self.decide(loop.body, loop.header, arriving, on_end=x.FALSE) or x.FALSE

    def reaches(self, loop: Loop, block: Block) -> Expr:
        """The condition, from the top of the loop, for passing through one of its blocks."""

        def arriving(source: Block, target: Block) -> Expr | None:
            if target is block:
                return x.TRUE
            return None if target in loop.body and target is not loop.header and target.start < block.start else x.FALSE

        return x.TRUE if block is loop.header else self.decide(loop.body, loop.header, arriving) or x.FALSE

    def decide(
        self,
        region: Iterable[Block],
        top: Block,
        arriving: Callable[[Block, Block], Expr | None],
        on_end: Expr | None = None,
    ) -> Expr | None:
        """Folds the forward paths from `top` into one expression that chooses by their branch conditions.

        `arriving` gives the value of an edge that ends a path. Paths that end in no value are left out.
        """
        outcome: dict[Block, Expr | None] = {}
        for block in sorted(filter(self.is_live, region), key=lambda block: -block.start):
            # An excerpt may stop at a conditional branch, whose other way out is then the end.
            falls_off = not block.following and (not block.taken or is_conditional(block.instructions[-1]))
            result = on_end if block.end in ("exit", "trap", "return") or falls_off else None
            for target, condition in reversed(self.edges(block)):
                value = arriving(block, target) or (outcome.get(target) if target.start > block.start else None)
                if value:
                    result = x.select(condition, value, result) if result else value
            if result and result.depth > 2 * MAX_DEPTH:
                result = x.atom("opaque", (block.start, "deep"), x.OPAQUE, boolean=result.boolean)
            outcome[block] = result
        return outcome.get(top)

    def _guess_carried(self) -> None:
        """Saves passes. Copies are left to be found out, as they often put back what was there."""

        @cache
        def computed_in(block: Block) -> set[str]:
            computed = (instruction for instruction in block.instructions if instruction.opcode not in _COPIES)
            return {name for instruction in computed for name in destinations(instruction)[0]}

        for loop in self.flow.loops:
            if not any(block.calls != loop.header.calls for block in loop.body):
                names = {name for block in loop.body for name in computed_in(block)}
                self._carried[loop.header].update(name for name in names if _is_wanted(loop.header, name))
                self._carried[loop.header].discard("R1")

    def _revise_carried(self, may_drop: bool) -> bool:
        changed = False
        dropped: dict[Expr | None, Expr | None] = {}  # inner loops come first
        for header in filter(self.is_live, self._carried):
            at_top, carried = self._before[header], self._carried[header]
            ends = [self._after[end] for end in header.predecessors if end.start >= header.start and self.is_live(end)]
            for end in ends:
                for location, value in end.items():
                    differs = location not in carried and at_top.get(location) is not value
                    if differs and _may_be_read(location, at_top) and _is_wanted(header, location):
                        carried.add(location)
                        changed = changed or location in at_top
            for location in list(carried) if may_drop else ():
                same = (at_top.get(location), self._initial[header].get(location))
                if same[1] and all(_original(end.get(location), dropped) in same for end in ends):
                    dropped[same[0]] = same[1]
                    carried.remove(location)
                    changed = True
        return changed

    def _run_until_settled(self) -> None:
        stale = set(self.flow.blocks)
        for number in range(_MAX_PASSES):
            self._run(stale)
            assumed = {header: set(carried) for header, carried in self._carried.items()}
            if not self._revise_carried(may_drop=number == 0):
                return
            stale = {header for header, carried in self._carried.items() if carried != assumed[header]}

    def _run(self, stale: set[Block]) -> None:
        """Runs the `stale` blocks and all that follows them. The others keep what the last pass found."""
        arrivals: dict[Block, list[Block]] = {self.flow.blocks[0]: []}
        for block in self.flow.blocks:
            if block in stale:
                stale.update(block.successors)
                self._before.pop(block, None)
                self.conditions.pop(block, None)
            if block not in arrivals:
                continue
            if block in stale:
                self._run_block(block, arrivals[block])
            for target in dict.fromkeys([target for target, _ in self._edges[block]]):
                arrivals.setdefault(target, []).append(block)

    def _run_block(self, block: Block, sources: list[Block]) -> None:
        self._definitions_in[block] = {}
        state = self._join(block, sources)
        if block in self._carried:
            self._initial[block] = dict(state)
            for location in self._carried[block]:
                old = state.get(location)
                boolean = isinstance(location, str) and (
                    is_predicate(location) or bool(old and old.op == "collective" and old.boolean)
                )
                state[location] = x.atom("carried", (block.start, location), x.CARRIED, boolean=boolean)
        self._before[block] = dict(state)
        self._accesses_in[block] = self._execute(block.sites, state, self._definitions_in[block])
        self.conditions[block] = self._finish(block, state)
        self._edges[block] = self._find_edges(block)
        self._after[block] = state

    def _execute(self, sites: range, state: State, definitions: dict[Expr, Expr]) -> list[Access]:
        accesses = []
        for site, instruction in enumerate(self.flow.instructions[sites.start : sites.stop], sites.start):
            if instruction.opcode == "NOP":
                continue
            step = Operands(instruction, site, state, self.flow.root.architecture)
            if touches_memory(instruction):
                accesses += perform(step)
            else:
                execute(step)
            if step.definitions:
                definitions.update(step.definitions)
        return accesses

    def _finish(self, block: Block, state: State) -> Expr:
        if block.end == "next":
            return x.FALSE
        last = block.instructions[-1]
        step = Operands(last, block.sites[-1], state)
        if block.end == "call":
            step.writes = {name: step.opaque(name, boolean=is_predicate(name)) for name in abi.CALLER_SAVED}
            step.commit()
            return x.FALSE
        if not is_conditional(last):
            return x.TRUE
        condition = step.guard
        if {"DIV", "CONV"} & set(last.modifiers):
            condition = make("and", condition, step.opaque("diverged", boolean=True))
        if last.operands and is_predicate(last.operands[0]):
            condition = make("and", condition, step.predicate(last.operands[0]))
        return condition

    def _join(self, block: Block, sources: list[Block]) -> State:
        if len(sources) < 2:
            return self._along_edge(sources[0], block) if sources else {}
        states = [self._after[source] for source in sources]
        joined = dict(states[0])
        differing = {at for state in states[1:] for at, value in state.items() if joined.get(at) is not value}
        differing.update(*(joined.keys() - state.keys() for state in states[1:]))
        for location in [location for location in differing if not _is_wanted(block, location)]:
            differing.remove(location)
            joined.pop(location, None)
        if not differing:
            return joined
        choice = self._choice_of_source(block, sources)
        markers = [x.atom("source", source.start) for source in sources]
        for location in differing:
            if isinstance(location, str) and location.endswith("compared"):
                joined.pop(location, None)
            else:
                values = {marker: _held(state, location) for marker, state in zip(markers, states, strict=True)}
                joined[location] = self._joined_value(block, location, choice, values)
        return joined

    def _joined_value(
        self, block: Block, location: Location, choice: Expr | None, values: dict[Expr, Expr | None]
    ) -> Expr:
        known = next(filter(None, values.values()))  # a path that never wrote a stack slot will not read it
        value = _pick(choice, {marker: own or known for marker, own in values.items()}) if choice else None
        if value and value.depth < MAX_DEPTH:
            return value
        name = x.atom("opaque", (block.start, location, "joined"), x.OPAQUE, boolean=known.boolean)
        self._definitions_in[block].update({name: value} if value else {})
        return name

    def _along_edge(self, source: Block, target: Block) -> State:
        """A value chosen by the condition that led here is no longer a choice."""
        state = dict(self._after[source])
        conditions = [condition for successor, condition in self.edges(source) if successor is target]
        if len(conditions) == 1 and conditions[0] is not x.TRUE:
            test = x.negated(conditions[0]) or conditions[0]
            arm = 1 if test is conditions[0] else 2
            state.update(
                {at: value.args[arm] for at, value in state.items() if value.op == "select" and value.args[0] is test}
            )
        return state

    def _choice_of_source(self, block: Block, sources: list[Block]) -> Expr | None:
        top = block.dominator or block
        region, pending = {top}, list(sources)
        while pending and len(region) <= _MAX_GATED_BLOCKS:
            earlier = pending.pop()
            if earlier not in region:
                region.add(earlier)
                pending += (before for before in earlier.predecessors if before.start < earlier.start)
        if pending:
            return None
        return self.decide(
            region, top, lambda source, target: x.atom("source", source.start) if target is block else None
        )


def _pick(choice: Expr, picks: dict[Expr, Expr]) -> Expr:
    if choice not in picks:
        condition, chosen, other = choice.args
        picks[choice] = x.select(condition, _pick(chosen, picks), _pick(other, picks))
    return picks[choice]


def _original(value: Expr | None, dropped: dict[Expr | None, Expr | None]) -> Expr | None:
    while value in dropped:
        value = dropped[value]
    return value


def _is_wanted(block: Block, location: Location) -> bool:
    """Slicing knows only of registers; a name with a space is the record of a comparison or a barrier."""
    return block.wanted is None or not isinstance(location, str) or " " in location or location in block.wanted


def _held(state: State, location: Location) -> Expr | None:
    return state.get(location) or (on_entry(location) if isinstance(location, str) else None)


def _may_be_read(location: Location, at_top: State) -> bool:
    """A slot first written inside a loop is a callee's scratch, and a comparison's record is never carried."""
    return location in at_top if isinstance(location, tuple) else not location.endswith("compared")
