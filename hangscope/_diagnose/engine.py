"""The diagnosis of one snapshot."""

from collections.abc import Iterator
from typing import Any

from hangscope._diagnose.explain import findings_for
from hangscope._diagnose.findings import Diagnosis
from hangscope._diagnose.launch import library_of
from hangscope._diagnose.layout import kernel_state
from hangscope._diagnose.roots import find_roots
from hangscope._diagnose.waitfor import WaitFor
from hangscope._sass import expression as x
from hangscope._sass.describe import describe, describe_address
from hangscope._snapshot.model import Snapshot


def diagnose(snapshot: Snapshot) -> Diagnosis:
    graph = WaitFor(snapshot)
    findings = [finding for root in find_roots(graph.stuck) for finding in findings_for(root, graph.writers)]
    findings.sort(key=lambda finding: finding.victim)
    return Diagnosis(
        findings, [kernel_state(roster) for roster in graph.rosters], list(_loops_without_threads(snapshot))
    )


def _loops_without_threads(snapshot: Snapshot) -> Iterator[dict[str, Any]]:
    """A pasted log can show a loop and not who is in it."""
    placed = {grid.module for grid in snapshot.grids if any(cta.groups for cta in grid.ctas)}
    for module in (
        module for number, module in enumerate(snapshot.modules) if number not in placed and module.listings
    ):
        library = library_of(module)
        for function in library.functions.values():
            kernel = library.kernel(function)
            for spin in (spin for spin in kernel.spin_loops if not spin.is_counted):
                for poll in spin.polls:
                    raised = [
                        write.site for write in kernel.writes if write.increments and write.address is poll.address
                    ]
                    sites = sorted({*raised, *(site for block in spin.loop.body for site in block.sites)})[:32]
                    yield {
                        "kernel": function.name,
                        "offset": kernel.instruction(poll.access.site).offset,
                        "address": describe_address(kernel.program, poll.address),
                        "until": describe(
                            kernel.program, x.negate(poll.pending), dict.fromkeys(poll.access.results, "value")
                        ),
                        "after_own_increment": any(kernel.leads_to(site, poll.access.site) for site in raised),
                        "code": [
                            {"offset": found.offset, "instruction": found.text}
                            for found in map(kernel.instruction, sites)
                        ],
                    }
