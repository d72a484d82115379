"""hangscope inspect PATH [VIEW]"""

import argparse
import json
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from hangscope._cli.console import add_verbose_argument, positive_integer
from hangscope._errors import HangscopeError
from hangscope._inspect.types import TYPES

_NUMBER = r"(?:0x[0-9a-f]{1,16}|[0-9]{1,20})"
_ADDRESS_HELP = "a number, or a register of the thread such as R2.64 or [R2.64+0x10]"
# What each holds, and where a read starts if no address is given.
_SPACES = {
    "global": ("global memory", None),
    "shared": ("a block's shared memory", "0"),
    "local": ("a thread's local memory", "its stack pointer"),
    "parameter": ("the kernel's parameters: ADDRESS 0x3fc is c[0x0][0x3fc]", "the first parameter"),
    "constant": ("a constant bank", "0"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        type=Path,
        metavar="PATH",
        help="a snapshot, GPU core, bundle or cuda-gdb log; a folder of these; or - for standard input",
    )
    parser.epilog = "`hangscope inspect PATH VIEW --help` has each view's own arguments."
    _add_shared_arguments(parser)
    views = parser.add_subparsers(metavar="VIEW", dest="view")

    def add_view(name: str, summary: str) -> argparse.ArgumentParser:
        view = views.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        _add_shared_arguments(view)
        add_verbose_argument(view)
        return view

    add_view("kernels", "list the running kernels (the default)")
    add_view("blocks", "list a kernel's resident blocks")
    add_view("warps", "list the warps, and where their lanes stand")
    registers = add_view("registers", "print a thread's registers")
    registers.add_argument("names", nargs="*", metavar="NAME", help="such as R4, R2.64, UR6 or P0 (default: all)")
    add_view("stack", "print a thread's call stack")
    for name, (contents, start) in _SPACES.items():
        parse_address = _parameter if name == "parameter" else _address
        _add_memory_arguments(add_view(name, f"read {contents}"), start, parse_address, has_banks=name == "constant")
    add = add_view("code", "disassemble around a PC").add_argument
    add("place", nargs="?", type=_place, metavar="PC", help="an address, or a report's +288 (default: the thread's PC)")
    add("--function", metavar="NAME", help="the function that +288 is in (default: the kernel)")
    add("--around", type=_number, default=8, metavar="N", help="instructions on each side (default: 8)")
    mbarrier = add_view("mbarrier", "decode an mbarrier in a block's shared memory")
    mbarrier.add_argument("address", type=_address, metavar="ADDRESS", help=_ADDRESS_HELP)


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """With no defaults, so that they may stand before the view's name or after it."""
    absent, add = argparse.SUPPRESS, parser.add_argument
    add("--kernel", default=absent, metavar="N", help="its number, or a part of its name (default: the first)")
    add("--block", default=absent, type=_index, metavar="X,Y,Z", help="its blockIdx (default: the first resident one)")
    add(
        "--thread",
        default=absent,
        type=_index,
        metavar="X,Y,Z",
        help="its threadIdx, or its number in the block (default: the first live one)",
    )
    add("--json", default=absent, action="store_true", help="print one JSON document")


def _add_memory_arguments(
    parser: argparse.ArgumentParser, start: str | None, parse_address: Callable[[str], int | str], *, has_banks: bool
) -> None:
    add = parser.add_argument
    if start:
        add("address", nargs="?", type=parse_address, metavar="ADDRESS", help=f"{_ADDRESS_HELP} (default: {start})")
    else:
        add("address", type=parse_address, metavar="ADDRESS", help=_ADDRESS_HELP)
    add("--type", choices=TYPES, default="int32", metavar="TYPE", help=f"{', '.join(TYPES)} (default: int32)")
    add("--count", type=positive_integer, default=1, metavar="N", help="how many values (default: 1)")
    if has_banks:
        add("--bank", type=_number, required=True, metavar="N", help="3 for c[0x3][...]")


def _number(text: str) -> int:
    if not re.fullmatch(_NUMBER, text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 288 or 0x120")
    return int(text, 16 if "x" in text.lower() else 10)


def _address(text: str) -> int | str:
    """Also in brackets, as the code has it."""
    text = text.strip("[]")
    return text if text.upper().startswith(("R", "UR")) else _number(text)


def _parameter(text: str) -> int | str:
    """Also as a report prints it."""
    found = re.fullmatch(r"c\[(?:0x)?0\]\[(\w+)\]", text)
    return _address(found[1] if found else text)


def _place(text: str) -> tuple[str, int | str]:
    if listed := re.fullmatch(r"/\*([0-9a-fA-F]{1,8})\*/", text):
        return "offset", int(listed[1], 16)
    return ("offset", _number(text[1:])) if text.startswith("+") else ("address", _address(text))


def _index(text: str) -> list[int]:
    """As a report prints it, or without the brackets and the last zeros."""
    parts = text.strip("() ").split(",")
    if len(parts) > 3:
        raise argparse.ArgumentTypeError(f"{text!r} has more than three parts")
    return [_number(part.strip()) for part in parts]


def _default_view(arguments: argparse.Namespace) -> str:
    """What is within the smallest thing that was chosen."""
    views = {"thread": "registers", "block": "warps", "kernel": "blocks"}
    return next((view for option, view in views.items() if option in arguments), "kernels")


def run(arguments: argparse.Namespace) -> int:
    from hangscope._inspect.views import Question, answer
    from hangscope._read.inputs import Inputs
    from hangscope._report.templating import render_text

    given: dict[str, Any] = vars(arguments) | {"view": arguments.view or _default_view(arguments)}
    if place := given.get("place"):
        given[place[0]] = place[1]
    if given.get("function") and "offset" not in given:
        arguments.parser.error("--function goes with an offset, such as +288")
    question = Question(**{field.name: given[field.name] for field in fields(Question) if field.name in given})
    inputs = Inputs([arguments.path])
    captures = list(inputs)
    if not captures:
        raise HangscopeError(f"{arguments.path}: it holds no GPU capture", "`hangscope analyze` reads a job's files.")
    warnings = [warning for _, snapshot in captures for warning in snapshot.warnings]
    warnings += [f"Unreadable: {name}: {reason}" for name, reason in inputs.unreadable]
    document = answer(captures, question) | {"warnings": list(dict.fromkeys(warnings))}
    print(json.dumps(document) + "\n" if given.get("json") else render_text("inspect.txt.j2", **document), end="")
    return 0
