"""Finds a flag that is cleared while some of its waiters may not yet have seen it raised."""

from collections.abc import Iterator
from dataclasses import replace

from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._sass.operands import special
from hangscope._sass.race import Race, is_left_to_the_last, sync_between
from hangscope._sass.spin import Poll, SpinLoop

# An address or a condition made from these may differ between waiters in ways that the code does not show.
_UNTOLD = x.LOAD | x.CARRIED | x.OPAQUE
# How many indices are tried, to see whether two CTAs or two warps come to one flag.
_CTAS_TRIED, _THREADS_TRIED = 16, 256
_WARP_SIZE = 32


def find_flag_races(kernel: Kernel, waits: list[SpinLoop]) -> Iterator[Race]:
    seen = set()
    for spin in waits:
        for poll in spin.polls:
            writes = _writes_to_flag(kernel, poll)
            raises = [write for write in writes if _still_pending(poll, write) is x.FALSE]
            for store in (write for write in writes if _always_holds(_still_pending(poll, write))):
                if store not in seen and _strands_a_waiter(kernel, spin, poll, store, raises):
                    seen.add(store)
                    yield Race(store, None, poll.access)


def _writes_to_flag(kernel: Kernel, poll: Poll) -> list[Access]:
    """None if the word is a lock, an mbarrier or each thread's own."""
    if poll.access.kind == "try-wait" or kernel.is_lock(poll) or poll.address.flags & x.THREAD:
        return []
    setters = (write for write in kernel.writes if write.kind == "store" or write.operation in ("EXCH", "AND"))
    return [write for write in setters if write.value and _is_same_word(kernel, poll, write)]


def _is_same_word(kernel: Kernel, poll: Poll, write: Access) -> bool:
    """The compiler may compute one address in two ways."""
    if write.address is poll.address:
        return True
    if not write.address or write.space != poll.access.space:
        return False
    polled = kernel.parts(poll.address)
    if not polled.bases or polled != kernel.parts(write.address):
        return False
    return not kernel.is_lock(replace(poll, address=write.address))


def _still_pending(poll: Poll, write: Access) -> Expr:
    """Whether the wait goes on once the write has been made."""
    assert write.value
    results = poll.access.results
    words = [x.make(half, write.value) for half in ("low", "high")]
    if write.operation == "AND":
        words = [x.make("and", old, mask) for old, mask in zip(results, words, strict=False)]
    return x.substitute(poll.pending, dict(zip(results, words, strict=False)))


def _always_holds(condition: Expr) -> bool:
    """A parameter, such as the launch's epoch, is taken to be above zero."""
    inner = x.negated(condition)
    test = inner or condition
    if test.op not in x.COMPARISONS or test.flags != x.PARAMETER or x.ZERO not in test.args:
        return condition is x.TRUE
    if test.op == "eq":
        return inner is not None
    return inner is None and test.args[0] is x.ZERO


def _strands_a_waiter(kernel: Kernel, spin: SpinLoop, poll: Poll, store: Access, raises: list[Access]) -> bool:
    if kernel.leads_to(poll.access.site, store.site):
        return _is_cleared_by_one_of_many(kernel, spin, poll, store)
    if any(kernel.leads_to(store.site, other.site, round_loops=True) for other in raises):
        return False  # a waiter that misses it gets another chance
    return any(_is_taken_back_at_once(kernel, other, store) for other in raises)


def _is_cleared_by_one_of_many(kernel: Kernel, spin: SpinLoop, poll: Poll, store: Access) -> bool:
    wait = poll.access.site
    if is_left_to_the_last(kernel, store, since=wait):
        return False
    choices = _choices_of_waiter(kernel, spin, poll)
    if _several_ctas_wait(kernel, poll, choices):
        return not sync_between(kernel, wait, store.site, spin) and not _is_acknowledged(kernel, spin, store)
    # A store that one thread is picked for shows that the CTA has more.
    picks_a_thread = any(condition.flags & x.THREAD for condition in kernel.conditions_for(store))
    if not picks_a_thread or spin.collective or _lies_between(kernel, wait, _barriers(kernel), store.site):
        return False
    return _several_warps_wait(choices) and not _is_acknowledged(kernel, spin, store)


def _is_taken_back_at_once(kernel: Kernel, raising: Access, store: Access) -> bool:
    """The thread that raised the flag clears it, and has waited for nobody in between."""
    syncs = [*_barriers(kernel), *(spin.polls[0].access.site for spin in kernel.spin_loops)]
    if not kernel.leads_to(raising.site, store.site) or _lies_between(kernel, raising.site, syncs, store.site):
        return False
    is_same_thread = set(kernel.conditions_for(raising)) == set(kernel.conditions_for(store))
    return is_same_thread and not is_left_to_the_last(kernel, store, since=raising.site)


def _barriers(kernel: Kernel) -> list[int]:
    return [site for site, found in enumerate(kernel.flow.instructions) if found.opcode in ("BAR", "UCGABAR_WAIT")]


def _lies_between(kernel: Kernel, first: int, sites: list[int], last: int) -> bool:
    return any(kernel.leads_to(first, site) and kernel.leads_to(site, last) for site in sites)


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
    texts = [found.operand_text for found in kernel.flow.root.instructions.values() if "CTAID" in found.operand_text]
    axes = [f"CTAID.{axis}" for axis in "XYZ" if any(f"CTAID.{axis}" in text for text in texts)]
    return any(_share_a_flag(special(axis), poll.address, choices) for axis in axes)


def _share_a_flag(axis: Expr, address: Expr, choices: list[Expr]) -> bool:
    indices = _chosen(axis, _CTAS_TRIED, [choice for choice in choices if axis in x.walk(choice)])
    if indices is None:  # such as blockIdx.x == gridDim.x - 1
        is_picked = axis in x.walk(address, *(choice for choice in choices if choice.op == "eq"))
        return not is_picked
    return len({x.substitute(address, {axis: x.constant(index)}) for index in indices}) < len(indices)


def _several_warps_wait(choices: list[Expr]) -> bool:
    narrowing = [choice for choice in choices if choice.flags & (x.THREAD | x.OPAQUE | x.COLLECTIVE)]
    threads = _chosen(special("TID.X"), _THREADS_TRIED, narrowing) or []
    return len({thread // _WARP_SIZE for thread in threads}) > 1


def _chosen(index: Expr, count: int, choices: list[Expr]) -> list[int] | None:
    """The values of the index, below `count`, for which all the choices hold. None if it does not decide them."""
    chosen = []
    for value in range(count):
        outcomes = {x.substitute(choice, {index: x.constant(value)}) for choice in choices}
        if not outcomes <= {x.TRUE, x.FALSE}:
            return None
        if x.FALSE not in outcomes:
            chosen.append(value)
    return chosen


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
