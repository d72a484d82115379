"""An mbarrier's phase cannot complete: arrivals or transaction bytes are owed by nobody who can move."""

import re
from dataclasses import dataclass, replace

from hangscope._diagnose.causes.evidence import Root, Rule, StuckWord, Verdict
from hangscope._diagnose.causes.poll_facts import PollFacts, in_launch_order, poll_facts
from hangscope._diagnose.certainty import lacking
from hangscope._diagnose.findings import Threads
from hangscope._diagnose.places import runs_of, threads_at
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.threads.party import Party
from hangscope._diagnose.threads.roster import EXITED
from hangscope._diagnose.waits.word import Word, parties_of
from hangscope._diagnose.waits.writers import Writing
from hangscope._sass import abi
from hangscope._sass import expression as x
from hangscope._sass.access import Access
from hangscope._sass.kernel import Kernel
from hangscope._sass.mbarrier import FIRST_ARCHITECTURE, Mbarrier, decode_mbarrier
from hangscope._sass.opcodes import ARRIVE_LATER
from hangscope._snapshot.model import Dim3, flatten

_MOST_LISTED = 16
_HEADER = re.compile(r"\.(h|hh|hpp|cuh|inl):\d+$")


@dataclass(frozen=True, kw_only=True)
class Phase:
    """The counts are None where the word was not captured."""

    phase: int | None = None
    expected_arrivals: int | None = None
    pending_arrivals: int | None = None
    pending_bytes: int | None = None
    awaited_parity: int | None = None


@dataclass(frozen=True, kw_only=True)
class MbarrierRow(Phase):
    """One mbarrier on which threads wait in vain."""

    cta: Dim3
    address: int | None
    threads: Threads  # the first of `waiters`
    waiters: list[Threads]  # by where they stand
    is_root: bool  # the others only follow from these
    stuck_arrivers: list[Threads]
    exited_arrivers: list[tuple[int, int]]  # threads of the same CTA


@dataclass(frozen=True, kw_only=True)
class MbarrierStall(PollFacts, Phase):
    """`mbarriers` has the roots first, then the others of the first CTA, each after those that hold it up."""

    exited: list[Dim3]
    mbarriers: list[MbarrierRow]


def _is_mbarrier(word: Word) -> bool:
    """Before sm_90 an mbarrier is polled with a plain load, and told by the arrivals on it."""
    access, awaited = word.poll.access, word.poll.awaited
    if access.kind == "try-wait":
        return True
    arrives = any(writing.access.operation == "ARRIVE" for writing in word.writers.writings)
    tests_phase = arrives or awaited.flips_top_bit or not awaited.whole
    return access.space == "shared" and word.kernel.has_shared_arrivals and tests_phase


def _state(word: Word) -> Mbarrier | None:
    if word.address is None:
        return None
    value = word.roster.launch.snapshot.read_integer(word.first.space, word.address & ~7, 8)
    architecture = abi.NEWEST if word.poll.access.kind == "try-wait" else FIRST_ARCHITECTURE
    return None if value is None else decode_mbarrier(value, architecture)


def _judge(stuck: StuckWord) -> Verdict | None:
    if not _is_mbarrier(stuck.word) or not stuck.word.roster.launch.complete:
        return None
    state, blames = _state(stuck.word), _stuck_arrivers(stuck)
    premises = {
        Premise.VALUE_POLLED: state,
        Premise.NO_COPY_IN_FLIGHT: not state or not _may_be_in_flight(stuck.word, state),
        Premise.DEBTOR_KNOWN: not blames,
    }
    return Verdict(lacking(premises), blames)


def _may_be_in_flight(word: Word, state: Mbarrier) -> bool:
    """Bytes come from a copy, and the arrival of a commit or of cp.async comes after its thread has gone on."""
    arrivals = (writing for writing in word.writers.writings if _aims_at(word, writing))
    opcodes = {writing.kernel.instruction(writing.access.site).opcode for writing in arrivals}
    return bool(state.pending_bytes or not state.pending_arrivals or opcodes & ARRIVE_LATER)


def _stuck_arrivers(stuck: StuckWord) -> list[Party]:
    """None if it has all its arrivals, and lacks only the bytes of a copy."""
    word, state = stuck.word, _state(stuck.word)
    if state and not state.pending_arrivals:
        return []
    found = (
        party for writing, chosen in word.rescuers if _aims_at(word, writing) for party in parties_of(writing, chosen)
    )
    return stuck.stuck_among(list(dict.fromkeys(found)))


def _aims_at(word: Word, writing: Writing) -> bool:
    """An arrival with an unknown stage goes to the array that starts at its own offset, and ends at the next."""
    start = _array_start(writing.access)
    if writing.certain or word.address is None:
        return True
    if start is None:
        return writing.access.address is not None
    others = (_array_start(found) for found in writing.kernel.program.accesses if found.is_on_mbarrier)
    return start <= word.address and not any(other and start < other <= word.address for other in others)


def _array_start(access: Access) -> int | None:
    terms, offset = x.linear_form(access.address or x.ZERO)
    is_indexed = any(weight & abi.WINDOW_OFFSET_MASK for weight in terms.values())
    return offset & abi.WINDOW_OFFSET_MASK or None if is_indexed else None


def _exited_arrivers(word: Word) -> dict[Dim3, int]:
    """Their threads, by CTA."""
    found: dict[Dim3, int] = {}
    for writing in (writing for writing in word.writers.writings if _aims_at(word, writing)):
        census = writing.roster.census
        for row, thread in (divmod(at, census.width) for at in writing.threads[writing.status == EXITED].tolist()):
            found[census.ctas[row]] = found.get(census.ctas[row], 0) | 1 << thread
    return found


def _phase(word: Word) -> Phase:
    state, parity = _state(word), word.reading.goal.parity if word.poll.access.kind == "try-wait" else None
    if not state:
        return Phase(awaited_parity=parity)
    return Phase(
        phase=state.phase,
        expected_arrivals=state.expected_arrivals,
        pending_arrivals=state.pending_arrivals,
        pending_bytes=state.pending_bytes,
        awaited_parity=parity,
    )


def _waiters(stuck: StuckWord) -> list[Party]:
    word, graph = stuck.word, stuck.graph
    mates = (party for party in word.roster.by_cta[word.first.cta] if party in graph.waiting)
    return [party for party in mates if any(graph.words[own] is word for own in graph.waiting[party].pollings)]


def _down_the_chain(heads: list[StuckWord], others: list[StuckWord]) -> list[StuckWord]:
    """The others, each after one whose waiters should arrive on it, where there is such a one."""
    held_up = {party for stuck in heads for party in _waiters(stuck)}
    arrivers = {stuck: _stuck_arrivers(stuck) for stuck in others}
    ordered = []
    while arrivers:
        following = min(arrivers, key=lambda stuck: held_up.isdisjoint(arrivers[stuck]))
        del arrivers[following]
        held_up.update(_waiters(following))
        ordered.append(following)
    return ordered


def _threads_by_cta(parties: list[Party]) -> list[Threads]:
    """In a cluster, another CTA may owe the arrival."""
    by_cta: dict[Dim3, list[Party]] = {}
    for party in parties:
        by_cta.setdefault(party.cta, []).append(party)
    return [replace(group, cta=cta) for cta, own in by_cta.items() for group in threads_at(own)]


def _with_own_line(group: Threads, kernel: Kernel) -> Threads:
    """The outermost line, unless that is a header's which every use of an mbarrier shares, as CUTLASS's launcher is."""
    lines = group.at.source if group.at else []
    if not lines:
        return group
    uses = [kernel.instruction(access.site).source for access in kernel.program.accesses if access.is_on_mbarrier]
    named = [{f"{place.file}:{place.line}" for place in use} for use in uses if use]
    wrappers = {line for line in lines if _HEADER.search(line) and all(line in use for use in named)}
    return replace(group, source=next((line for line in reversed(lines) if line not in wrappers), lines[-1]))


def _is_partly_arrived(word: Word) -> bool:
    state = _state(word)
    return state is not None and 0 < state.pending_arrivals < state.expected_arrivals


def _row(stuck: StuckWord, is_root: bool) -> MbarrierRow:
    word, cta = stuck.word, stuck.word.first.cta
    waiters = [_with_own_line(group, word.kernel) for group in threads_at(_waiters(stuck))]
    return MbarrierRow(
        **vars(_phase(word)),
        cta=cta,
        address=word.address,
        threads=waiters[0],
        waiters=waiters[:_MOST_LISTED],
        is_root=is_root,
        stuck_arrivers=_threads_by_cta(_stuck_arrivers(stuck))[:_MOST_LISTED],
        exited_arrivers=runs_of(_exited_arrivers(word).get(cta, 0)),
    )


def _facts(root: Root) -> MbarrierStall:
    graph, size = root.graph, root.launch.grid.size
    # On a cycle, one that has some of its arrivals is where a count is wrong. The others wait for their first.
    roots = sorted(root.words, key=lambda at: (flatten(at.word.first.cta, size), not _is_partly_arrived(at.word)))
    first = roots[0].word
    mates = (party for party in first.roster.by_cta[first.first.cta] if party in graph.waiting)
    polled = dict.fromkeys(graph.words[polling] for party in mates for polling in graph.waiting[party].pollings)
    words = {stuck.word for stuck in roots}
    others = [word for word in polled if word not in words and word not in graph.free and _is_mbarrier(word)]
    rows = [_row(stuck, True) for stuck in roots[:_MOST_LISTED]]
    downstream = _down_the_chain(roots[:_MOST_LISTED], [StuckWord(word, graph) for word in others[:_MOST_LISTED]])
    rows += (_row(stuck, False) for stuck in downstream)
    exited = in_launch_order(root, (cta for stuck in roots for cta in _exited_arrivers(stuck.word)))
    return MbarrierStall(**vars(poll_facts(root)), **vars(_phase(first)), exited=exited, mbarriers=rows)


RULE = Rule(Cause.MBARRIER_STALL, _facts, judge_word=_judge)
