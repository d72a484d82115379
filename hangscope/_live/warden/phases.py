"""The attach as a state machine, driven by what cuda-gdb prints, and what is safe to do in each state."""

import re
from enum import Enum


class Phase(Enum):
    STARTING = "starting"  # the target is untouched
    SEIZING = "seizing"  # ptrace stops its threads, and symbols load; nothing has run in it
    CALLING = "calling"  # one of its threads runs a function for cuda-gdb, and only cuda-gdb can return from that
    RUNNING = "running"  # it runs with breakpoints in its code, while the driver attaches or cleans up
    REFUSED = "refused"  # the driver said "not now"; it runs until a signal stops it for the next try
    HELD = "held"  # it is stopped, and cuda-gdb is between two steps
    GAVE_UP = "gave-up"  # cuda-gdb 13 has waited 5 s for the driver, and reads no command unless that still answers
    READY = "ready"  # cuda-gdb takes commands, and the target is stopped unless ptrace was refused
    REPLACED = "replaced"  # it has called exec, which leaves no driver to detach from
    DETACHED = "detached"

    @property
    def may_end_debugger(self) -> bool:
        """A thread that is left in a call returns to an address that crashes it."""
        return self is not Phase.CALLING


# `set debug infcall on` prints the bounds of each call.
_CALL = r'&"\[infcall\] call_function_by_hand_dummy: '
_TRANSITIONS = (
    (r'~"Attaching to ', Phase.SEIZING),
    (_CALL + "enter", Phase.CALLING),
    (_CALL + "exit", Phase.HELD),
    (r'\*running,thread-id="all"', Phase.RUNNING),
    (r"\*stopped", Phase.HELD),
    (r'&"warning: May not interrupt or stop', Phase.REFUSED),
    (r'&"warning: Failed to attach in time', Phase.GAVE_UP),
    (r'~"process \d+ is executing new program', Phase.REPLACED),
    (r'~"\[Inferior \d+ \(process \d+\) detached', Phase.DETACHED),
)
_EVENT = re.compile("|".join(f"({pattern})" for pattern, _ in _TRANSITIONS).encode())


def next_phase(phase: Phase, line: bytes) -> Phase:
    found = _EVENT.match(line)
    if not found or not found.lastindex or phase is Phase.REPLACED:
        return phase
    announced = _TRANSITIONS[found.lastindex - 1][1]
    if not line.startswith(b"*"):
        return announced
    # These two records also come in the midst of a step, as for each signal that is passed on.
    if phase in (Phase.CALLING, Phase.REFUSED, Phase.GAVE_UP, Phase.DETACHED):
        return phase
    return announced
