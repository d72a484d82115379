"""Where a rank's host stands: which of its threads matters, whether it waits for others, and the user's own line."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from hangscope._read.job.facts import Frame, Stack

Activity = Literal["collective", "transfer", "device", "host"]

_PLUMBING = frozenset({*sys.stdlib_module_names, "torch", "numpy", "triton", "ray", "setproctitle", "uvloop"})
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/|.*/lib(?:64)?/python\d[\d.t]*/")
_COMMUNICATION_FILE = re.compile(
    r"(?:^|/)(?:distributed_c10d\.py|_functional_collectives\.py|torch/distributed/rendezvous\.py|deepspeed/comm/"
    r"|horovod/|mpi4py/|pynccl\w*\.py|cupyx/distributed/|ray/util/collective/)"
)
_COMMUNICATION_CALL = re.compile(
    r"all_?(?:reduce|gather|to_?all)|reduce|broadcast|gather|scatter|barrier|send|recv|wait|synchronize|coalesc"
    r"|process_group|new_(?:sub)?group|split_group|rendezvous",
    re.IGNORECASE,
)
_TRANSFER_CALL = re.compile(r"send|recv", re.IGNORECASE)
# These wait in C++ for the GPU or for a collective, which a Python stack does not show.
_DEVICE_FILE = re.compile(
    r"(?:^|/)torch/(?:autograd/(?:graph|__init__)\.py|nn/parallel/distributed\.py|distributed/(?!checkpoint|elastic))"
)
_NATIVE_COMMUNICATION = re.compile(
    r"^(?:c10d::.*::(?:wait|synchronize)\w*|c10d::ProcessGroup\w*::\w+|gloo::\w+|p?nccl[A-Z]\w+|P?MPI_[A-Z]\w+)"
)
_NATIVE_DEVICE = re.compile(r"^cu(?:da)?(?:\w+Synchronize|Memcpy\w*|Free\w*|MemFree\w*|LaunchKernel\w*)")
_NATIVE_START = re.compile(r"main|_start|__libc_start_\w+|Py_(?:Bytes|Run)Main")
_NATIVE_NOISE = re.compile(r"\?\?|_|Py|std::|c10|at::|torch::|gloo::|pybind11|p?nccl|cu(?:da)?[A-Z]|pthread_|clone")
_SYSTEM_FILE = re.compile(r"\.so(?:\.[\d.]+)?$|^/usr/(?:include|src)/|sysdeps/|nptl/|(?:Python|Objects|Modules)/\w+\.c")


@dataclass(frozen=True)
class Place:
    activity: Activity
    operation: str | None  # the call in which it waits
    own: tuple[Frame, ...]  # the user's frames, innermost first
    inside: Frame | None  # the library function that the user's line called

    @property
    def key(self) -> tuple[object, ...]:
        return self.operation, *map(frame_key, self.own)


def frame_key(frame: Frame) -> tuple[object, ...]:
    """Tools differ in how much of a function's name and of its path they give."""
    return frame.function.rpartition(".")[2], (frame.file or "").rpartition("/")[2], frame.line


def stands_in_caller(place: Place | None, waiter: Place | None, depth: int = 1) -> bool:
    """Whether it is directly in a function from which the waiter made its call, at least `depth` frames out."""
    if not (place and place.own and waiter) or place.inside:
        return False
    return frame_key(place.own[0])[:2] in {frame_key(frame)[:2] for frame in waiter.own[depth:]}


def place_of(stacks: Sequence[Stack]) -> Place | None:
    python = [stack for stack in stacks if not stack.is_native]
    native = [stack for stack in stacks if stack.is_native]
    beneath = _native_place(max(native, key=_is_native_main).frames) if native else None
    if not python:
        return beneath
    place = python_place(_working_frames(python))
    if place.activity == "host" and beneath and beneath.activity != "host":  # such as `loss.item()` or `work.wait()`
        return Place(beneath.activity, beneath.operation, place.own, place.inside or beneath.inside)
    return place


def _working_frames(stacks: list[Stack]) -> tuple[Frame, ...]:
    """The main thread's, unless it only waits for another that communicates, as in a backward pass."""
    main = max(stacks, key=_likeness_to_main)
    if python_place(main.frames).activity in ("collective", "transfer") or not _delegates(main.frames[0]):
        return main.frames
    working = (each for each in stacks if python_place(each.frames).activity in ("collective", "transfer"))
    hook = (
        each for each in stacks if each is not main and "torch/autograd/function.py" in (each.frames[-1].file or "")
    )
    other = next(working, None) or next(hook, None)
    return other.frames + main.frames if other else main.frames


def _likeness_to_main(stack: Stack) -> tuple[bool, bool, int]:
    outermost = stack.frames[-1]
    is_started = (outermost.file or "").endswith(("threading.py", "torch/autograd/function.py"))
    return stack.name == "MainThread" or outermost.function == "<module>", not is_started, len(stack.frames)


def _delegates(innermost: Frame) -> bool:
    return bool(re.search(r"torch/autograd/|(?:^|/)(?:threading|selectors)\.py$|asyncio/", innermost.file or ""))


@lru_cache(maxsize=4096)
def python_place(frames: tuple[Frame, ...]) -> Place:
    own = _own_frames(frames)
    called = frames[: frames.index(own[0])] if own else frames
    inside = called[0] if called else None
    calls = [
        frame
        for frame in frames
        if _COMMUNICATION_FILE.search(frame.file or "") and _COMMUNICATION_CALL.search(frame.function)
    ]
    if calls:
        operation = calls[-1].function.rpartition(".")[2]
        return Place("transfer" if _TRANSFER_CALL.search(operation) else "collective", operation, tuple(own), calls[-1])
    if (native := _native_place(frames)).activity != "host":  # py-spy --native mixes both kinds
        return Place(native.activity, native.operation, tuple(own), native.inside)
    file, function = frames[0].file or "", frames[0].function.rpartition(".")[2]
    if _DEVICE_FILE.search(file) or (function == "synchronize" and "torch/" in file):
        return Place("device", "backward" if "autograd" in file else function, tuple(own), inside)
    return Place("host", None, tuple(own), inside)


def _own_frames(frames: tuple[Frame, ...]) -> list[Frame]:
    own = [frame for frame in frames if not _is_library(frame.file or "")]
    # A server such as vLLM is installed whole, and its lines are then the nearest thing to the user's.
    return own if len(own) > 1 else [frame for frame in frames if not _is_plumbing(frame.file or "")]


def _is_library(file: str) -> bool:
    return _INSTALLED.match(file) is not None or _is_plumbing(file)


def _is_plumbing(file: str) -> bool:
    """py-spy's text gives paths from the package on."""
    package = _INSTALLED.sub("", file).partition("/")[0].removesuffix(".py")
    return package in _PLUMBING or file.startswith(("<frozen", "<string>")) or _SYSTEM_FILE.search(file) is not None


def _is_native_main(stack: Stack) -> bool:
    return any(_NATIVE_START.fullmatch(frame.function) for frame in stack.frames)


@lru_cache(maxsize=4096)
def _native_place(frames: tuple[Frame, ...]) -> Place:
    named = [frame for frame in frames if not _NATIVE_NOISE.match(frame.function)]
    own = tuple(frame for frame in named if not _SYSTEM_FILE.search(frame.file or "")) or tuple(named)
    for frame in reversed(frames):
        if found := _NATIVE_COMMUNICATION.match(frame.function):
            return Place("transfer" if _TRANSFER_CALL.search(found[0]) else "collective", found[0], own, frame)
        if found := _NATIVE_DEVICE.match(frame.function):
            return Place("device", found[0], own, frame)
    called = frames[: frames.index(own[0])] if own else frames[:1]
    return Place("host", None, own, called[-1] if called else None)
