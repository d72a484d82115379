"""What a host thread waits for, if it stays where its stack shows it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["launch", "implicit-sync", "synchronize", "poll", "nccl-peers"]

_KIND_OF_CUDA_CALL: dict[Kind, re.Pattern[str]] = {
    "launch": re.compile(r"cu(?:da)?(?:Launch(?:Cooperative)?Kernel|GraphLaunch|Launch$)"),
    "synchronize": re.compile(r"cu(?:da)?\w*Synchronize"),
    "poll": re.compile(r"cu(?:da)?(?:Stream|Event)Query"),
    "implicit-sync": re.compile(
        r"cu(?:da)?(?:Free|MemFree|Malloc|MemAlloc|HostAlloc|MemHostAlloc|Memcpy|ModuleLoad|LibraryLoad)"
    ),
}
_NCCL_FRAME = re.compile(r"p?nccl[A-Z]")
_NCCL_MEETS_PEERS = re.compile(
    r"p?nccl(?:CommInit|CommSplit|TransportP2pSetup)|bootstrap(?:Init|AllGather|Barrier|Recv)"
)


@dataclass(frozen=True)
class HostWait:
    kind: Kind
    in_nccl: bool


def host_wait(cuda_call: str | None, function_names: Sequence[str]) -> HostWait | None:
    in_nccl = any(_NCCL_FRAME.match(name) for name in function_names)
    for kind, pattern in _KIND_OF_CUDA_CALL.items():
        if pattern.match(cuda_call or ""):
            return HostWait(kind, in_nccl)
    if any(_NCCL_MEETS_PEERS.match(name) for name in function_names):
        return HostWait("nccl-peers", in_nccl=True)
    return None
