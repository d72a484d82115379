"""Puts the awaited values in memory and runs on, to see whether the waiters then pass."""

from collections.abc import Iterable
from typing import NamedTuple

from hangscope._diagnose.forward.machine import Machine
from hangscope._diagnose.forward.outcome import got_out
from hangscope._diagnose.threads.party import FULL_WARP, Party
from hangscope._diagnose.threads.roster import Roster
from hangscope._snapshot.model import Snapshot, Space

_BUDGET = 40_000


class Change(NamedTuple):
    """A value to put in a word."""

    space: Space
    address: int
    size: int
    value: int


def ctas_that_pass(snapshot: Snapshot, rosters: list[Roster], changes: Iterable[Change], waiters: list[Party]) -> int:
    """How many of the waiters' CTAs were run, if all their waiters leave the wait; otherwise zero."""
    with snapshot.wanting_nothing():
        machine = Machine(snapshot, rosters)
        for space, address, size, value in changes:
            machine.memory[space].write(address, size, value)
        ctas = [(party, cta) for party in waiters if (cta := machine.ctas.get((party.launch.number, party.cta)))]
        pending = [
            (warp, party, lanes)
            for party, cta in ctas
            for warp in cta.warps
            if (lanes := party.threads >> warp.origin.first_thread & FULL_WARP)
        ]

        def all_have_left() -> bool:
            pending[:] = [(warp, party, lanes) for warp, party, lanes in pending if lanes & ~got_out(warp, party)]
            return not pending

        machine.run(_BUDGET, machine.warps(), until=all_have_left)
    return len({cta for _, cta in ctas}) if all_have_left() else 0
