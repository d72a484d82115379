"""abandoned-lock, missing-signal, external-wait and their kin, for a word that is stored to."""

import numpy as np
from numpy.typing import NDArray

from hangscope._diagnose.causes.counters import not_resident
from hangscope._diagnose.graph import Node
from hangscope._diagnose.party import Party
from hangscope._diagnose.roster import EXITED, UNSTARTED
from hangscope._diagnose.verdict import Verdict
from hangscope._diagnose.word import Word, parties_of
from hangscope._diagnose.writers import Writing
from hangscope._sass import expression as x
from hangscope._snapshot.model import Dim3


def judge_signal(word: Word) -> Verdict:
    launch, reading = word.roster.launch, word.reading
    if word.address is None or not launch.complete or (reading.observed is None and word.writings):
        return Verdict("unexplained-wait", "possible")
    stuck = [party for party in word.live_rescuers if not party.is_free]
    certainty = "proven" if reading.observed_from == "memory" and word.roster.census.is_whole else "likely"
    if word.kernel.is_lock(word.poll) and not any(_may_hold_lock(word, party) for party in stuck):
        return Verdict("abandoned-lock", certainty, {"holder_value": reading.observed})
    if siblings := _sibling_rescuers(word):
        return Verdict("warp-divergence", "likely", {"spins_on": siblings}, list(siblings))
    unstarted: set[Dim3] = set()
    for writing, chosen in word.rescuers:
        if writing.certain or not (writing.access.address or x.ZERO).flags & (x.LOAD | x.CARRIED):
            unstarted.update(
                writing.ctas(chosen & (writing.status == UNSTARTED)) if writing.roster is word.roster else ()
            )
    exited = _exited_signallers(word)
    if unstarted and not exited:
        return not_resident(word, unstarted, certainty, {"count": None, "needed": None, "short": None, "gate": None})
    own = [writing for writing in word.writings if writing.roster is word.roster]
    signals = [
        writing for writing in own if word.helpful(writing).any() or (writing.access.value or x.ZERO).flags & x.CTA
    ]
    blamed: list[Node] = [] if exited else [party for party in stuck if word not in party.needs]
    if not signals:
        return Verdict("external-wait", "possible", {}, list(stuck))
    certain = (
        all(writing.certain for writing in signals) and word.reading.goal.is_met_by(reading.observed or 0) is not None
    )
    facts = {"exited": exited, "stores": signals, "ticket": word.is_ticket}
    return Verdict("missing-signal", certainty if certain else "likely", facts, blamed)


def _may_hold_lock(word: Word, party: Party) -> bool:
    """A thread that only follows its CTA's waiter into the critical section does not hold it."""
    if word.is_elsewhere(party):
        return True
    row = word.roster.population(word.kernel).may_run(word.poll.access)[word.roster.census.row_of[party.cta]]
    return party.state != "spin" and bool(party.threads & int.from_bytes(row.tobytes(), "little"))


def _sibling_rescuers(word: Word) -> list[Party]:
    """Lanes that would end the wait of a lane of their own warp, and are held at a sync until it leaves."""
    found = []
    for writing, chosen in word.rescuers:
        for party in parties_of(writing, chosen) if writing.certain else ():
            if party.state in ("warp-sync", "barrier") and not word.is_elsewhere(party):
                spinners = [
                    p for p in word.pollings if p.party.cta == party.cta and set(p.party.warps) & set(party.warps)
                ]
                warps = {p.lane.thread.number // 32 for p in spinners}
                mine = chosen & (writing.status == writing.roster.parties.index(party))
                mine &= word.helpful(writing, [p.goal for p in spinners]) if spinners else False
                if warps & set((writing.threads[mine] % writing.roster.census.width // 32).tolist()):
                    found.append(party)
    return list(dict.fromkeys(found))


def _exited_signallers(word: Word) -> set[Dim3]:
    """CTAs whose store would end a wait here, and that have left."""
    exited: set[Dim3] = set()
    for writing in word.writings:
        if writing.certain and writing.roster is word.roster:
            gone = word.helpful(writing) & (writing.status == EXITED)
            # Where live threads could make the same store, those that left were only other candidates for it.
            if writing.values is not None or not (word.helpful(writing) & (writing.status != EXITED)).any():
                exited.update(writing.ctas(gone))
    rivals = any(
        (chosen & writing.possible & (writing.status != EXITED)).any() and _same_value(word, writing, chosen)
        for writing, chosen in word.rescuers
    )
    return set() if rivals else exited


def _same_value(word: Word, writing: Writing, chosen: NDArray[np.bool_]) -> bool:
    if writing.values is None:
        return True
    gone = word.helpful(writing) & (writing.status == EXITED)
    return not gone.any() or bool(np.isin(writing.values[gone], writing.values[chosen]).all())
