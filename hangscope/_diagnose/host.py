"""Says what a host thread is doing, from its stack, the code at its PC and what /proc showed before the attach."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hangscope._host_code import HostInstruction, instructions_before, instructions_from

State = Literal["spinning", "sleeping", "running", "stopped", "unknown"]

_CUDA_CALL = re.compile(r"(cu(?:da)?[A-Z]\w*?)(?:_v\d+)?(?:_pt(?:sz|ds))?(?:[(@ .].*)?")
_LIBRARY_CALL = re.compile(r"((?:cublas|cudnn|cufft|cusolver|cusparse|curand|nccl)[A-Z]\w*?)(?:_v\d+)?(?:[(@ .].*)?")
_WAITING_CALL = re.compile(r"Synchronize$|Memcpy|Free")
_GRAPH_LAUNCH = re.compile(
    r"\bcu(?:da)?GraphLaunch|CUDAGraph::replay|CudaGraph\w*::(?:Launch|Replay)|GraphExec::launch"
)
_POLLING_HELPER = re.compile(r"sched_yield|clock_gettime|gettimeofday")
_SYSTEM_CALL = {"x86_64": b"\x0f\x05", "aarch64": b"\x01\x00\x00\xd4"}
_SPIN_HINTS = {"pause", "umwait", "tpause", "yield", "isb", "wfe"}
_CONDITIONAL_BRANCH = re.compile(r"j(?!mp)\w+|b\.\w+|cbn?z|tbn?z")
_COMPARES = {"cmp", "test", "tst", "nop", "lfence", "dmb"}
_LOAD = re.compile(r"mov\w*|ld(?:a|ap|ax)?r[bh]?")
_REGISTER = re.compile(r"\b(?:[re]([a-d]x|[sd]i|[sb]p)|r(\d+)[dwb]?|[xw](\d+))\b")
# Where the bytes are placed for decoding; only distances from it matter.
_PC = 0x10000
_BUSY_PERCENT = 50
_BUSY_SHARE = 0.8


@dataclass(frozen=True)
class HostActivity:
    cuda_call: str | None
    state: State
    system_call: str | None
    graph_replay: bool
    evidence: tuple[str, ...]


def describe_thread(
    function_names: Sequence[str],
    code_at_pc: bytes | None,
    code_before_pc: bytes | None,
    machine: str,
    proc_state: dict[str, Any] | None,
) -> HostActivity:
    """`function_names` is innermost first, and `proc_state` is this thread's row of the `threads` evidence."""
    call = _outermost(_CUDA_CALL, function_names) or _outermost(_LIBRARY_CALL, function_names)
    code = _Code(code_at_pc or b"", code_before_pc or b"", machine)
    state, evidence = _state(call, function_names, code, proc_state or {})
    graph_frames = [name for name in function_names if _GRAPH_LAUNCH.search(name)]
    if graph_frames:
        evidence.append(f"{graph_frames[0]} is on its stack")
    system_call = proc_state.get("system_call") if proc_state and state == "sleeping" else None
    return HostActivity(call, state, system_call, bool(graph_frames), tuple(evidence))


def _outermost(pattern: re.Pattern[str], function_names: Sequence[str]) -> str | None:
    """The call that the program made. Inner frames of a stripped driver borrow the nearest exported name."""
    return next((found[1] for name in reversed(function_names) if (found := pattern.fullmatch(name))), None)


class _Code:
    def __init__(self, at_pc: bytes, before_pc: bytes, machine: str) -> None:
        ahead = instructions_from(at_pc, _PC, machine)
        self.instructions = instructions_before(before_pc, _PC, machine) + ahead
        self.known = bool(ahead)
        # The PC of an interrupted call is after the instruction or, when it is to be restarted, on it.
        opcode = _SYSTEM_CALL.get(machine)
        self.in_system_call = opcode is not None and (before_pc.endswith(opcode) or at_pc.startswith(opcode))

    def spin_sign(self) -> str | None:
        body = self._enclosing_loop()
        beside = [each for each in self.instructions if _PC in (each.address, each.address + each.size)]
        if hint := next((each for each in body + beside if each.mnemonic in _SPIN_HINTS), None):
            return f"its PC is {'in a loop with' if body else 'at'} the spin hint `{hint.mnemonic}`"
        if _only_polls(body):
            return "its PC is in a loop that only reads and compares one place in memory"
        return None

    def _enclosing_loop(self) -> list[HostInstruction]:
        starts = {each.address for each in self.instructions}
        for branch in self.instructions:
            if branch.address < _PC:
                continue
            jumps = branch.mnemonic in ("jmp", "b")
            if jumps or _CONDITIONAL_BRANCH.fullmatch(branch.mnemonic):
                target = re.search(r"(?:^|#)(0x[0-9a-f]+)$", branch.operands)
                if target and (start := int(target[1], 16)) <= _PC and start in starts:
                    return [each for each in self.instructions if start <= each.address <= branch.address]
            if jumps or branch.mnemonic == "ret":
                break
        return []


def _only_polls(body: list[HostInstruction]) -> bool:
    loaded: set[tuple[str, ...]] = set()
    addressing: set[tuple[str, ...]] = set()
    reads = False
    for each in body:
        destination, _, _ = each.operands.partition(",")
        _, bracket, address = each.operands.partition("[")
        if _LOAD.fullmatch(each.mnemonic):
            # A store, or a load that steps its own pointer, makes progress.
            if "[" in destination or address.endswith("!") or "], #" in address:
                return False
            loaded.update(_REGISTER.findall(destination))
        elif each.mnemonic not in {*_COMPARES, "jmp", "b"} and not _CONDITIONAL_BRANCH.fullmatch(each.mnemonic):
            return False
        if bracket and each.mnemonic != "nop":
            reads = True
            addressing.update(_REGISTER.findall(address.partition("]")[0]))
    return reads and not loaded & addressing


def _sign_of_polling(call: str | None, helper: str | None, busy: bool) -> str | None:
    waits = call is not None and _WAITING_CALL.search(call) is not None
    if helper and (waits or (busy and helper == "sched_yield")):
        return f"it calls {helper} instead of sleeping"
    return f"it stays busy inside {call}, which only waits" if busy and call and call.endswith("Synchronize") else None


def _state(call: str | None, names: Sequence[str], code: _Code, seen: dict[str, Any]) -> tuple[State, list[str]]:
    if seen.get("state") in ("T", "t"):
        return "stopped", ["it was already stopped before the attach"]
    cpu_percent = seen.get("cpu_percent") or 0
    # On a crowded machine a spinning thread gets little CPU, but it is always ready to run.
    busy = cpu_percent >= _BUSY_PERCENT or (seen.get("running_share") or 0) >= _BUSY_SHARE
    evidence = [f"it used {cpu_percent}% of a CPU before the attach"] if seen else []
    if code.in_system_call:
        evidence.append("its PC is at a system call")
    if not busy and seen.get("state") in ("S", "D"):
        if seen["state"] == "D":
            evidence.append("its sleep is uninterruptible")
        return "sleeping", evidence
    helper = found[0] if names and (found := _POLLING_HELPER.search(names[0])) else None
    if sign := code.spin_sign() or _sign_of_polling(call, helper, busy):
        return "spinning", [*evidence, sign]
    if code.in_system_call and not busy and not helper:
        return "sleeping", evidence
    if busy or (code.known and not code.in_system_call):
        return "running", evidence
    return "unknown", evidence
