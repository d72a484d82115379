"""Cuts a snapshot down to the registers, words and functions that its diagnosis reads."""

import hashlib
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.launch import Launch, library_of
from hangscope._diagnose.progress import Sample
from hangscope._diagnose.threads.locator import Locator
from hangscope._report.document import diagnose_or_warn
from hangscope._sass.library import Library
from hangscope._snapshot.model import Registers, Snapshot, Thread
from hangscope._snapshot.module import Listing, Module

# Two captures tell slow from hung by a working thread's registers. A digest of them does that as well.
DIGEST = "DIGEST"
_MOST_TRIALS = 24


def trim(original: Snapshot, removed: Counter[str]) -> Snapshot:
    seen, located, sampled = (_recorder(original) for _ in range(3))
    diagnosis = diagnose_or_warn(seen)
    Sample(sampled, diagnosis)
    modules = _needed_code(located)

    def cut(registers: set[tuple[Thread, str]]) -> Snapshot:
        kept = {thread: {DIGEST: _digest(values)} for thread, values in sampled.lane_registers.items()}
        for thread, name in sorted(registers):
            kept.setdefault(thread, {})[name] = seen.lane_registers[thread][name]
        return replace(
            _recorder(seen),
            source=None,
            modules=modules,
            grids=[replace(grid, source_lines=[]) for grid in original.grids],
            lane_registers=kept,
            memory=seen.memory,
            call_stacks=seen.call_stacks,
        )

    def agrees(registers: set[tuple[Thread, str]]) -> bool:
        return _verdict(diagnose_or_warn(cut(registers))) == _verdict(diagnosis)

    # To tell which call a thread is in, registers are tried that may hold anything. Most decide nothing.
    used, tried = seen.used_registers, located.used_registers
    if tried and agrees(used - tried):
        used, tried = used - tried, set()
    for name in sorted({name for _, name in tried})[:_MOST_TRIALS]:
        fewer = used - {pair for pair in tried if pair[1] == name}
        used = fewer if agrees(fewer) else used
    trimmed = cut(used)
    if not agrees(used):
        trimmed.warn("This cut-down snapshot does not give the findings of the capture that it was cut from.")
        removed["changed-findings"] += 1
    removed["image"] += sum(bool(module.image) for module in original.modules)
    removed["mi-log"] += bool(original.mi_log)
    return trimmed


def _recorder(original: Snapshot) -> Snapshot:
    """Holds no register and no memory until it is asked for them."""
    return replace(
        original,
        source=original,
        warnings=list(original.warnings),
        mi_log="",
        lane_registers={},
        call_stacks={},
        memory={},
        used_registers=set(),
        absent_registers=set(),
        absent_memory=set(),
    )


def _digest(registers: Registers) -> int:
    if DIGEST in registers:  # a bundle of a bundle
        return registers[DIGEST]
    return int.from_bytes(hashlib.sha256(repr(sorted(registers.items())).encode()).digest()[:4], "little")


def _verdict(diagnosis: Diagnosis) -> object:
    """Without the source lines, which a bundle drops."""
    return [
        (
            found.signature,
            found.certainty,
            found.ctas,
            found.waits,
            found.counters,
            len(found.suspect_stores),
            found.nccl,
        )
        for found in diagnosis.findings
    ], [[(layout.state, layout.ctas) for layout in kernel.layouts] for kernel in diagnosis.kernels]


def code_of(snapshot: Snapshot) -> list[Module]:
    """Each module as the text of the functions that its kernels can run."""
    return _needed_code(_recorder(snapshot))


def _needed_code(snapshot: Snapshot) -> list[Module]:
    libraries: dict[int, Library] = {}
    needed: dict[int | None, set[str]] = {}
    for number, grid in enumerate(snapshot.grids):
        with suppress(Exception):  # code that the analysis fails on must not cost the rest of the bundle
            launch = Launch(snapshot, number, libraries)
            needed.setdefault(grid.module, set()).update(_functions_of(launch))
            locator = Locator(launch)
            for cta in grid.ctas:
                locator.parties(cta)
    modules = []
    for number, module in enumerate(snapshot.modules):
        # A log holds only what someone chose to list, and its loops are reported even with no thread in them.
        library = libraries.get(number, Library()) if module.image else library_of(module)
        listings = [
            Listing(name, function.address or 0, function.as_text(with_source=False))
            for name, function in sorted(library.functions.items())
            if not module.image or name in needed.get(number, ())
        ]
        modules.append(Module(None, listings, module.target))
    return modules


def _functions_of(launch: Launch) -> set[str]:
    pcs = {pc for cta in launch.grid.ctas for group in cta.groups for pc in (group.pc, group.error_pc) if pc}
    kernels = {launch.kernel, *(launch.sites_at(pc)[0] for pc in pcs)}
    return {instruction.function for kernel in kernels if kernel for instruction in kernel.flow.instructions}
