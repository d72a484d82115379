"""Finds a flag that is cleared after a wait on it, while other waiters may not yet have seen it raised."""

from collections.abc import Iterator

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._sass.operands import special
from hangscope._sass.race import Race, is_left_to_the_last, sync_between
from hangscope._sass.spin import Poll, SpinLoop

# An address or a condition made from these may differ between waiters in ways that the code does not show.
_UNTOLD = x.LOAD | x.CARRIED | x.OPAQUE


def find_flag_races(kernel: Kernel, waits: list[SpinLoop]) -> Iterator[Race]:
    seen = set()
    for spin in waits:
        for poll in spin.polls:
            for store in _clearing_stores(kernel, poll):
                if store not in seen and _strands_a_waiter(kernel, spin, poll, store):
                    seen.add(store)
                    yield Race(store, None, poll.access)


def _clearing_stores(kernel: Kernel, poll: Poll) -> Iterator[Access]:
    """The stores after the wait that would start it again."""
    read = poll.access
    if read.kind == "try-wait" or kernel.is_lock(poll) or poll.address.flags & x.THREAD:
        return
    for write in kernel.writes:
        if write.address is poll.address and write.value and (write.kind == "store" or write.operation == "EXCH"):
            halves = (x.make(half, write.value) for half in ("low", "high"))
            waits_again = x.substitute(poll.pending, dict(zip(read.results, halves, strict=False)))
            if _always_holds(waits_again) and kernel.leads_to(read.site, write.site):
                yield write


def _always_holds(condition: Expr) -> bool:
    """A parameter, such as the launch's epoch, is taken to be above zero."""
    inner = x.negated(condition)
    test = inner or condition
    if test.op not in x.COMPARISONS or test.flags != x.PARAMETER or x.ZERO not in test.args:
        return condition is x.TRUE
    if test.op == "eq":
        return inner is not None
    return inner is None and test.args[0] is x.ZERO


def _strands_a_waiter(kernel: Kernel, spin: SpinLoop, poll: Poll, store: Access) -> bool:
    wait = poll.access.site
    if is_left_to_the_last(kernel, store, since=wait):
        return False
    choices = _choices_of_waiter(kernel, spin, poll)
    if _several_ctas_wait(kernel, poll, choices):
        return not sync_between(kernel, wait, store.site, spin) and not _is_acknowledged(kernel, spin, store)
    is_one_warp = any(choice.flags & (x.THREAD | x.OPAQUE | x.COLLECTIVE) for choice in choices)
    barriers = (site for site, found in enumerate(kernel.flow.instructions) if found.opcode == "BAR")
    is_synced = any(kernel.leads_to(wait, site) and kernel.leads_to(site, store.site) for site in barriers)
    # A store that one thread is picked for shows that the CTA has more.
    picks_a_thread = any(condition.flags & x.THREAD for condition in kernel.conditions_for(store))
    return picks_a_thread and not (is_one_warp or spin.collective or is_synced)


def _choices_of_waiter(kernel: Kernel, spin: SpinLoop, poll: Poll) -> list[Expr]:
    """The conditions under which a thread comes to the wait, other than those on the polled word."""
    header = spin.loop.header
    entries = kernel.program.edges(header.dominator) if header.dominator else []
    reads = (access for access in kernel.program.accesses if access.address is poll.address)
    polled = dict.fromkeys(result for read in reads for result in read.results)
    conditions = [*kernel.conditions_for(poll.access), *(test for target, test in entries if target is header)]
    parts = (part for condition in conditions for part in _conjuncts(condition))
    return [part for part in parts if polled.keys().isdisjoint(x.walk(part))]


def _conjuncts(condition: Expr) -> list[Expr]:
    inner = x.negated(condition)
    if inner and inner.op == "or":
        return [part for argument in inner.args for part in _conjuncts(x.negate(argument))]
    if condition.op == "and" and condition.boolean:
        return [part for argument in condition.args for part in _conjuncts(argument)]
    return [condition]


def _several_ctas_wait(kernel: Kernel, poll: Poll, choices: list[Expr]) -> bool:
    """The kernel tells CTAs apart along an axis on which neither the address nor the choice of waiter picks one."""
    if poll.access.space != "global" or poll.address.flags & _UNTOLD or any(c.flags & _UNTOLD for c in choices):
        return False
    picking = set(x.walk(poll.address, *(choice for choice in choices if choice.op == "eq")))
    texts = [found.operand_text for found in kernel.flow.root.instructions.values() if "CTAID" in found.operand_text]
    axes = (f"CTAID.{axis}" for axis in "XYZ")
    return any(special(axis) not in picking and any(axis in text for text in texts) for axis in axes)


def _is_acknowledged(kernel: Kernel, spin: SpinLoop, store: Access) -> bool:
    """Another wait comes between, which may be for the other waiters to say that they have passed."""
    wait = spin.polls[0].access.site
    others = (other.polls[0] for other in kernel.spin_loops if other is not spin)
    return any(
        poll.address is not store.address
        and kernel.leads_to(wait, poll.access.site)
        and kernel.leads_to(poll.access.site, store.site)
        for poll in others
    )
