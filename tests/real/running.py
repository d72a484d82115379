"""Runs a machine until it hangs, sees what it polls, and writes its core."""

from stage.core_writer import CoreWriter

import real.instructions  # noqa: F401


def write_core(machine, path, skip=()):
    """`skip` names the kinds of section to leave out, as the driver's flags would: global, shared, local or param."""

    class Writer(CoreWriter):
        def memory(self, kind, *arguments, **options):
            if kind not in (*skip, "elfimg"):  # hangscope never reads the second copy of a module
                super().memory(kind, *arguments, **options)

    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(f"{path.name}.nvcudmp").write_bytes(Writer(machine, has_memory=True).write())


def assert_no_fault(machine):
    faults = [warp.module.code[warp.error_pc] for cta in machine.ctas for warp in cta.warps if warp.exception]
    assert not faults, f"the kernel faulted at {faults[0]}"


def run_until_hung(machine):
    assert machine.run(), "the kernel never came to rest"
    assert machine.ctas, "the kernel ran to its end"
    assert_no_fault(machine)


def run_together(machines):
    """Until none of them can move."""
    progress = None
    while progress != (progress := sum(machine.progress for machine in machines)):
        for machine in machines:
            machine.run()
            assert_no_fault(machine)


def polled_places(machine, cta):
    """The (space, address) pairs that a hung CTA goes on reading, which is what it waits for."""
    for warp in cta.warps:
        warp.reads.clear()
    progress = machine.progress
    machine.run()
    assert machine.progress == progress, "the kernel moved again"
    return {place for warp in cta.warps for place in warp.reads}
