"""Puts back together the lines that a terminal or a mail program wrapped.

A line is joined to the record above it when that record is visibly unfinished, or fills the width at which the text
was wrapped. It must also look like the rest of such a record, so that a program's output is never taken for it.
"""

import re
from collections.abc import Callable, Iterator

from hangscope._read.log.records import INDEX, RECORD, REGISTER, ROW

_MAX_PIECES = 20_000
_SHORT = 8192  # longer records are arrays, and only their ends are examined
_NARROWEST = 40

_BEGINNINGS = {
    "row": rf"{INDEX}\s+(?:{INDEX}\s+(?:{INDEX}|0x|\d+\s+r)|running)|\d\d?\s+(?:0x\w{{8}}\s+0x|active|divergent)"
    r"|\d\d?\s+[0-9a-f:]{5,10}\.\d ",
    "kernel": r"\d+\s+(?:-|\d+)\s+\d+\s+-?\d+\s+[A-Z]",
    "stopped": r"0x[0-9a-f]{16} in |#\d+ ",
    "addressed": r"0x[0-9a-f]{1,16}(?::(?:\s|$)| <(?!r(?:e(?:p(?:e(?:a(?:ts?)?)?)?)?)?(?: |$)))",
    "value": r"\$\d+ =",
    "focus": r"\[(?:Switching focus|Current focus)",
    "function": r"Dump of assembler",
    "command": r".{0,200}\((?:cuda-)?gdb\)|\++[a-z]",
    "whole": rf"(?:{REGISTER}|U?RZ|U?PT|CC|pc|errorpc)\s(?:\s|0x\w+ \d|<un)|BlockIdx\s+(?:Thr|To B|Sta)|Dev\s+PCI"
    r"|Kernel\s+(?:Par|\d)|Wp\s|Ln\s+St|Device \d|End of assembler|Thread \d|kernel \d+,|ClusterDim|CUDA |```|~~~"
    r"|\[?(?:\.\.\.|…)\]?$|Quit$|\+\d|<\+\d+>:\s|/\*[0-9a-f]{4}",
}
_BEGINNING = re.compile(r"[\s*=>]{0,300}(?:" + "|".join(f"(?P<{k}>{v})" for k, v in _BEGINNINGS.items()) + ")")
_NOTICE = re.compile(r"\[(?:New |Thread |Detaching |Inferior )|warning: ")
_CODE = re.compile(r"(?:[A-Z\d@!._]+ ){0,3}[\w,.@!|~+\-\[\]()`]+(?: -?0x\w+)?(?: ?;)?")
_WORD = re.compile(r"[A-Za-z][a-z]+[.!]*")
_PROSE = re.compile(r"[A-Za-z][a-z]{4}|[g-wyz]{3}|[a-z]{2} [a-z]|\d:\d")
_NUMBERS = re.compile(r"[\s\da-fx-]+")
_COLUMNS = re.compile(r"[\s\da-fx(),]+(?:$|\s)|\s*[a-z]{1,9}(?:$|\s+\d)|.{0,120}sm_\d")
_ELEMENTS = re.compile(r"[\s\d,{}<>.xa-fimprst-]+")
_OPERAND_FIRST = re.compile(r"[-!~|]?(?:U?[RP][\dZT]\d*|B\d+|0x[0-9a-f]+)(?:$|[,\[.])|[a-z]*\[")
_GUARD_LAST = re.compile(r"@!?U?P[\dT]$")
_OPCODE_ALONE = re.compile(r"(?:@\S+\s+)?[A-Z][\w.]+")
_FILE_AND_LINE = re.compile(r"\s+[\w+-]*[/.][\w/.+-]*(?:\s+\d+)?")
_PLACE = re.compile(r"[\s*=>]*0x[0-9a-f]+(?: <.*>)?:(?!:)")


def unwrapped(lines: list[str]) -> Iterator[str]:
    kinds = [(found.lastgroup or "") if (found := _BEGINNING.match(line)) else "" for line in lines]
    measure, width = _wrapping(lines, kinds)
    pieces: list[str] = []
    kind, last = "", ""
    for line, its_kind in zip(lines, kinds, strict=True):
        if its_kind:
            if pieces:
                yield "".join(pieces)
            pieces, kind, last = [line], its_kind, line
        elif not pieces:
            yield line
        elif not _NOTICE.match(line):
            fills = measure(last) == width
            glue = _glue(kind, pieces, line, fills, bool(width)) if len(pieces) < _MAX_PIECES else None
            if glue is not None:
                pieces.append(glue + line)
                last = line
            elif not _interrupts(line, fills or (kind == "value" and _array_is_open(pieces))):
                yield "".join(pieces)
                yield line
                pieces = []
    if pieces:
        yield "".join(pieces)


def _interrupts(line: str, more_is_due: bool) -> bool:
    """Whether it is a program's output, printed between two pieces of a record."""
    return more_is_due and bool(_PROSE.search(line[:200])) and not RECORD.search(line) and "..." not in line


def _wrapping(lines: list[str], kinds: list[str]) -> tuple[Callable[[str], int], int]:
    """How the text's width was counted, and that width; 0 for text that shows no sign of wrapping."""
    begun = [(line, not after) for line, kind, after in zip(lines, kinds, [*kinds[1:], "end"], strict=False) if kind]
    best: tuple[int, Callable[[str], int], int] = (0, len, 0)
    for measure in (len, _columns):
        widths = [measure(line) for line, _ in begun]
        width = max(widths, default=0)
        continued = [goes_on for (_, goes_on), its in zip(begun, widths, strict=True) if its == width]
        count = sum(continued)
        usual = count > 1 or width % 10 == 0 or width == 132
        if width >= _NARROWEST and usual and 3 * count >= len(continued) and count > best[0]:
            best = count, measure, width
    return best[1:]


def _columns(line: str) -> int:
    return len(line.expandtabs())


def _glue(kind: str, pieces: list[str], line: str, fills: bool, is_wrapped: bool) -> str | None:
    """What goes between a record and a line that continues it; None for a line that does not."""
    plain = " " if is_wrapped and not fills else ""
    if kind == "value":
        return plain if _array_is_open(pieces) and _ELEMENTS.fullmatch(line) else None
    if kind == "whole" or _is_too_long(kind, pieces, line):
        return None
    record = "".join(pieces)
    if kind == "addressed":
        return _glue_addressed(record, line, fills, plain)
    row = record.lstrip(" \t*>")
    if kind == "row" and (whole := ROW.match(row)):
        return _glue_whole_row(whole, line, fills)
    if kind in ("row", "kernel") and not ROW.match(row):
        return _glue_cut_row(row, line, plain, len(pieces))
    return _glue_text(kind, record, line, fills, plain)


def _is_too_long(kind: str, pieces: list[str], line: str) -> bool:
    return len(pieces) > (6 if kind == "row" else 100) or len(line) > _SHORT or sum(map(len, pieces)) > _SHORT


def _glue_whole_row(whole: re.Match[str], line: str, fills: bool) -> str | None:
    """It may still lack a last column that older versions do not print, the end of one, or its file and line."""
    row = whole.string
    glue = "" if fills and not row.endswith(")") else " "
    longer = ROW.match(row + glue + line)
    if longer and longer.end() > whole.end():
        return glue
    if whole.lastgroup not in ("thread_range", "thread"):
        return None
    source = row[whole.end() :]
    if len(source.split()) > 1:
        return "" if fills and line.isdecimal() else None
    glue = " " if not source or line.isdecimal() else glue
    return glue if _FILE_AND_LINE.fullmatch(source + glue + line) else None


def _glue_cut_row(row: str, line: str, plain: str, pieces: int) -> str | None:
    fitting = (glue for glue in (plain, "", " ") if ROW.match(row + glue + line))
    return next(fitting, plain if _COLUMNS.match(line) and pieces <= 3 else None)


def _glue_text(kind: str, record: str, line: str, fills: bool, plain: str) -> str | None:
    unfinished = {
        "kernel": not record.endswith(")") or bool(re.search(rf"{INDEX}$", record[-40:])),
        "focus": "]" not in record,
        "function": not record.endswith(":"),
        "stopped": record.count("<<<") > record.count(">>>"),
        "command": record.count("(") > record.count(")"),
    }
    if kind == "stopped" and line.startswith("   "):
        return ""  # gdb breaks a long frame itself, and indents the rest
    if not unfinished[kind] and (RECORD.search(line) or (kind == "command" and _PROSE.match(line))):
        return None
    return plain if fills or unfinished[kind] else None


def _array_is_open(pieces: list[str]) -> bool:
    return "{" in pieces[0] and not pieces[-1].endswith("}")


def _glue_addressed(record: str, line: str, fills: bool, plain: str) -> str | None:
    place = _PLACE.match(record) if ":" in record else None
    if not place:
        return "" if ">" in line or fills or record.endswith(">") else None
    body = record[place.end() :].strip()
    if body[:1].isdigit() or body[:1] == "-":
        if line.lstrip().startswith("0x") and _NUMBERS.fullmatch(line):
            return " "
        return plain if fills and _NUMBERS.fullmatch(line) else None
    return _glue_instruction(body, line, fills, plain)


def _glue_instruction(body: str, line: str, fills: bool, plain: str) -> str | None:
    code = " ".join(line.split()).replace(", ", ",")
    is_word = _WORD.fullmatch(code) and not (body + code).endswith(".reuse") and "SR_" not in body
    if is_word or not _CODE.fullmatch(code):
        return None
    if not body or _GUARD_LAST.search(body) or (_OPCODE_ALONE.fullmatch(body) and _OPERAND_FIRST.match(line.lstrip())):
        return "" if fills and body.endswith((".", "_")) else " "
    return plain if fills or body.endswith(",") or body.count("[") > body.count("]") else None
