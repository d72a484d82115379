"""What the name of one of NCCL's functions says: ncclDevFunc_AllReduce_Sum_f32_RING_SIMPLE, for one."""

import re
from typing import NamedTuple

_FUNCTION = re.compile(r"nccl(?:Symk?)?(?:Dev)?(?:Kernel|Func|Function)_([A-Z][A-Za-z]*)((?:_[A-Za-z0-9]+)*)")
# Longer names first, where one begins with another.
_ALGORITHMS = {
    "NVLS_TREE": "NVLS tree",
    "NVLS": "NVLS",
    "RING": "ring",
    "TREE": "tree",
    "COLLNET_DIRECT": "CollNet direct",
    "COLLNET_CHAIN": "CollNet chain",
    "PAT": "PAT",
}
_PROTOCOLS = {"LL128": "LL128", "LL": "LL", "SIMPLE": "Simple"}


class Operation(NamedTuple):
    collective: str | None
    algorithm: str | None
    protocol: str | None


def operation_of(symbol: str) -> Operation | None:
    """None unless it is NCCL's. The name may be mangled or not."""
    name = _unmangled(symbol)
    found = _FUNCTION.search(name)
    if not found:
        return None
    collective, words = None if found[1] == "Generic" else found[1], found[2] + "_"
    if "Sym" in found[0].partition("_")[0]:
        return Operation(collective, "symmetric", None)
    algorithm = next((plain for word, plain in _ALGORITHMS.items() if f"_{word}_" in words), None)
    protocol = next((plain for word, plain in _PROTOCOLS.items() if f"_{word}_" in words), None)
    # From 2.31 on a kernel's name leaves the protocol out. As before, it has LL inside it and calls the others.
    return Operation(collective, algorithm, protocol or ("LL" if algorithm in ("ring", "tree") else None))


def _unmangled(symbol: str) -> str:
    found = re.search(r"_Z(\d{1,3})nccl", symbol)
    return symbol[found.end(1) :][: int(found[1])] if found else symbol
