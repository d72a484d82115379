"""Decodes the fields in the text after an Xid's code."""

import re
from typing import Any

# GPU allocations lie far above this, so a lower address is a null pointer plus an offset.
NEAR_NULL = 1 << 20
NODE_REBOOT = 2
# By number, because drivers differ in the names that they print.
_RECOVERY_ACTIONS = ("none", "GPU reset", "node reboot", "drain P2P", "drain and reset", "recover IMEX domain")

# These match the text in upper case with no spaces, since a wrapped line may be cut anywhere.
_MMU_FIELDS = {
    "engine": re.compile(r"ENGINE(\w{1,40}?)(?:GPC\d+)?(?:(?:GPC|HUB)CLIENT|FAULTED)"),
    "gpc": re.compile(r"GPC(\d{1,3})(?:GPC|HUB)CLIENT"),
    "client": re.compile(r"((?:GPC|HUB)CLIENT_\w{1,40}?)(?:FAULTED|$)"),
    "address": re.compile(r"FAULTED@0X([0-9A-F]{1,8}_[0-9A-F]{8}|[0-9A-F]{1,16}(?=\.|FAULT))"),
    "fault": re.compile(r"(FAULT_\w{1,60}?)(?:ACCESS_TYPE|VIRT_|PHYS_|\W|$)"),
    "access": re.compile(r"(ACCESS_TYPE_(?:VIRT_|PHYS_)?(?:READ|WRITE|PREFETCH|ATOMIC(?:_WEAK|_STRONG)?))"),
}
_CAUSED_BY = re.compile(r"CAUSEDBYPREVIOUSXID(\d{1,4})")
_RECOVERY = re.compile(r"CHANGED(?:FROM.{1,60}?)?TO0X([0-9A-F]{1,2})(?![0-9A-F])")

_CHANNEL = re.compile(r"\b(?:ChID|Channel(?: ID)?|Ch) ?(?:0x)?([0-9a-f]{4,8})\b", re.IGNORECASE)
_SEVERITY = re.compile(r"\b(Non-?)?fatal\b", re.IGNORECASE)
_LINK = re.compile(r"\blink (\d{1,3})\b", re.IGNORECASE)
_RPC = re.compile(r"Expected function \d+ \((\w+)\)", re.IGNORECASE)
_SM_EXCEPTION = re.compile(r"Exception on \(GPC (\d{1,3}), TPC (\d{1,3})(?:, SM (\d{1,3}))?\): (.+)", re.IGNORECASE)
_LINK_CODES = {74, *range(144, 151)}


def decode_xid(code: int, text: str) -> dict[str, Any]:
    packed = text.replace(" ", "").upper()
    details: dict[str, Any] = {}
    if channel := _CHANNEL.search(text):
        details["channel"] = int(channel[1], 16)
    if cause := _CAUSED_BY.search(packed):
        details["caused_by"] = int(cause[1])
    if code == 31:
        details |= _mmu_fault(packed)
    elif code == 13 and (exception := _SM_EXCEPTION.search(text)):
        gpc, tpc, sm = (int(number) if number else None for number in exception.groups()[:3])
        details |= {"gpc": gpc, "tpc": tpc, "sm": sm, "exception": exception[4]}
    elif code == 119 and (rpc := _RPC.search(text)):
        details["rpc"] = rpc[1]
    elif code == 154 and (recovery := _RECOVERY.search(packed)):
        number = int(recovery[1], 16)
        name = _RECOVERY_ACTIONS[number] if number < len(_RECOVERY_ACTIONS) else None
        details |= {"recovery_action": number, "recovery": name}
    elif code in _LINK_CODES:
        details |= decode_link(text)
    return details


def decode_link(text: str) -> dict[str, Any]:
    severity, link = _SEVERITY.search(text), _LINK.search(text)
    return {"fatal": not severity[1] if severity else None, "link": int(link[1]) if link else None}


def _mmu_fault(packed: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, pattern in _MMU_FIELDS.items():
        found = pattern.search(packed)
        fields[name] = found[1] if found else None
    address = int(fields["address"].replace("_", ""), 16) if fields["address"] else None
    return fields | {
        "gpc": int(fields["gpc"]) if fields["gpc"] else None,
        "address": None if address is None else hex(address),
        "near_null": None if address is None else address < NEAR_NULL,
    }
