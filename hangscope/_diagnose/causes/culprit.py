"""The facts that the causes which lie in one group of threads have in common."""

from dataclasses import dataclass

from hangscope._diagnose.causes.evidence import Root, StuckThreads
from hangscope._diagnose.findings import Code, Facts, Threads
from hangscope._diagnose.places import threads_with
from hangscope._diagnose.threads.party import Party, State
from hangscope._snapshot.model import Dim3


@dataclass(frozen=True, kw_only=True)
class Culprit(Facts):
    """The first such threads. `exact` says that `instruction` is the one that raised `exception`."""

    cta: Dim3
    threads: Threads
    instruction: Code | None
    exception: str | None = None
    exact: bool = False


def party_in(stuck: StuckThreads, state: State) -> Party | None:
    return next((party for party in stuck.parties if party.state is state), None)


def culprit_of(root: Root, state: State) -> tuple[Party, Culprit]:
    party = party_in(root.knots[0], state)
    assert party
    threads = threads_with(party, root.graph.rosters[party.launch.number])
    return party, Culprit(cta=party.cta, threads=threads, instruction=threads.at)
