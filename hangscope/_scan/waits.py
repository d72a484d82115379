"""The waits that a scan lists: the matcher's spin loops, less the reads that only look like polls."""

from dataclasses import replace

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.awaited import Awaited
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import Poll, SpinLoop


def listed_waits(kernel: Kernel) -> list[SpinLoop]:
    spins = [spin for spin in kernel.spin_loops if not spin.is_counted]
    tidied = (_with_aborts_set_apart(kernel, replace(spin, polls=_true_polls(spin, spins))) for spin in spins)
    return [spin for spin in tidied if spin.polls]


def _true_polls(spin: SpinLoop, spins: list[SpinLoop]) -> list[Poll]:
    inner_polls = (poll for inner in spins if inner.loop.body < spin.loop.body for poll in inner.polls)
    if any(poll.access.kind == "try-wait" for poll in inner_polls):
        # A turn that passes an mbarrier reads what came with that phase, as a tile scheduler does.
        return [poll for poll in spin.polls if poll.access.kind == "try-wait"]
    # A plain load that gives a strong one its address fetches a pointer, such as that to an abort flag.
    addresses = [poll.address for poll in spin.polls + spin.abort_checks if poll.access.strong]
    return [poll for poll in spin.polls if poll.access.strong or poll.access.results[0] not in x.walk(*addresses)]


def _with_aborts_set_apart(kernel: Kernel, spin: SpinLoop) -> SpinLoop:
    """A flag that is read only every so many turns is not the awaited word, if the loop reads any other."""
    rare = [poll for poll in spin.polls if poll.awaited.is_flag and _is_read_now_and_then(kernel, spin, poll)]
    if spin.polls and not rare:
        return spin
    aborts = [*spin.abort_checks, *rare]
    polls = [poll for poll in spin.polls if poll not in rare]
    if aborts and not polls:
        polls = [_untraced(read) for read in _other_reads(kernel, spin, aborts)[:1]]
    return replace(spin, polls=polls, abort_checks=aborts) if polls else spin


def _is_read_now_and_then(kernel: Kernel, spin: SpinLoop, poll: Poll) -> bool:
    for node in x.walk(poll.executes, into=lambda node: node.op != "load"):
        if node.op == "clock":
            return True
        if node.op == "carried" and kernel.program.header_of(node) is spin.loop.header:
            steps = (x.linear_form(arm) for arm in x.arms(kernel.program.next_value(node, spin.loop)))
            if any(terms == {node: 1} and step for terms, step in steps):
                return True
    return False


def _other_reads(kernel: Kernel, spin: SpinLoop, aborts: list[Poll]) -> list[Access]:
    flags = {poll.address for poll in aborts}
    return [
        access
        for access in kernel.program.accesses
        if access.kind == "load" and access.strong and access.address and access.address not in flags
        if kernel.flow.block_of[access.site].loop is spin.loop
    ]


def _untraced(read: Access) -> Poll:
    """A poll whose way to the loop's exit the matcher could not follow."""
    assert read.address
    pending = x.atom("opaque", (read.site, "deep"), x.OPAQUE, boolean=True)
    return Poll(read, read.address, pending, read.guard, Awaited(), False, [read])
