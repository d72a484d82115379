"""Starts nvdisasm as soon as a kernel is known, so that it works while the rest of the capture is read."""

from collections.abc import Iterable
from concurrent.futures import Future
from threading import Thread

from hangscope._sass.cubin import CodeSection, Cubin
from hangscope._sass.nvdisasm import disassemble_cached

# nvdisasm takes as long to start as to print this much, so a small module is printed whole.
_SMALL_MODULE_BYTES = 200_000
_MOST_WAITING = 4
_started: dict[str, Future[str]] = {}


def worth_printing(cubin: Cubin, sections: Iterable[CodeSection]) -> list[CodeSection]:
    """These sections and all that they call, in the image's order."""
    wanted = set(sections)
    if wanted and sum(section.size for section in cubin.every_section) <= _SMALL_MODULE_BYTES:
        return cubin.every_section
    pending = list(wanted)
    while pending:
        fresh = set(cubin.referred_to_by(pending.pop())) - wanted
        wanted |= fresh
        pending += fresh
    return [section for section in cubin.every_section if section in wanted]


def prefetch(cubin: Cubin, kernel: CodeSection) -> None:
    sections = worth_printing(cubin, [kernel])
    key = cubin.fingerprint(sections)
    if key in _started or len(_started) >= _MOST_WAITING:
        return
    future = _started[key] = Future()

    def work() -> None:
        try:
            future.set_result(disassemble_cached(cubin, sections))
        except Exception as error:
            future.set_exception(error)

    Thread(target=work).start()


def disassembly(cubin: Cubin, sections: list[CodeSection]) -> str:
    future = _started.pop(cubin.fingerprint(sections), None)
    return future.result() if future else disassemble_cached(cubin, sections)
