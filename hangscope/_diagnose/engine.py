"""The diagnosis of one snapshot: locate the threads, run them on, build the graph, judge its roots."""

import logging
from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root
from hangscope._diagnose.explain import blocked_pollings, findings_for
from hangscope._diagnose.findings import Diagnosis, Finding, WhatIf
from hangscope._diagnose.forward.end_state import EndState, is_deadlocked
from hangscope._diagnose.forward.outcome import Outcome, run_forward
from hangscope._diagnose.forward.what_if import Change, ctas_that_pass
from hangscope._diagnose.layout import kernel_state
from hangscope._diagnose.libraries.decode import decode_libraries
from hangscope._diagnose.libraries.known_writers import polls_only_outside_words
from hangscope._diagnose.notes import loop_notes, loops_without_threads
from hangscope._diagnose.policy import Premise
from hangscope._diagnose.premises import lacks_of
from hangscope._diagnose.roots import Blame, find_roots
from hangscope._diagnose.threads.roster import Roster, locate_threads
from hangscope._diagnose.threads.standing import with_held_threads
from hangscope._diagnose.waits.polling import learn_constants
from hangscope._diagnose.waits.waitfor import WaitFor, build_graph
from hangscope._diagnose.waits.word import Word
from hangscope._sass.library import Library
from hangscope._snapshot.model import Snapshot

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Analysis:
    """The stages before the judging."""

    snapshot: Snapshot
    standing: list[Roster]
    outcome: Outcome
    graph: WaitFor


def diagnose(snapshot: Snapshot) -> Diagnosis:
    libraries: dict[int, Library] = {}
    analysis = _analyse(snapshot, libraries)
    findings = _judge(analysis, frozenset()) or _deadlock_ahead(analysis, libraries)
    stuck = set(analysis.graph.stuck)
    kernels = [kernel_state(roster, stuck, loop_notes(roster, analysis.outcome)) for roster in analysis.graph.rosters]
    return decode_libraries(snapshot, Diagnosis(findings, kernels, list(loops_without_threads(snapshot))))


def _analyse(snapshot: Snapshot, libraries: dict[int, Library]) -> _Analysis:
    located = locate_threads(snapshot, libraries)
    for roster in located:
        learn_constants(roster)
    standing = [with_held_threads(roster) for roster in located]
    outcome = run_forward(snapshot, standing)
    _log.info("Ran %d of %d CTAs on", len(outcome.fates), sum(len(roster.by_cta) for roster in standing))
    return _Analysis(snapshot, standing, outcome, build_graph(standing, outcome))


def _judge(analysis: _Analysis, lacks: frozenset[Premise]) -> list[Finding]:
    blame = Blame(analysis.graph)
    findings: list[Finding] = []
    for root in find_roots(blame):
        # Further runs would cost as much as the rest of the diagnosis, and add nothing to what its decoder says.
        is_decoded = bool(root.words) and polls_only_outside_words(root.launch.grid.name)
        doubt = {Premise.NOT_JUST_RELEASED} if not is_decoded and _may_be_on_its_way(analysis, root) else set()
        own, *victims = findings_for(root, blame, lacks | lacks_of(root) | doubt)
        own.what_if = None if is_decoded else _what_if(analysis, root)
        _log.info("%s in %s lacks: %s", own.cause, own.kernel, ", ".join(own.lacks) or "nothing")
        findings += (own, *victims)
    return sorted(findings, key=lambda finding: finding.victim)


def _deadlock_ahead(analysis: _Analysis, libraries: dict[int, Library]) -> list[Finding]:
    """Nothing is stuck yet, but the run ended in a deadlock. Another order of the threads might not."""
    if not is_deadlocked(analysis.outcome.machine):
        return []
    is_in_doubt = any(party.may_be_released for roster in analysis.standing for party in roster.parties)
    if is_in_doubt and not is_deadlocked(run_forward(analysis.snapshot, analysis.standing, let_go=True).machine):
        return []
    with analysis.snapshot.wanting_nothing():
        end = EndState(analysis.outcome.machine).snapshot
        findings = _judge(_analyse(end, libraries), frozenset({Premise.STUCK_WHEN_CAPTURED}))
    analysis.snapshot.used_registers |= end.used_registers & {
        (thread, name) for thread, values in analysis.snapshot.lane_registers.items() for name in values
    }
    # A working job runs on until it needs its peers, and the run's model of a warp's syncs is not the hardware's.
    doubts = {Premise.NO_OUTSIDE_WRITER, Premise.THREADS_AND_ADDRESS, Premise.SYNC_STATE_KNOWN, Premise.WORD_AT_REST}
    return findings if all(doubts.isdisjoint(finding.lacks) for finding in findings) else []


def _may_be_on_its_way(analysis: _Analysis, root: Root) -> bool:
    """Some of its threads may just have been let go from their barrier, and if so the hang does not come about."""
    if not any(party.may_be_released for party in root.parties):
        return False
    outcome = run_forward(analysis.snapshot, analysis.standing, let_go=True)
    ends = [party for party in root.parties if party.loop] or [p for p in root.parties if not p.may_be_released]
    has_moved = any(party.threads & fate.got_out for party in ends if (fate := outcome.fate_of(party)))
    return has_moved and not is_deadlocked(outcome.machine)


def _what_if(analysis: _Analysis, root: Root) -> WhatIf | None:
    changes = [change for stuck in root.words if (change := _awaited(stuck.word))]
    if not changes or len(changes) < len(root.words):
        return None
    own = [party for party in root.parties if party.launch is root.launch]
    waiters = [party for party in own if party.spin and blocked_pollings(root.graph, [party])]
    passing = ctas_that_pass(analysis.snapshot, analysis.standing, changes, waiters)
    values = {root.words[0].word.first.goal.shown(change.value) for change in changes}
    return WhatIf(values.pop() if len(values) == 1 else None, len(changes), passing) if passing else None


def _awaited(word: Word) -> Change | None:
    """Of several values, the one that the word would reach first."""
    values = [goal.expected for goal in word.goals if goal.expected is not None]
    if word.address is None or not values or word.reading.observed_from != "memory":
        return None
    return Change(word.first.space, word.address, word.poll.access.size, min(values))
