"""Diagnoses a GPU state once, however many ranks' snapshots hold it."""

import gc
import hashlib
import logging
import pickle
from collections import OrderedDict
from copy import copy
from dataclasses import dataclass, replace

from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.layout import bare_diagnosis
from hangscope._diagnose.progress import Sample
from hangscope._snapshot.model import Snapshot

_MOST_KEPT = 64
_LARGE_CODE_BYTES = 64 * 2**20


@dataclass
class _Result:
    diagnosis: Diagnosis
    sample: Sample
    traces: Snapshot  # only what diagnosing leaves on a snapshot


class Diagnoser:
    def __init__(self) -> None:
        self._results: OrderedDict[bytes, _Result] = OrderedDict()
        self._is_first = True

    def examine(self, snapshot: Snapshot) -> tuple[Diagnosis, Sample]:
        """Each caller gets findings of its own to mark."""
        if not self._is_first:
            # The last analysis has cycles and holds its snapshot. Left until it counts as old, it would pile up.
            gc.collect(1)
        if self._is_first or not _is_worth_a_digest(snapshot):  # one capture has nothing to share
            self._is_first = False
            diagnosis = diagnose_or_warn(snapshot)
            return diagnosis, Sample(snapshot, diagnosis)
        key = _digest(snapshot)
        result = self._results.pop(key, None) or _examine(snapshot)
        self._results[key] = result
        if len(self._results) > _MOST_KEPT:
            self._results.popitem(last=False)
        snapshot.absent_memory |= result.traces.absent_memory
        snapshot.absent_registers |= result.traces.absent_registers
        snapshot.used_registers |= result.traces.used_registers
        for warning in result.traces.warnings:
            snapshot.warn(warning)
        sample = copy(result.sample)
        sample.captured_at = snapshot.captured_at
        return replace(result.diagnosis, findings=list(map(copy, result.diagnosis.findings))), sample


def _is_worth_a_digest(snapshot: Snapshot) -> bool:
    """A core is not all in memory, and a module as large as NCCL's takes about as long to digest as to diagnose."""
    return not snapshot.source and sum(len(module.image or b"") for module in snapshot.modules) < _LARGE_CODE_BYTES


def _examine(snapshot: Snapshot) -> _Result:
    earlier = len(snapshot.warnings)
    diagnosis = diagnose_or_warn(snapshot)
    sample = Sample(snapshot, diagnosis)
    traces = Snapshot(snapshot.origin, warnings=snapshot.warnings[earlier:], used_registers=snapshot.used_registers)
    traces.absent_memory, traces.absent_registers = snapshot.absent_memory, snapshot.absent_registers
    return _Result(diagnosis, sample, traces)


def _digest(snapshot: Snapshot) -> bytes:
    """Of everything but who was captured and when, and what was gathered on the host."""
    state = replace(
        snapshot, pid=None, captured_at=None, paused_seconds=None, evidence={}, host_threads=[], mi_log="", modules=[]
    )
    code = [(module.listings, module.target, len(module.image or b"")) for module in snapshot.modules]
    digest = hashlib.sha256(pickle.dumps((state, code)))
    for module in snapshot.modules:
        digest.update(module.image or b"")
    return digest.digest()


def diagnose_or_warn(snapshot: Snapshot) -> Diagnosis:
    try:
        return diagnose(snapshot)
    except Exception as error:  # whatever went wrong, the capture is still worth showing
        logging.getLogger(__name__).info("the analysis failed", exc_info=True)
        snapshot.warn(f"The analysis failed ({type(error).__name__}: {error}). The capture itself is intact.")
        return bare_diagnosis(snapshot)
