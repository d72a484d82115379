"""barrier-mismatch, warp-divergence, fault and endless-loop: causes that lie in the threads, not in a word."""

from hangscope._diagnose.graph import Node
from hangscope._diagnose.party import Party
from hangscope._diagnose.syncs import Barrier
from hangscope._diagnose.verdict import Verdict


def judge_knot(knot: list[Node]) -> Verdict:
    parties = [node for node in knot if isinstance(node, Party)]
    for party in parties:
        if party.state == "fault":
            return Verdict("fault", "proven" if party.fault else "likely", {"party": party})
        if party.state == "endless-loop":
            return Verdict("endless-loop", "proven", {"party": party})
    barriers = [node for node in knot if isinstance(node, Barrier)]
    if any(party.state == "warp-sync" for party in parties) or (barriers and _splits_a_warp(barriers)):
        return Verdict("warp-divergence", "likely", {"spins_on": []})
    # A warp that has just been let go looks like one that waits, unless none could have let it go.
    proven = bool(barriers) and all(
        barrier.roster.launch.complete and not barrier.arrive_sites and not barrier.in_a_loop for barrier in barriers
    )
    return Verdict("barrier-mismatch", "proven" if proven else "likely", {"barrier_nodes": barriers})


def _splits_a_warp(barriers: list[Barrier]) -> bool:
    return (
        len(barriers) == 1
        and not barriers[0].waiting_warps
        and any(mate.state == "warp-sync" for mate in barriers[0].others)
    )
