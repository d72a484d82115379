"""Decodes the x86 kernel's report of a host process that crashed."""

import re
from typing import Any

from hangscope._host_code import instructions_before, instructions_from

SEGFAULT = re.compile(
    r"(?:(?P<process>.{1,15})\[(?P<pid>\d{1,9})\]: )?segfault at (?P<address>(?:0x)?[0-9a-f]{1,16}) ?"
    r"r?ip:? ?(?P<ip>(?:0x)?[0-9a-f]{1,16}|\(null\)) ?r?sp:? ?\S+ ?error:? ?(?P<error>[0-9a-f]{1,4})"
    r"(?: in (?P<module>[^\s\[]+))?",
    re.IGNORECASE,
)
_CODE = re.compile(r"code:((?:[0-9a-f]{2})*)<([0-9a-f]{2})>((?:[0-9a-f]{2})*)")
_WRITE, _FETCH = 0x2, 0x10
_CONTEXT = 3


def decode_segfault(found: re.Match[str]) -> dict[str, Any]:
    ip = 0 if found["ip"].startswith("(") else int(found["ip"], 16)
    error = int(found["error"], 16)
    return {
        "address": hex(int(found["address"], 16)),
        "ip": hex(ip),
        "access": "execute" if error & _FETCH or ip == 0 else "write" if error & _WRITE else "read",
        "null_call": ip == 0,
        "module": found["module"],
        "instructions": [],
    }


def disassemble_code_line(text: str, ip: int) -> list[dict[str, Any]]:
    """The instructions around the byte that the kernel marks as `<xx>`."""
    found = _CODE.match(text.replace(" ", "").lower())
    if found is None:
        return []
    before = instructions_before(bytes.fromhex(found[1])[-48:], ip, "x86_64")
    after = instructions_from(bytes.fromhex(found[2] + found[3])[:32], ip, "x86_64")
    return [
        {"address": hex(instruction.address), "text": str(instruction), "faulting": instruction.address == ip}
        for instruction in before[-_CONTEXT:] + after[:_CONTEXT]
    ]
