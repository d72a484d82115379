"""Checks the premises that every cause shares."""

from functools import lru_cache

from hangscope._diagnose.causes.evidence import Root
from hangscope._diagnose.certainty import lacking, strongest
from hangscope._diagnose.policy import Premise, policy_of
from hangscope._diagnose.threads.endless import moves_by_itself, stays_whatever_moves
from hangscope._diagnose.threads.party import State
from hangscope._diagnose.waits.word import Word, parties_of
from hangscope._sass.access import Access
from hangscope._sass.kernel import Kernel

_AFTER_AN_ACQUIRE = 4  # instructions, within which the cache is emptied


def lacks_of(root: Root) -> frozenset[Premise]:
    own = strongest(verdict.lacks for verdict in root.verdicts)
    if policy_of(root.rule.cause).is_recorded:
        return own
    graph = root.graph
    neighbours = graph.on_device(root.launch.grid.device)
    is_at_rest = not any(party in graph.free for roster in neighbours for party in roster.parties)
    waiting = [graph.waiting[party] for party in root.parties if party in graph.waiting]
    shared = {
        Premise.NOBODY_WORKING: is_at_rest and all(roster.launch.complete for roster in neighbours),
        Premise.WAIT_CONFIRMED: all(found.is_confirmed for found in waiting),
        Premise.WORD_AT_REST: all(found.is_undisturbed for found in waiting),
    }
    of_words = strongest(_lacks_of_word(stuck.word) for stuck in root.words) if root.words else frozenset()
    return own | lacking(shared) | of_words


def _lacks_of_word(word: Word) -> frozenset[Premise]:
    return lacking(
        {
            Premise.VALUE_IN_MEMORY: word.reading.observed_from == "memory",
            Premise.NO_TIMEOUT: not _may_time_out(word),
            Premise.WORD_AT_REST: not _is_written_while_waiting(word),
            Premise.NO_OUTSIDE_WRITER: not _may_be_written_from_outside(word),
        }
    )


def _may_time_out(word: Word) -> bool:
    spin = word.first.spin
    if spin.bound or not spin.polls or not moves_by_itself(word.kernel, spin.loop):
        return bool(spin.bound)
    reads = (twin for poll in (*spin.polls, *spin.abort_checks) for twin in poll.twins)
    polled = frozenset(result for read in reads if read.address is word.poll.address for result in read.results)
    return not stays_whatever_moves(word.first.lane, spin.loop, polled)


def _is_written_while_waiting(word: Word) -> bool:
    """A thread stores the awaited value inside a loop in which it waits itself, as one that backs off does."""
    stores = ((writing, chosen) for writing, chosen in word.rescuers if writing.access.kind == "store")
    return any(
        party.loop and writing.kernel.flow.block_of[writing.access.site] in party.loop.body
        for writing, chosen in stores
        for party in parties_of(writing, chosen)
        if party.state is State.SPIN
    )


def _may_be_written_from_outside(word: Word) -> bool:
    """`volatile` has system scope too, and says nothing: an atomic, an acquire or a fence with that scope does."""
    if word.first.space.kind != "global":
        return False
    ranges, address = word.roster.launch.snapshot.host_visible, word.address
    if address is not None and any(0 <= address - start < size for start, size in ranges):
        return True
    writings = (*word.writers.writings, *word.gate_writers.writings)
    if any(writing.access.kind == "atomic" and writing.access.system_scope for writing in writings):
        return True
    return _has_system_fence(word.kernel) or any(_orders_with_the_system(word.kernel, at) for at in word.poll.twins)


@lru_cache(maxsize=64)
def _has_system_fence(kernel: Kernel) -> bool:
    return any(found.opcode == "MEMBAR" and "SYS" in found.modifiers for found in kernel.flow.instructions)


def _orders_with_the_system(kernel: Kernel, read: Access) -> bool:
    following = kernel.flow.instructions[read.site + 1 : read.site + 1 + _AFTER_AN_ACQUIRE]
    opcodes = [found.opcode for found in following]
    is_acquire = "CCTL" in opcodes and "MEMBAR" not in opcodes  # a fence empties the cache as well
    return read.system_scope and (read.kind == "atomic" or is_acquire)
