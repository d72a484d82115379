"""Names the peers in a wait where a few threads of a CTA each poll one peer's flag."""

from dataclasses import dataclass

import numpy as np

from hangscope._diagnose.waits.word import Word
from hangscope._sass import expression as x
from hangscope._sass.expression import Expr
from hangscope._snapshot.model import WARP_SIZE

_MOST_PEERS = 72  # an NVLink domain; more words than these are data, as in a Lamport buffer


@dataclass(frozen=True)
class PeerFlag:
    """What one thread finds in the flag that it polls."""

    thread: int
    value: int | None
    peer: int  # the flag's place in its array, or its pointer's in a table
    is_awaited: bool


def peer_flags(stuck: list[Word]) -> list[PeerFlag]:
    """In the CTA of the first word."""
    word = stuck[0]
    threads = _pollers(word) if _may_be_peer_flag(word) else []
    peers = _peer_numbers(word, threads) if threads else None
    if not peers:
        return []
    first, population = word.first, word.roster.population(word.kernel)
    addresses = population.everywhere(population.value(word.poll.address))[0][word.roster.census.row_of[first.cta]]
    awaited = {other.address: other.reading.observed for other in stuck if other.poll is word.poll}
    flags = []
    for thread, peer in zip(threads, peers, strict=True):
        address = int(addresses[thread])
        value = awaited[address] if address in awaited else first.lane.read("global", address, word.poll.access.size)
        if value is not None or address in awaited:
            flags.append(PeerFlag(thread, first.goal.shown(value), peer, address in awaited))
    return sorted(flags, key=lambda flag: flag.peer)


def _may_be_peer_flag(word: Word) -> bool:
    """A flag is to reach a step, or to leave zero. A Lamport buffer's data is to differ from a marker."""
    poll = word.poll
    is_raised = poll.awaited.whole and (poll.awaited.relation, poll.awaited.target) == ("!=", x.ZERO)
    is_signal = is_raised or word.first.goal.expected is not None
    return is_signal and poll.access.space == "global" and bool(poll.address.flags & x.THREAD)


def _pollers(word: Word) -> list[int]:
    """None if they are so many that each has a word of data."""
    census, population = word.roster.census, word.roster.population(word.kernel)
    known = population.everywhere(population.value(word.poll.address))[1]
    polls = known & census.unpack(population.may_run(word.poll.access))
    threads: list[int] = polls[census.row_of[word.first.cta]].nonzero()[0].tolist()
    is_everyone = len(threads) == word.roster.launch.threads >= WARP_SIZE
    return [] if is_everyone or len(threads) > _MOST_PEERS else threads


def _peer_numbers(word: Word, threads: list[int]) -> list[int] | None:
    """The part of the address that comes from the thread, counted in its own steps."""
    population, row = word.roster.population(word.kernel), word.roster.census.row_of[word.first.cta]
    numbers, known = population.everywhere(population.value(_index_of_thread(word)))
    step = int(np.gcd.reduce(numbers[row][known[row]], initial=0))
    if not step or not known[row, threads].all():
        return None
    peers = [int(number) // step for number in numbers[row, threads]]
    start = min(peers) - min(peers) % WARP_SIZE  # a later warp counts from its own first lane
    is_one_each = len(set(peers)) == len(peers) and max(peers) - start < _MOST_PEERS
    return [peer - start for peer in peers] if is_one_each else None


def _index_of_thread(word: Word) -> Expr:
    """Into a table of the peers' pointers, or else into an array of flags."""
    bases = word.kernel.parts(word.poll.address).bases
    entries = [base.args[0] for base in bases if base.flags & x.THREAD and base.args]
    terms, _ = x.linear_form(x.make("low", entries[0] if len(entries) == 1 else word.poll.address))
    return x.linear_sum({term: weight for term, weight in terms.items() if term.flags & x.THREAD})
