"""Hands each grid's findings to the decoder of the library that its kernel comes from."""

from dataclasses import replace

from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.libraries.nccl_names import operation_of
from hangscope._snapshot.model import Snapshot


def decode_libraries(snapshot: Snapshot, diagnosis: Diagnosis) -> Diagnosis:
    findings = diagnosis.findings
    for grid, kernel in enumerate(diagnosis.kernels):
        own = [finding for finding in findings if finding.grid == grid]
        if own and operation_of(kernel.kernel):
            from hangscope._diagnose.libraries import nccl  # its layouts take time to build

            before = findings[: findings.index(own[0])]
            after = [finding for finding in findings[len(before) :] if finding.grid != grid]
            findings = [*before, *nccl.restate(snapshot, kernel, own), *after]
    return replace(diagnosis, findings=findings)
