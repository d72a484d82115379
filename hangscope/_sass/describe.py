"""Expressions as a reader would write them."""

import struct

from hangscope._sass import abi
from hangscope._sass import expression as x
from hangscope._sass.division import as_division
from hangscope._sass.expression import Expr, make
from hangscope._sass.operands import special
from hangscope._sass.program import Program

_INFIX = {"and": "&", "or": "|", "xor": "^", "mul": "*", "mul64": "*", "add64": "+", "eq": "=="}
_INFIX |= (
    dict.fromkeys(("lt", "lts", "lts64"), "<") | dict.fromkeys(("shr", "sar", "shr64", "sar64"), ">>") | {"shl64": "<<"}
)
_FLOAT_INFIX = {"ltf": "<", "lef": "<=", "eqf": "=="}
_OPPOSITE = {"==": "!=", "<": ">="}
_SPECIALS = {"TID": "threadIdx", "CTAID": "blockIdx", "LANEID": "lane", "CgaCtaId": "clusterRank"}
_MAX_LEVELS, _MAX_TERMS, _LONGEST = 12, 10, 140
_RANK_IN_ADDRESS = 1 << abi.RANK_SHIFT  # a shared address holds the CTA's rank in its cluster above the offset


def bank_layout(program: Program) -> abi.BankZero:
    """In a listing that names no architecture, the stack pointer's place tells the generation."""
    newest, architecture = abi.bank_zero(abi.NEWEST), program.flow.root.architecture
    if not architecture and any(
        f"c[0x0][{newest.stack_pointer:#x}]" in at.text for at in program.flow.instructions[:8]
    ):
        return newest
    return abi.bank_zero(architecture)


def launch_size_offsets(program: Program) -> dict[int, tuple[str, int]]:
    """Where bank 0 holds blockDim and gridDim."""
    layout = bank_layout(program)
    starts = {"blockDim": layout.block_size, "gridDim": layout.grid_size}
    return {start + 4 * axis: (name, axis) for name, start in starts.items() for axis in range(3)}


def describe(program: Program, node: Expr, names: dict[Expr, str] | None = None) -> str:
    """A long expression loses its innermost parts, so that its outline stays."""
    shown = "..."
    for levels in range(1, _MAX_LEVELS):
        writer = _Writer(program, names or {}, levels)
        text = writer.text(node)
        if len(text) > _LONGEST and levels > 1:
            break
        shown = text
        if not writer.was_cut:
            break
    return shown


def describe_address(program: Program, address: Expr) -> str:
    """A pointer that a loop steps is shown as where it starts, plus a step for each turn."""
    low = make("low", address)
    for term in x.linear_form(low)[0]:
        if term.op == "carried" and (loop := program.header_of(term).loop):
            step = x.linear_form(x.subtract(program.next_value(term, loop), term))
            if not step[0]:
                turns = make("mul", x.atom("turn", term.detail[:1]), x.constant(step[1]))
                low = x.substitute(low, {term: x.add(program.initial_value(term), turns)})
    return describe(program, low)


def unresolved_in(program: Program, root: Expr) -> set[str]:
    """What keeps an expression from being one over parameters, indices and loads. A loop's counter is an index."""
    reasons: set[str] = set()
    seen, pending = set(), [root]
    while pending:
        if (node := pending.pop()) in seen or not node.flags & (x.OPAQUE | x.CARRIED):
            continue
        seen.add(node)
        if node.op == "carried":
            loop = program.header_of(node).loop
            pending += (program.initial_value(node), program.next_value(node, loop)) if loop else ()
        elif node in program.definitions:
            pending.append(program.definitions[node])
        elif node.op == "entry" and not program.flow.root.is_whole:
            reasons.add("set outside the listing")
        elif node.op != "opaque":
            pending += node.args
        elif not _is_given(program, node):
            reasons.add(_why_opaque(program, node))
    return reasons


def _is_given(program: Program, node: Expr) -> bool:
    """A load from the stack or of an mbarrier's state, or which copy of a warp-wide step a diverged warp took."""
    site, *tag = node.detail
    return tag == ["diverged"] or (len(tag) == 1 and program.flow.instructions[site].opcode in ("SYNCS", "LDL"))


def _why_opaque(program: Program, node: Expr) -> str:
    site, *tag = node.detail
    if tag[-1] in ("joined", "deep") or isinstance(tag[-1], int):
        return "too many paths"
    return f"result of {program.flow.instructions[site].opcode}"


def _has_loose_operator(text: str) -> bool:
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == " " and not depth:
            return True
    return False


class _Writer:
    def __init__(self, program: Program, names: dict[Expr, str], levels: int) -> None:
        self.program, self.names, self.levels = program, names, levels
        self.was_cut = False

    def text(self, node: Expr, nested: bool = False) -> str:
        if node in self.names:
            return self.names[node]
        if node.op == "constant":
            value = node.detail if node.detail >> 32 or node.detail == 1 << 31 else x.signed(node.detail)
            return str(value) if abs(value) < 1024 or value % 1000 == 0 else hex(value)
        if node.op == "pack" and (node.args[0] in self.names or node.args[1].op != "constant"):
            return self.text(node.args[0], nested)
        if self.levels <= 0 and node.depth > 2:
            self.was_cut = True
            return "..."
        self.levels -= 1
        simple = self._atom(node)
        text = simple or self._compound(node)
        self.levels += 1
        return f"({text})" if nested and not simple and _has_loose_operator(text) else text

    def _atom(self, node: Expr) -> str | None:
        if node.op == "bank":
            offset = x.value_of(node.args[0])
            if node.detail == 0 and (
                size := launch_size_offsets(self.program).get(offset if offset is not None else -1)
            ):
                return f"{size[0]}.{'xyz'[size[1]]}"
            return f"c[{node.detail:#x}][{hex(offset) if offset is not None else self.text(node.args[0])}]"
        if node.op == "special":
            name, dot, axis = node.detail.partition(".")
            return f"{_SPECIALS.get(name, f'SR_{name}')}{dot}{axis.lower()}"
        if node.op == "load":
            address = x.add(make("low", node.args[0]), x.constant(4 * node.detail.word))
            word = f"{node.detail.space}[{self.text(address)}]"
            is_atomic = self.program.flow.instructions[node.detail.site].opcode.startswith("ATOM")
            return f"atomic({word})" if is_atomic else word
        if node.op in ("opaque", "carried", "clock", "phase", "turn"):
            instruction = self.program.flow.instructions[node.detail if node.op == "phase" else node.detail[0]]
            held = node.detail[1] if node.op in ("opaque", "carried") and isinstance(node.detail[1], str) else node.op
            held = "stack" if held == "carried" else held
            return f"{held}@+{instruction.offset}"
        if node.op == "entry":
            return str(node.detail)
        if node.op == "symbol":
            return str(node.detail[0])
        return None

    def _compound(self, node: Expr) -> str:
        if division := as_division(node):
            return f"{self.text(division[0], nested=True)} {division[1]} {self.text(division[2], nested=True)}"
        if inner := x.negated(node):
            if inner.op in x.COMPARISONS:
                return self._infix(_OPPOSITE[_INFIX[inner.op]], inner)
            return f"!{self.text(inner, nested=True)}"
        if node.op == "add" or (node.op == "mul" and node.args[1].op == "constant"):
            return self._sum(node)
        if node.op == "select":
            return "{} ? {} : {}".format(*(self.text(argument, nested=True) for argument in node.args))
        if node.op in x.FLOAT_COMPARISONS:
            left, right = (
                repr(struct.unpack("<f", struct.pack("<I", side.detail))[0])
                if side.op == "constant"
                else self.text(side, True)
                for side in node.args
            )
            return f"{left} {_FLOAT_INFIX[node.op]} {right}"
        if node.op in _INFIX:
            return self._infix(_INFIX[node.op], node)
        name, args = (node.detail[1], node.args[:1]) if node.op == "collective" else (node.op, node.args)
        return f"{name}({','.join(self.text(argument, nested=True) for argument in args)})"

    def _infix(self, symbol: str, node: Expr) -> str:
        left, right = (self.text(argument, nested=True) for argument in node.args)
        return "*".join(sorted((left, right))) if symbol == "*" else f"{left} {symbol} {right}"

    def _sum(self, node: Expr) -> str:
        terms, offset = x.linear_form(node)
        if terms.get(special("CgaCtaId")) == _RANK_IN_ADDRESS:
            del terms[special("CgaCtaId")]
        parts = [(True, False, "...")] if len(terms) > _MAX_TERMS else []
        for term, weight in sorted(terms.items(), key=lambda pair: pair[0].depth)[:_MAX_TERMS]:
            factor, text = x.signed(weight), self.text(term, nested=True)
            first = factor == 1 and term.op in ("bank", "load", "entry")
            parts.append((not first, factor < 0, text if abs(factor) == 1 else f"{abs(factor)}*{text}"))
        parts.sort()
        if offset or not parts:
            parts.append((True, x.signed(offset) < 0, self.text(x.constant(abs(x.signed(offset))))))
        return " ".join(f"{'-' if negative else '+'} {text}" for _, negative, text in parts).removeprefix("+ ")
