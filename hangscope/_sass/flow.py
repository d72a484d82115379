"""The control flow of a kernel, with the functions that it calls copied in at each call.

A site is one instruction in one chain of calls. Sites are numbered in reverse postorder, so an edge
to a lower number is a loop's back edge.
"""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from hangscope._sass.instruction import INSTRUCTION_SIZE, Instruction
from hangscope._sass.listing import Function
from hangscope._sass.opcodes import OPCODES, effects_of
from hangscope._sass.operands import is_predicate

MAX_CALL_DEPTH = 24
MAX_COPIED_SITES = 150_000
_BRANCHES = frozenset(name for name, effects in OPCODES.items() if effects.control == "branch")
_INDIRECT = frozenset(name for name, effects in OPCODES.items() if effects.control == "switch")
_ENDS_BLOCK = frozenset(name for name, effects in OPCODES.items() if effects.control)
_FAILED_ASSERTION = "`(__assertfail)"  # the driver's routine, which never returns
_TARGET_LIST = re.compile(r"BRANCH_TARGETS ([^\"]*)")

Place = tuple[Function, int]
Calls = tuple[Place, ...]  # where each open call returns to, outermost first
FindFunction = Callable[[str | int], Place | None]  # by name or by address


@dataclass(eq=False)
class Block:
    """Instructions that run one after another, in one chain of calls."""

    instructions: list[Instruction]
    calls: Calls
    end: str = "next"  # or branch, switch, exit, trap, return, or call where the callee is not followed
    taken: list["Block"] = field(default_factory=list)
    following: "Block | None" = None  # where control goes when the last instruction does not transfer it
    predecessors: list["Block"] = field(default_factory=list)
    start: int = 0
    dominator: "Block | None" = None
    loop: "Loop | None" = None  # the innermost
    wanted: Container[str] | None = None  # after slicing, the registers whose values on entry are ever used

    @property
    def successors(self) -> list["Block"]:
        return [*self.taken, self.following] if self.following else self.taken

    @property
    def sites(self) -> range:
        return range(self.start, self.start + len(self.instructions))

    def dominates(self, other: "Block | None") -> bool:
        while other and other.start > self.start:
            other = other.dominator
        return other is self


@dataclass(eq=False)
class Loop:
    """Blocks that control can go round, from the `latches` back to the `header`."""

    header: Block
    latches: list[Block]
    body: set[Block]
    parent: "Loop | None" = None


def loops_around(block: Block) -> Iterator[Loop]:
    loop = block.loop
    while loop:
        yield loop
        loop = loop.parent


def target_of(function: Function, operand: str, find: FindFunction) -> Place | None:
    if operand.startswith("`("):
        name = operand[2:-1]
        return (function, function.labels[name]) if name in function.labels else find(name)
    if not re.fullmatch("0x[0-9a-fA-F]+", operand):
        return None
    value = int(operand, 16)
    if function.address is not None and 0 <= value - function.address < 2**24:
        return (find(value) if value - function.address > max(function.instructions) else None) or (
            function,
            value - function.address,
        )
    return (function, value) if value < 2**24 else find(value)


class Flow:
    """The blocks and loops of a function and of all that it calls by name."""

    def __init__(self, root: Function, find: FindFunction) -> None:
        self.root, self._find = root, find
        self._leaders: dict[Function, set[int]] = {}
        self._next_offset: dict[Function, dict[int, int]] = {}
        self.blocks = _in_reverse_postorder(self._discover())
        self.instructions = [instruction for block in self.blocks for instruction in block.instructions]
        self.block_of = [block for block in self.blocks for _ in block.instructions]
        _find_dominators(self.blocks)
        self.loops = _find_loops(self.blocks)
        del self._find  # it would keep the whole image alive

    def _discover(self) -> Block:
        made: dict[tuple[Place, Calls], Block] = {}
        pending: list[tuple[Function, Block]] = []
        size = 0

        def block_at(place: Place | None, calls: Calls) -> Block | None:
            place = place and self._listed(place)
            if place and (place, calls) not in made:
                made[place, calls] = Block(self._straight_line(*place), calls)
                pending.append((place[0], made[place, calls]))
            return made[place, calls] if place else None

        entry = block_at((self.root, min(self.root.instructions)), ())
        assert entry
        while pending:
            function, block = pending.pop()
            last, calls = block.instructions[-1], block.calls
            size += len(block.instructions) if calls else 0
            after = (function, last.offset + INSTRUCTION_SIZE)
            block.end, targets, target_calls = self._transfer(function, last, calls, size < MAX_COPIED_SITES)
            block.taken = list(filter(None, dict.fromkeys(block_at(target, target_calls) for target in targets)))
            if block.end in ("next", "call") or is_conditional(last):
                block.following = block_at(after, calls)
        return entry

    def _transfer(
        self, function: Function, last: Instruction, calls: Calls, may_copy: bool
    ) -> tuple[str, list[Place], Calls]:
        opcode = last.opcode
        if opcode == "CALL":
            return self._call(function, last, calls, may_copy)
        if opcode in _BRANCHES:
            target = self._target(function, last)
            return "branch", [target] if target else [], calls
        if opcode in _INDIRECT:
            listed = _TARGET_LIST.search(last.operand_text)
            names = listed[1].replace(",", " ").split() if listed else []
            return "switch", [(function, function.labels[name]) for name in names if name in function.labels], calls
        if opcode == "RET":
            return ("branch", [calls[-1]], calls[:-1]) if calls else ("return", [], calls)
        if opcode == "BPT":
            return "trap" if "TRAP" in last.modifiers else "next", [], calls
        return effects_of(last).control or "next", [], calls

    def _call(
        self, function: Function, call: Instruction, calls: Calls, may_copy: bool
    ) -> tuple[str, list[Place], Calls]:
        if call.operands[-1:] == [_FAILED_ASSERTION]:
            return "trap", [], calls
        target, back = self._target(function, call), (function, call.offset + INSTRUCTION_SIZE)
        if target and _is_jump(function, call, target):
            return "branch", [target], calls
        indirect = len(call.operands) > 1 and not is_predicate(call.operands[0])
        if target and not indirect and may_copy and back not in calls and len(calls) < MAX_CALL_DEPTH:
            return "branch", [target], (*calls, back)
        return "call", [], calls

    def _target(self, function: Function, last: Instruction) -> Place | None:
        return target_of(function, last.operands[-1], self._find) if last.operands and not has_no_target(last) else None

    def _listed(self, place: Place) -> Place | None:
        """An excerpt has gaps; control passes over them to the next line that it holds."""
        function, offset = place
        if offset in function.instructions:
            return place
        later = [at for at in function.instructions if at > offset]
        return (function, min(later)) if later else None

    def _straight_line(self, function: Function, offset: int) -> list[Instruction]:
        if function not in self._leaders:
            offsets = sorted(function.instructions)
            self._next_offset[function] = dict(pairwise(offsets))
            self._leaders[function] = set(self._branch_targets(function))
        leaders, following = self._leaders[function], self._next_offset[function]
        run = [function.instructions[offset]]
        while (
            run[-1].opcode not in _ENDS_BLOCK and (offset := following.get(offset, -1)) >= 0 and offset not in leaders
        ):
            run.append(function.instructions[offset])
        return run

    def _branch_targets(self, function: Function) -> Iterator[int]:
        for instruction in function.instructions.values():
            if instruction.opcode in _ENDS_BLOCK:
                for target in self._transfer(function, instruction, (), may_copy=True)[1]:
                    if target[0] is function and (listed := self._listed(target)):
                        yield listed[1]


def is_conditional(instruction: Instruction) -> bool:
    if instruction.guard or "DIV" in instruction.modifiers or "CONV" in instruction.modifiers:
        return True
    return bool(instruction.operands) and is_predicate(instruction.operands[0])


def has_no_target(call: Instruction) -> bool:
    """cuobjdump prints a call before it is relocated."""
    return call.opcode == "CALL" and "ABS" in call.modifiers and call.operands[-1:] == ["0x0"]


def _is_jump(function: Function, call: Instruction, target: Place) -> bool:
    """The compiler also leaves long loops with a CALL that never returns: it sets no return address."""
    if target[0] is not function or "REL" not in call.modifiers:
        return False
    back = call.offset + INSTRUCTION_SIZE
    if target[1] == back + INSTRUCTION_SIZE and call.guard:
        return True
    if any(at == target[1] and not name.startswith(".") for name, at in function.labels.items()):
        return False
    earlier = (function.instructions.get(call.offset - INSTRUCTION_SIZE * count) for count in range(1, 64))
    return not any(found and (found.opcode == "LEPC" or hex(back) in found.operands) for found in earlier)


def _in_reverse_postorder(entry: Block) -> list[Block]:
    order, seen, stack = [], {entry}, [(entry, iter(entry.successors))]
    while stack:
        successor = next((block for block in stack[-1][1] if block not in seen), None)
        if successor:
            seen.add(successor)
            stack.append((successor, iter(successor.successors)))
        else:
            order.append(stack.pop()[0])
    order.reverse()
    start = 0
    for block in order:
        block.start, start = start, start + len(block.instructions)
        for successor in dict.fromkeys(block.successors):
            successor.predecessors.append(block)
    return order


def _find_dominators(blocks: list[Block]) -> None:
    """Over forward edges, which is exact wherever loops have one entry."""
    for block in blocks[1:]:
        common, *others = (earlier for earlier in block.predecessors if earlier.start < block.start)
        for other in others:
            while common is not other:
                if common.start < other.start:
                    common, other = other, common
                common = common.dominator or other
        block.dominator = common


def _find_loops(blocks: list[Block]) -> list[Loop]:
    """Innermost first. Back edges to one header make one loop, unless the wider one adds writes to memory."""
    loops: list[Loop] = []
    for header in blocks:
        bodies = [(latch, _body(header, latch)) for latch in header.predecessors if latch.start >= header.start]
        loop = None
        for latch, body in sorted(bodies, key=lambda pair: len(pair[1])):
            if loop and not any(map(_writes_memory, body - loop.body)):
                loop.latches.append(latch)
                loop.body |= body
            else:
                loop = Loop(header, [*loop.latches, latch], body | loop.body) if loop else Loop(header, [latch], body)
                loops.append(loop)
    loops.sort(key=lambda loop: len(loop.body))
    for loop in reversed(loops):
        loop.parent = loop.header.loop
        for block in loop.body:
            block.loop = loop
    return loops


def _body(header: Block, latch: Block) -> set[Block]:
    body, pending = {header}, [latch]
    while pending:
        block = pending.pop()
        if block not in body and block.start > header.start:
            body.add(block)
            pending += block.predecessors
    return body


def _writes_memory(block: Block) -> bool:
    return any(instruction.opcode in ("STG", "ST", "RED", "REDG", "ATOMG") for instruction in block.instructions)
