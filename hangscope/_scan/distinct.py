"""Disassembles each distinct instruction once. Sibling kernels share most of theirs, and nvdisasm's time goes by count.

An instruction's text follows from its bytes alone, unless it names a place in the code or the image adds to it.
"""

import re
from dataclasses import replace

import numpy as np

from hangscope._errors import HangscopeError
from hangscope._sass.cubin import CodeSection, Cubin
from hangscope._sass.instruction import INSTRUCTION_SIZE, Instruction, parse_instruction
from hangscope._sass.listing import MAX_INSTRUCTIONS, Function
from hangscope._sass.nvdisasm import disassemble_raw
from hangscope._sass.opcodes import OPCODES

_LEAST_REPEATS = 10_000  # nvdisasm reads as many in the time that it takes to start
_LINE = re.compile(r"/\*([0-9a-f]{4,8})\*/ +([^;\n]*);")
_TARGET = re.compile(r"-?0x[0-9a-f]+$")
_RELATIVE = frozenset({"BRA", "BSSY", "CALL", "RET", "LEPC", "WARPSYNC"})
_MAY_NAME_A_PLACE = _RELATIVE | {name for name, effects in OPCODES.items() if effects.control in ("branch", "switch")}


def read_by_distinct_words(
    cubin: Cubin, sections: list[CodeSection], least_repeats: int = _LEAST_REPEATS
) -> dict[CodeSection, Function]:
    """The functions that can be read this way, if it pays. The others are left for a plain run of nvdisasm."""
    code = {section: _words(cubin, section) for section in sections if _is_plain(cubin, section)}
    distinct = list(dict.fromkeys(word for words in code.values() for word in words))
    if not distinct or sum(map(len, code.values())) - len(distinct) < least_repeats:
        return {}
    try:
        text = disassemble_raw(cubin.target, b"".join(distinct))
    except HangscopeError:
        return {}
    printed = [parse_instruction("", int(line[1], 16), line[2]) for line in _LINE.finditer(text)]
    word_at = {number * INSTRUCTION_SIZE: word for number, word in enumerate(distinct)}
    meanings = {word_at[found.offset]: found for found in printed if found and found.offset in word_at}
    functions = {section: _function(cubin, section, words, meanings) for section, words in code.items()}
    return {section: function for section, function in functions.items() if function}


def _is_plain(cubin: Cubin, section: CodeSection) -> bool:
    count, rest = divmod(section.size, INSTRUCTION_SIZE)
    return 0 < count <= MAX_INSTRUCTIONS and not rest and cubin.is_told_by_its_code(section)


def _words(cubin: Cubin, section: CodeSection) -> list[bytes]:
    words: list[bytes] = np.frombuffer(cubin.code(section), f"V{INSTRUCTION_SIZE}").tolist()
    return words


def _function(
    cubin: Cubin, section: CodeSection, words: list[bytes], meanings: dict[bytes, Instruction]
) -> Function | None:
    function = Function(section.name)
    function.labels = {f"subroutine{start}": start for start in cubin.function_starts(section)}
    for offset, word in zip(range(0, section.size, INSTRUCTION_SIZE), words, strict=True):
        found = meanings.get(word)
        if found and found.opcode in _MAY_NAME_A_PLACE:
            found = _with_label(found, offset, function, section.size)
        if not found:
            return None
        function.instructions[offset] = Instruction(
            section.name, offset, found.text, found.guard, found.opcode, found.modifiers, found.operand_text
        )
    return function


def _with_label(printed: Instruction, offset: int, function: Function, size: int) -> Instruction | None:
    """Its target was printed for its place among the distinct words. None unless that lies in the function."""
    if printed.opcode not in _RELATIVE or "ABS" in printed.modifiers:
        return printed if printed.opcode == "RET" else None
    target = _TARGET.search(printed.operand_text)
    if not target or (printed.opcode == "WARPSYNC" and "COLLECTIVE" not in printed.modifiers):
        return printed
    place = int(target[0], 16) - printed.offset + offset
    if not 0 <= place < size or place % INSTRUCTION_SIZE:
        return None
    label = f".L_{place}"
    function.labels[label] = place
    text, operand_text = (f"{old.removesuffix(target[0])}`({label})" for old in (printed.text, printed.operand_text))
    return replace(printed, text=text, operand_text=operand_text)
